"""Reads and lists one S3 bucket without boto3, at the address and with the signature that boto3 has used for it."""

import base64
import functools
import hashlib
import hmac
import re
import time
import zlib
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote_plus, urlsplit
from xml.etree import ElementTree

from transforms_lib.storage.base import Asked
from transforms_lib.storage.connections import Answer, Connections, range_header

_ALGORITHM = "AWS4-HMAC-SHA256"
_SCOPE = re.compile(rf"{_ALGORITHM} Credential=.*?/\d{{8}}/([^/]*)/s3/aws4_request")
_NO_BODY = hashlib.sha256().hexdigest()

Page = tuple[list[tuple[str, int, str]], str | None]  # keys with their sizes and ETags, and the token for the next


class BucketReader:
    def __init__(self, example: Any, key: str, credentials: Any, ca_bundle: str | None, checks: bool) -> None:
        """`example` is a request of boto3's for this key that went well. `checks` asks for objects' checksums."""
        headers = {
            name.lower(): own.decode() if isinstance(own, bytes) else own for name, own in example.headers.items()
        }
        path, scope = urlsplit(example.url).path, _SCOPE.match(headers.get("authorization", ""))
        self._root, self._checks = path.removesuffix(quote(key)).removesuffix("/"), checks
        self._credentials, self._region = credentials, scope[1] if scope else None
        self._headers = {name: headers[name] for name in ("x-amz-request-payer",) if name in headers}
        self._connections = Connections(example.url, ca_bundle)
        self._connections.is_open &= path.endswith(quote(key)) and bool(scope or "authorization" not in headers)

    @property
    def is_ready(self) -> bool:
        """Whether asking would take no time."""
        return self._connections.is_open and self._connections.has_idle

    def ask(self, path: str, start: int, length: int | None) -> Asked:
        headers = range_header(start, length) or ({"x-amz-checksum-mode": "ENABLED"} if self._checks else {})
        wait = self._send(f"{self._root}/{quote(path.split('/', 3)[3])}", {}, headers)
        return lambda: self._content(wait(), path)

    def _content(self, answer: Answer | None, path: str) -> bytes | None:
        if not answer:
            return None
        response, body = answer
        if response.status == 404:
            if b"NoSuchKey" in body:
                raise FileNotFoundError(path)
            return None
        stated = response.getheader("x-amz-checksum-crc32", "-")  # with a hyphen it is of the parts of an upload
        is_sound = "-" in stated or response.status == 206 or base64.b64decode(stated) == zlib.crc32(body).to_bytes(4)
        return body if is_sound else None

    def page(self, query: dict[str, str]) -> Page | None:
        answer = self._send(self._root or "/", {"list-type": "2", "encoding-type": "url", **query}, {})()
        try:
            root = ElementTree.fromstring(answer[1] if answer and answer[0].status == 200 else b"")
        except ElementTree.ParseError:
            return None
        space, _, kind = root.tag.rpartition("}")
        space += "}" if space else ""
        decoded = unquote_plus if root.findtext(f"{space}EncodingType") == "url" else str
        entries = (
            [entry.findtext(space + name, "") for name in ("Key", "Size", "ETag")]
            for entry in root.iterfind(f"{space}Contents")
        )
        files = [(decoded(key), int(size), stamp) for key, size, stamp in entries]
        return (files, root.findtext(f"{space}NextContinuationToken") or None) if kind == "ListBucketResult" else None

    def _send(self, path: str, query: dict[str, str], headers: dict[str, str]) -> Callable[[], Answer | None]:
        if not self._connections.is_open:
            return lambda: None
        encoded = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        headers = {"host": self._connections.host, **self._headers, **headers}
        if self._region is not None:
            headers = signed(path, encoded, headers, self._credentials.get_frozen_credentials(), self._region)
        return self._connections.send(f"{path}?{encoded}" if encoded else path, headers)


def signed(path: str, query: str, headers: dict[str, str], keys: Any, region: str) -> dict[str, str]:
    """The headers of a GET, with those of Signature Version 4. The query is sorted and quoted."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = headers | {"x-amz-content-sha256": _NO_BODY, "x-amz-date": now}
    headers |= {"x-amz-security-token": keys.token} if keys.token else {}
    pairs = sorted((name.lower(), value) for name, value in headers.items())
    names, scope = ";".join(name for name, _ in pairs), f"{now[:8]}/{region}/s3/aws4_request"
    request = "\n".join(["GET", path, query, *(f"{name}:{value}" for name, value in pairs), "", names, _NO_BODY])
    text = "\n".join([_ALGORITHM, now, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = hmac.new(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hexdigest()
    credential = f"Credential={keys.access_key}/{scope}"
    return headers | {"Authorization": f"{_ALGORITHM} {credential}, SignedHeaders={names}, Signature={signature}"}


@functools.lru_cache(maxsize=8)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
