"""Amazon S3 and its likes, configured as any boto3 client is (AWS_ENDPOINT_URL, profiles, roles)."""

import base64
import hashlib
import os
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import boto3
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from transforms_lib.storage.base import File
from transforms_lib.storage.objects import CONNECTIONS, NO_CREDENTIALS, ObjectStore

_SINGLE_REQUEST_LIMIT = 5 << 30
_BROKEN_UPLOADS = ("RequestTimeout", "IncompleteBody", "BadDigest")  # each a 400, though the line is at fault
_BROKEN_LINE = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)


class S3Store(ObjectStore):
    def __init__(self) -> None:
        session = boto3.session.Session()
        self._anonymous = session.get_credentials() is None
        self._pays = os.environ.get("AWS_REQUEST_PAYER") == "requester"
        # The caller retries, since it also covers a body that breaks off half way.
        config = Config(retries={"total_max_attempts": 1}, max_pool_connections=CONNECTIONS, connect_timeout=10)
        if self._anonymous:
            config = config.merge(Config(signature_version=UNSIGNED))
        self._client = session.client("s3", config=config)
        if not _is_amazon(self._client.meta.endpoint_url):  # some refuse boto3's checksums, and all know Content-MD5
            plain = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
            self._client = session.client("s3", config=config.merge(plain))
            for upload in ("PutObject", "UploadPart"):
                self._client.meta.events.register(f"before-parameter-build.s3.{upload}", _add_md5)
        if self._pays:
            self._client.meta.events.register("before-call.s3", _agree_to_pay)

    def read(self, path: str, start: int, length: int | None) -> bytes:
        end = "" if length is None else start + length - 1
        span = {"Range": f"bytes={start}-{end}"} if start or length is not None else {}
        with self._builtin_errors(path):
            try:
                return self._client.get_object(**_address(path), **span)["Body"].read()
            except exceptions.ClientError as error:
                if _status(error) != 416:  # the range starts past the end
                    raise
                return b""

    def stat(self, path: str) -> File:
        if not _address(path)["Key"]:
            raise FileNotFoundError(path)
        with self._builtin_errors(path):
            head = self._client.head_object(**_address(path))
        return File(path, head["ContentLength"], head["ETag"])

    def page(self, folder: str, after: str, size: int, token: str | None) -> tuple[list[File], str | None]:
        bucket, prefix = _address(folder + "/").values()
        start = {"ContinuationToken": token} if token else {"StartAfter": _address(after)["Key"]} if after else {}
        with self._builtin_errors(None):
            answer = self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=size, **start)
        entries = answer.get("Contents", ())
        files = [File(f"s3://{bucket}/{entry['Key']}", entry["Size"], entry["ETag"]) for entry in entries]
        return files, answer.get("NextContinuationToken")

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        size = draft.seek(0, os.SEEK_END)
        draft.seek(0)
        if size > _SINGLE_REQUEST_LIMIT:
            with self._builtin_errors(path), open(os.dup(draft.fileno()), "rb") as own:  # the upload closes it
                self._client.upload_fileobj(own, **_address(path))
            return
        with self._builtin_errors(path):
            self._client.put_object(Body=draft, **_address(path), **({"IfNoneMatch": "*"} if exclusive else {}))

    def copy(self, origin: str, path: str) -> None:
        with self._builtin_errors(origin):
            self._client.copy(_address(origin), **_address(path))

    def delete(self, path: str) -> None:
        with self._builtin_errors(None):
            self._client.delete_object(**_address(path))

    def is_passing(self, error: BaseException) -> bool:
        if isinstance(error, exceptions.ClientError):
            return _status(error) >= 500 or _status(error) in (408, 409, 429) or _code(error) in _BROKEN_UPLOADS
        return isinstance(error, _BROKEN_LINE)

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(error, exceptions.ClientError | exceptions.BotoCoreError | OSError)

    @contextmanager
    def _builtin_errors(self, path: str | None) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            if path and _status(error) == 404 and _code(error) != "NoSuchBucket":
                raise FileNotFoundError(path) from error
            if _status(error) == 412:
                raise FileExistsError(path) from error
            if _status(error) == 403 and self._anonymous:
                raise PermissionError(f"{error}. {NO_CREDENTIALS}") from error
            if _code(error) in ("403", "AccessDenied") and not self._pays:  # S3 does not say if that is why
                raise PermissionError(f"{error}. A requester-pays bucket needs AWS_REQUEST_PAYER=requester.") from error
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


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    body, digest = params["Body"], hashlib.md5(usedforsecurity=False)
    while block := body.read(1 << 20):
        digest.update(block)
    body.seek(0)
    params["ContentMD5"] = base64.b64encode(digest.digest()).decode()


def _agree_to_pay(params: dict[str, Any], **_: Any) -> None:
    params["headers"]["x-amz-request-payer"] = "requester"
