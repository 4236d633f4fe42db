"""What a server's answer means: an image, or a failure that will or will not pass."""

import base64
import contextlib
import email.utils
import hashlib
import http.client
import time
from collections.abc import Iterable

import msgspec

from transforms_lib.sources.files.unpacking import looks_like_image

AGENT = "shardwright"
_OPT_OUTS = frozenset(("noai", "noimageai", "noindex", "noimageindex", "none"))
_RULES_WITH_VALUES = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
_HASHES = {16: "md5", 20: "sha1", 32: "sha256", 64: "sha512"}  # by the length of a digest


class Failure(msgspec.Struct, frozen=True, array_like=True, gc=False):
    reason: str  # of the ledger
    detail: str  # to follow the URL
    status: int | None = None
    may_pass: bool = False


def failure_of_status(status: int) -> Failure:
    may_pass = status in (202, 408, 425, 429) or status >= 500
    detail = f"gave {status} {http.client.responses.get(status, '')}".rstrip()
    return Failure("fetch_failed" if may_pass else "dead_link", detail, status, may_pass)


def opt_out_in(headers: Iterable[str]) -> str | None:
    """Among the values of X-Robots-Tag. A robot's name and a colon confine the rest of a value to that robot."""
    for header in headers:
        is_for_us = True
        for item in header.lower().split(","):
            name, colon, rule = map(str.strip, item.partition(":"))
            if colon and name not in _RULES_WITH_VALUES and " " not in name:  # as a date has
                is_for_us = name in (AGENT, "*")
            if is_for_us and name not in _RULES_WITH_VALUES and (found := _OPT_OUTS & {*(rule or name).split()}):
                return min(found)
    return None


def seconds_to_wait(retry_after: str) -> float:
    """The header has a number of seconds, or a date."""
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after))
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(retry_after):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return 0.0


def fault_in(content: bytes, checksum: str) -> Failure | None:
    if not looks_like_image(content):
        return Failure("not_an_image", "gave something that is no image" if content else "gave an empty file", 200)
    if checksum and not has_checksum(content, checksum):
        return Failure("wrong_checksum", f"gave a file whose checksum is not {checksum:.150}", 200)
    return None


def has_checksum(content: bytes, stated: str) -> bool:
    """MD5, SHA-1, SHA-256 or SHA-512, in hexadecimal or base64, and perhaps after a name and a colon."""
    text = stated.rpartition(":")[2].strip()
    for decode in (bytes.fromhex, base64.b64decode):
        with contextlib.suppress(ValueError, KeyError):
            digest = decode(text)
            return hashlib.new(_HASHES[len(digest)], content, usedforsecurity=False).digest() == digest
    return False
