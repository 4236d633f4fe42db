"""Google Cloud Storage, configured as any of its clients is (default credentials, STORAGE_EMULATOR_HOST)."""

import base64
import functools
import mimetypes
import os
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, NoReturn

import google_crc32c
import requests
from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, InvalidOperation, TransportError
from google.cloud.storage import Blob, Bucket, Client
from google.cloud.storage.exceptions import DataCorruption

from transforms_lib.storage.base import Asked, File
from transforms_lib.storage.connections import Answer, Connections
from transforms_lib.storage.objects import CONNECTIONS, NO_CREDENTIALS, ObjectStore, SignedInError

# The time limit is for a whole piece of an upload, so these two set the slowest line that will do: 0.45 Mbit/s.
_PIECE_BYTES = 16 << 20
_PIECE_SECONDS = 300
_MEASURED_AT_ONCE = 16


class _GzipEncodedError(Exception):
    """A range was asked of an object that has `Content-Encoding: gzip`."""


class GcsStore(ObjectStore):
    """Every call passes `retry=None`, since the caller retries all stores alike."""

    def __init__(self) -> None:
        self._connect()
        self._looking, self._unpacking = threading.Lock(), threading.Lock()
        self._unpacked = functools.lru_cache(maxsize=4)(self._download)
        self._unpacked_size = functools.lru_cache(maxsize=4096)(self._measure)

    def _connect(self) -> None:
        try:
            client, is_anonymous = Client(project=None), False
        except DefaultCredentialsError:
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise
            client, is_anonymous = Client.create_anonymous_client(), True
        session = client._http
        session.hooks["response"].append(_refuse_gzip_range)
        for adapter in session.adapters.values():  # resized, not replaced, since one may hold a certificate
            adapter.init_poolmanager(CONNECTIONS, CONNECTIONS)
        self._client, self._anonymous = client, is_anonymous
        self._connections = Connections(client.api_endpoint)
        self._connections.is_open &= not getattr(session, "is_mtls", False)

    def _refuse_anonymous(self, error: Exception) -> NoReturn:
        with self._looking:
            if self._anonymous:
                self._connect()
        raise (
            PermissionError(f"{error} {NO_CREDENTIALS}") if self._anonymous else SignedInError(str(error))
        ) from error

    def _bucket(self, name: str) -> Bucket:
        return self._client.bucket(name, user_project=os.environ.get("GS_USER_PROJECT") or None)

    def _blob(self, path: str, generation: int | None = None) -> Blob:
        bucket, name = _address(path)
        if not name:
            raise FileNotFoundError(path)
        return self._bucket(bucket).blob(name, generation=generation)

    def read(self, path: str, start: int, length: int | None) -> bytes:
        span = {"start": start or None} if length is None else {"start": start, "end": start + length - 1}
        blob = self._blob(path)
        if not start and length is None and (content := self._ask(path)()) is not None:
            return content
        with self._builtin_errors(path):
            with suppress(exceptions.RequestRangeNotSatisfiable, _GzipEncodedError):
                return blob.download_as_bytes(**span, retry=None)
            blob.reload(retry=None)
            if blob.content_encoding != "gzip":
                return b""
            with self._unpacking:
                file = self._unpacked(path, blob.generation)
                file.seek(start)
                return file.read(-1 if length is None else length)

    def ask(self, path: str, start: int, length: int | None) -> Asked | None:
        is_ready = self._connections.is_open and self._connections.has_idle and self._client._credentials.valid
        return self._ask(path) if is_ready and not start and length is None else None

    def _ask(self, path: str) -> Asked:
        """For a whole object that is stored plainly. Only the client renews its token."""
        credentials, headers = self._client._credentials, {"Accept-Encoding": "gzip"}
        if not (self._connections.is_open and credentials.valid):
            return lambda: None
        credentials.apply(headers)
        bucket, name = (urllib.parse.quote(each, safe="") for each in _address(path))
        payer = {"userProject": project} if (project := os.environ.get("GS_USER_PROJECT")) else {}
        query = urllib.parse.urlencode({"alt": "media", **payer})
        wait = self._connections.send(f"/download/storage/v1/b/{bucket}/o/{name}?{query}", headers)
        return lambda: self._content(wait())

    def _content(self, answer: Answer | None) -> bytes | None:
        if not answer:
            return None
        response, body = answer
        checksum = f"crc32c={base64.b64encode(google_crc32c.value(body).to_bytes(4)).decode()}"
        is_sound = checksum in response.getheader("x-goog-hash", "") and not response.getheader("Content-Encoding")
        self._connections.is_open &= is_sound or response.status == 404  # or each such object would come twice
        return body if is_sound else None

    def stat(self, path: str) -> File:
        blob = self._blob(path)
        with self._builtin_errors(path):
            blob.reload(retry=None)
        return self._describe(blob)

    def page(self, folder: str, after: str, size: int, token: str | None) -> tuple[list[File], str | None]:
        bucket, prefix = _address(folder + "/")
        start = _address(after)[1] or None
        listing = self._bucket(bucket).list_blobs(
            prefix=prefix, start_offset=start, page_size=size, page_token=token, retry=None
        )
        with self._builtin_errors(None), ThreadPoolExecutor(_MEASURED_AT_ONCE) as threads:
            blobs = list(next(listing.pages))
            each = threads.map if any(map(_must_be_measured, blobs)) else map
            return list(each(self._describe, blobs)), listing.next_page_token

    def subfolders(self, folder: str) -> list[str]:
        bucket, prefix = _address(folder + "/")
        with self._builtin_errors(None):
            pages = self._bucket(bucket).list_blobs(prefix=prefix, delimiter="/", retry=None).pages
            return [name[len(prefix) : -1] for page in pages for name in page.prefixes]

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        size, blob = draft.seek(0, os.SEEK_END), self._blob(path)
        blob.chunk_size, generation = _PIECE_BYTES, 0 if exclusive else None
        with self._builtin_errors(None):
            blob.upload_from_file(
                draft, rewind=True, size=size, if_generation_match=generation, timeout=_PIECE_SECONDS, retry=None
            )

    def copy(self, origin: str, path: str) -> None:
        source, target = self._blob(origin), self._blob(path)
        with self._builtin_errors(origin):
            token, _, _ = target.rewrite(source, retry=None)
            while token:
                token, _, _ = target.rewrite(source, token=token, retry=None)

    def delete(self, path: str) -> None:
        with self._builtin_errors(None), suppress(exceptions.NotFound):
            self._blob(path).delete(retry=None)

    def is_passing(self, error: BaseException) -> bool:
        if isinstance(error, exceptions.GoogleAPICallError):
            return isinstance(error, exceptions.ServerError) or error.code in (408, 410, 429)  # 410: an upload was lost
        return isinstance(error, requests.RequestException | ConnectionError | TransportError | DataCorruption)

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(error, exceptions.GoogleAPIError | GoogleAuthError | DataCorruption | OSError)

    def _describe(self, blob: Blob) -> File:
        path = f"gs://{blob.bucket.name}/{blob.name}"
        size = self._unpacked_size(path, blob.generation) if _must_be_measured(blob) else None
        # A listing has no checksum for an object under a customer's own key.
        return File(path, blob.size if size is None else size, blob.md5_hash or blob.crc32c or str(blob.generation))

    def _download(self, path: str, generation: int) -> IO[bytes]:
        """A temporary copy, which the client unpacks."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        self._blob(path, generation).download_to_file(file, retry=None)
        return file

    def _measure(self, path: str, generation: int) -> int | None:
        """None if it has gone or is not gzip after all, which matters only to whoever reads it."""
        unreadable = (exceptions.NotFound, requests.exceptions.ContentDecodingError)
        with suppress(*unreadable), self._download(path, generation) as file:
            return file.tell()
        return None

    @contextmanager
    def _builtin_errors(self, must_exist: str | None) -> Iterator[None]:
        was_anonymous = self._anonymous
        try:
            yield
        except exceptions.PreconditionFailed as error:
            raise FileExistsError(error.message) from error
        except InvalidOperation as error:  # after a 401 the client tries to renew the credentials that it lacks
            self._refuse_anonymous(error)
        except exceptions.ClientError as error:
            if error.code == 404 and must_exist:
                raise FileNotFoundError(must_exist) from error
            if error.code == 403 and was_anonymous:
                self._refuse_anonymous(error)
            if error.code == 400 and "requester pays" in error.message.lower():
                raise PermissionError(f"{error} Set GS_USER_PROJECT to the project that pays.") from error
            raise


def _address(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name


def _must_be_measured(blob: Blob) -> bool:
    """GCS knows only the packed size of a gzip-encoded object.

    That will do for an image, which is read whole, and whose shard has that size in its fingerprint.
    """
    if blob.content_encoding != "gzip":
        return False
    kinds = blob.content_type, mimetypes.guess_type(blob.name, strict=False)[0]
    return not any(kind and kind.startswith("image/") for kind in kinds)


def _refuse_gzip_range(response: requests.Response, **_: object) -> None:
    """GCS would give a range of the packed bytes, or else the whole file."""
    encodings = map(response.headers.get, ("Content-Encoding", "x-goog-stored-content-encoding"))
    if response.ok and "Range" in response.request.headers and "gzip" in encodings:
        response.close()
        raise _GzipEncodedError
