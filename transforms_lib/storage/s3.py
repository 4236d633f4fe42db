"""Amazon S3 and its likes, configured as any boto3 client is (AWS_ENDPOINT_URL, profiles, roles)."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import boto3
from botocore import exceptions
from botocore.config import Config

from transforms_lib.storage.base import File
from transforms_lib.storage.objects import ObjectStore

_SINGLE_REQUEST_LIMIT = 5 << 30


class S3Store(ObjectStore):
    def __init__(self) -> None:
        # The caller retries, since it also covers a body that breaks off half way.
        config = Config(retries={"total_max_attempts": 1}, max_pool_connections=64, connect_timeout=10)
        self._client = boto3.session.Session().client("s3", config=config)

    def read(self, path: str, start: int, length: int | None) -> bytes:
        end = "" if length is None else start + length - 1
        span = {"Range": f"bytes={start}-{end}"} if start or length is not None else {}
        with _builtin_errors(path):
            try:
                return self._client.get_object(**_address(path), **span)["Body"].read()
            except exceptions.ClientError as error:
                if _status(error) != 416:  # the range starts past the end
                    raise
                return b""

    def stat(self, path: str) -> File:
        if not _address(path)["Key"]:
            raise FileNotFoundError(path)
        with _builtin_errors(path):
            head = self._client.head_object(**_address(path))
        return File(path, head["ContentLength"], head["ETag"])

    def page(self, folder: str, after: str, size: int, token: str | None) -> tuple[list[File], str | None]:
        bucket, prefix = _address(folder + "/").values()
        start = {"ContinuationToken": token} if token else {"StartAfter": _address(after)["Key"]} if after else {}
        answer = self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=size, **start)
        entries = answer.get("Contents", ())
        files = [File(f"s3://{bucket}/{entry['Key']}", entry["Size"], entry["ETag"]) for entry in entries]
        return files, answer.get("NextContinuationToken")

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        size = draft.seek(0, os.SEEK_END)
        draft.seek(0)
        if size > _SINGLE_REQUEST_LIMIT:
            with open(os.dup(draft.fileno()), "rb") as own:  # the upload closes what it is given
                self._client.upload_fileobj(own, **_address(path))
            return
        with _builtin_errors(path):
            self._client.put_object(Body=draft, **_address(path), **({"IfNoneMatch": "*"} if exclusive else {}))

    def copy(self, origin: str, path: str) -> None:
        with _builtin_errors(origin):
            self._client.copy(_address(origin), **_address(path))

    def delete(self, path: str) -> None:
        self._client.delete_object(**_address(path))

    def is_passing(self, error: BaseException) -> bool:
        if isinstance(error, exceptions.ClientError):
            return _status(error) >= 500 or _status(error) in (408, 409, 429)
        return isinstance(
            error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError
        )

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(error, exceptions.ClientError | exceptions.BotoCoreError | OSError)


def _address(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _status(error: exceptions.ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


@contextmanager
def _builtin_errors(path: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        if _status(error) == 404 and error.response["Error"]["Code"] != "NoSuchBucket":
            raise FileNotFoundError(path) from error
        if _status(error) == 412:
            raise FileExistsError(path) from error
        raise
