"""Amazon S3 and its likes, configured as any boto3 client is (AWS_ENDPOINT_URL, profiles, roles)."""

import base64
import functools
import hashlib
import os
import ssl
import threading
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import boto3
import botocore.session
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from transforms_lib.storage.base import ATTEMPTS, Asked, File
from transforms_lib.storage.connections import range_header
from transforms_lib.storage.objects import CONNECTIONS, NO_CREDENTIALS, ObjectStore, SignedInError
from transforms_lib.storage.s3_reader import BucketReader

_IN_A_QUERY = {"ContinuationToken": "continuation-token", "StartAfter": "start-after"}
_SINGLE_REQUEST_LIMIT = 5 << 30
_BROKEN_UPLOADS = ("RequestTimeout", "IncompleteBody", "BadDigest")  # each a 400, though the line is at fault
_WHY_DENIED = (
    "Check the path, and what the credentials may do there. A requester-pays bucket needs AWS_REQUEST_PAYER=requester."
)
_BROKEN_LINE = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    exceptions.CredentialRetrievalError,
    urllib3.exceptions.HTTPError,  # botocore lets those of TLS through while a body is read
    ssl.SSLError,
    SignedInError,
)


class S3Store(ObjectStore):
    def __init__(self) -> None:
        self._pays = os.environ.get("AWS_REQUEST_PAYER") == "requester"
        self._looking, self._sent = threading.Lock(), threading.local()
        self.retried(self._connect)

    def _connect(self) -> None:
        core = botocore.session.get_session()
        self._session, self._ca_bundle = (
            boto3.session.Session(botocore_session=core),
            core.get_config_variable("ca_bundle"),
        )
        is_anonymous = self._session.get_credentials() is None
        # The caller retries, since it also covers a body that breaks off half way. It can't retry one part.
        self._client, self._anonymous = self._new_client(1, is_anonymous), is_anonymous
        self._client.meta.events.register("before-send.s3", self._note_request)
        self._readers: dict[str, BucketReader] = {}
        self._of_parts = functools.cache(functools.partial(self._new_client, ATTEMPTS, is_anonymous))

    def _new_client(self, attempts: int, is_anonymous: bool) -> Any:
        retries = {"total_max_attempts": attempts, "mode": "standard"}
        config = Config(retries=retries, max_pool_connections=CONNECTIONS, connect_timeout=10)
        if is_anonymous:
            config = config.merge(Config(signature_version=UNSIGNED))
        client = self._session.client("s3", config=config)
        if not _is_amazon(client.meta.endpoint_url):  # some refuse boto3's checksums, and all know Content-MD5
            plain = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
            client = self._session.client("s3", config=config.merge(plain))
            for upload in ("PutObject", "UploadPart"):
                client.meta.events.register(f"before-parameter-build.s3.{upload}", _add_md5)
        if self._pays:
            client.meta.events.register("before-call.s3", _agree_to_pay)
        return client

    def _client_of_parts(self) -> Any:
        with self._looking:  # a session is not for several threads
            return self._of_parts()

    def _note_request(self, request: object, **_: object) -> None:
        self._sent.request = request

    def _learn(self, bucket: str, key: str) -> None:
        """From this thread's last request, which went well."""
        with self._looking:
            if bucket not in self._readers:
                checks = self._client.meta.config.response_checksum_validation == "when_supported"
                credentials = None if self._anonymous else self._session.get_credentials()
                self._readers[bucket] = BucketReader(self._sent.request, key, credentials, self._ca_bundle, checks)

    def ask(self, path: str, start: int, length: int | None) -> Asked | None:
        reader = self._readers.get(_address(path)["Bucket"])
        return reader.ask(path, start, length) if reader and reader.is_ready else None

    def read(self, path: str, start: int, length: int | None) -> bytes:
        bucket, key = _address(path).values()
        reader = self._readers.get(bucket) if key else None
        if reader and (content := reader.ask(path, start, length)()) is not None:
            return content
        with self._builtin_errors(path):
            try:
                content = self._client.get_object(Bucket=bucket, Key=key, **range_header(start, length))["Body"].read()
            except exceptions.ClientError as error:
                if _status(error) != 416:  # the range starts past the end
                    raise
                return b""
        self._learn(bucket, key)
        return content

    def stat(self, path: str) -> File:
        if not _address(path)["Key"]:
            raise FileNotFoundError(path)
        with self._builtin_errors(path):
            try:
                head = self._client.head_object(**_address(path))
            except exceptions.ClientError as error:
                if _status(error) == 403:  # whose cause only an answer with a body gives
                    self._client.get_object(**_address(path), Range="bytes=0-0")["Body"].close()
                raise
        return File(path, head["ContentLength"], head["ETag"])

    def page(self, folder: str, after: str, size: int, token: str | None) -> tuple[list[File], str | None]:
        bucket, prefix = _address(folder + "/").values()
        start = {"ContinuationToken": token} if token else {"StartAfter": _address(after)["Key"]} if after else {}
        query = {"prefix": prefix, "max-keys": str(size), **{_IN_A_QUERY[name]: own for name, own in start.items()}}
        if not ((reader := self._readers.get(bucket)) and (page := reader.page(query))):
            with self._builtin_errors(None):
                answer = self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=size, **start)
            self._learn(bucket, "")
            entries = [(entry["Key"], entry["Size"], entry["ETag"]) for entry in answer.get("Contents", ())]
            page = entries, answer.get("NextContinuationToken")
        return [File(f"s3://{bucket}/{key}", length, stamp) for key, length, stamp in page[0]], page[1]

    def subfolders(self, folder: str) -> list[str]:
        bucket, prefix = _address(folder + "/").values()
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
        with self._builtin_errors(None):
            return [entry["Prefix"][len(prefix) : -1] for page in pages for entry in page.get("CommonPrefixes", ())]

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        size = draft.seek(0, os.SEEK_END)
        draft.seek(0)
        if size > _SINGLE_REQUEST_LIMIT:
            with self._builtin_errors(path), open(os.dup(draft.fileno()), "rb") as own:  # the upload closes it
                self._client_of_parts().upload_fileobj(own, **_address(path))
            return
        with self._builtin_errors(path):
            self._client.put_object(Body=draft, **_address(path), **({"IfNoneMatch": "*"} if exclusive else {}))

    def copy(self, origin: str, path: str) -> None:
        with self._builtin_errors(origin):
            self._client_of_parts().copy(_address(origin), **_address(path))

    def delete(self, path: str) -> None:
        with self._builtin_errors(None):
            self._client.delete_object(**_address(path))

    def is_passing(self, error: BaseException) -> bool:
        if isinstance(error, exceptions.ClientError):
            return _status(error) >= 500 or _status(error) in (408, 409, 429) or _code(error) in _BROKEN_UPLOADS
        return isinstance(error, _BROKEN_LINE)

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(
            error, exceptions.ClientError | exceptions.BotoCoreError | OSError | urllib3.exceptions.HTTPError
        )

    @contextmanager
    def _builtin_errors(self, path: str | None) -> Iterator[None]:
        was_anonymous = self._anonymous
        try:
            yield
        except exceptions.ClientError as error:
            if path and _status(error) == 404 and _code(error) != "NoSuchBucket":
                raise FileNotFoundError(path) from error
            if _status(error) == 412:
                raise FileExistsError(path) from error
            if _status(error) == 403 and was_anonymous:
                with self._looking:
                    if self._anonymous:
                        self._connect()
                if not self._anonymous:
                    raise SignedInError(str(error)) from error
                raise PermissionError(f"{error}. {NO_CREDENTIALS}") from error
            if _code(error) in ("403", "AccessDenied") and not self._pays:  # S3 does not say if that is why
                raise PermissionError(f"{error}. {_WHY_DENIED}") from error
            raise


def _address(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _status(error: exceptions.ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def _code(error: exceptions.ClientError) -> str | None:
    return error.response.get("Error", {}).get("Code")


def _is_amazon(endpoint: str) -> bool:
    host = urllib.parse.urlsplit(endpoint).hostname or ""
    return host.endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))


def _add_md5(params: dict[str, Any], **_: object) -> None:
    body, digest = params["Body"], hashlib.md5(usedforsecurity=False)
    while block := body.read(1 << 20):
        digest.update(block)
    body.seek(0)
    params["ContentMD5"] = base64.b64encode(digest.digest()).decode()


def _agree_to_pay(params: dict[str, Any], **_: object) -> None:
    params["headers"]["x-amz-request-payer"] = "requester"
