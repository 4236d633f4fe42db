"""Google Cloud Storage, configured as any of its clients is (default credentials, STORAGE_EMULATOR_HOST)."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import requests
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption

from transforms_lib.storage.base import File
from transforms_lib.storage.objects import ObjectStore


class GcsStore(ObjectStore):
    """Every call passes `retry=None`, since the caller retries all stores alike."""

    def __init__(self) -> None:
        self._client = Client(project=None)

    def _blob(self, path: str) -> Blob:
        bucket, name = _address(path)
        if not name:
            raise FileNotFoundError(path)
        return self._client.bucket(bucket).blob(name)

    def read(self, path: str, start: int, length: int | None) -> bytes:
        span = {"start": start or None} if length is None else {"start": start, "end": start + length - 1}
        with _builtin_errors(path), suppress(exceptions.RequestRangeNotSatisfiable):
            return self._blob(path).download_as_bytes(**span, retry=None)
        return b""

    def stat(self, path: str) -> File:
        blob = self._blob(path)
        with _builtin_errors(path):
            blob.reload(retry=None)
        return _describe(blob)

    def page(self, folder: str, after: str, size: int, token: str | None) -> tuple[list[File], str | None]:
        bucket, prefix = _address(folder + "/")
        blobs = self._client.list_blobs(
            bucket, prefix=prefix, start_offset=_address(after)[1] or None, page_size=size, page_token=token, retry=None
        )
        return list(map(_describe, next(blobs.pages))), blobs.next_page_token

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        size = draft.seek(0, os.SEEK_END)
        with _builtin_errors(None):
            self._blob(path).upload_from_file(
                draft, rewind=True, size=size, if_generation_match=0 if exclusive else None, retry=None
            )

    def copy(self, origin: str, path: str) -> None:
        source, target = self._blob(origin), self._blob(path)
        with _builtin_errors(origin):
            token, _, _ = target.rewrite(source, retry=None)
            while token:
                token, _, _ = target.rewrite(source, token=token, retry=None)

    def delete(self, path: str) -> None:
        with suppress(exceptions.NotFound):
            self._blob(path).delete(retry=None)

    def is_passing(self, error: BaseException) -> bool:
        if isinstance(error, exceptions.GoogleAPICallError):
            return isinstance(error, exceptions.ServerError) or error.code in (408, 429)
        return isinstance(error, requests.RequestException | ConnectionError | TransportError | DataCorruption)

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(error, exceptions.GoogleAPIError | GoogleAuthError | DataCorruption | OSError)


def _address(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name


def _describe(blob: Blob) -> File:
    return File(f"gs://{blob.bucket.name}/{blob.name}", blob.size, blob.md5_hash or blob.crc32c)


@contextmanager
def _builtin_errors(must_exist: str | None) -> Iterator[None]:
    try:
        yield
    except exceptions.PreconditionFailed as error:
        raise FileExistsError(error.message) from error
    except exceptions.NotFound as error:
        if must_exist is None:
            raise
        raise FileNotFoundError(must_exist) from error
