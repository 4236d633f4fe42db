"""The members of a tar file. `tarfile` takes a damaged header for the end, and is slow beside a resize."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from transforms_lib.sources.files.unpacking import Stream

BLOCK = 512
MAX_NAME_BYTES = 1 << 20  # of a long name, or of a member's extended header
_LONGEST_SEARCH = 256 << 20  # for a sound header, after a damaged one
_EMPTY = bytes(BLOCK)
_FILES, _HARD_LINK, _SOFT_LINK, _FOLDER = b"0\x007", b"1", b"2", b"5"
_EXTENDED = b"xX"
_LONG = {b"L": b"path", b"K": b"linkpath"}
_EXTENDED_LINE = re.compile(rb"\d+ (path|linkpath|size)=([^\n]*)\n")


class Member(NamedTuple):
    name: str
    size: int
    link: str | None = None  # the name of the member that it stands for
    is_relative: bool = False  # whether the link starts from its own folder


class Gap(NamedTuple):
    """Bytes that were passed over, from a damaged header to the next sound one."""

    start: int


def members(stream: Stream) -> Iterator[Member | Gap]:
    """The files and links. The stream is at each one's content, which the caller may read or leave.

    Raises ValueError where the file ends before its mark of the end.
    """
    extended: dict[bytes, bytes] = {}
    gap, is_ended = None, False
    while header := stream.read(BLOCK):
        if header == _EMPTY[: len(header)]:  # more may follow, where tar files were joined
            is_ended = is_ended or len(header) == BLOCK
            continue
        if (size := _size(header)) is None:
            if len(header) < BLOCK:
                raise ValueError("it is cut short")
            gap, is_ended, extended = gap or Gap(stream.position - BLOCK), False, {}
            if stream.position - gap.start > _LONGEST_SEARCH:
                break
            continue
        if gap:
            yield gap
        gap, is_ended, kind = None, False, header[156:157]
        if kind in _LONG or kind in _EXTENDED:
            if size > MAX_NAME_BYTES:
                raise ValueError(f"a member's name is over the limit of {MAX_NAME_BYTES >> 20} MB")
            data = stream.exactly(size + -size % BLOCK)[:size]
            extended.update([(_LONG[kind], data.rstrip(b"\0"))] if kind in _LONG else _EXTENDED_LINE.findall(data))
            continue
        size = int(extended[b"size"]) if extended.get(b"size", b"").isdigit() else size
        size = 0 if kind in (_HARD_LINK, _SOFT_LINK, _FOLDER) else size
        end = stream.position + size + -size % BLOCK
        if kind in _FILES:
            yield Member(_name(header, extended), size)
        elif kind in (_HARD_LINK, _SOFT_LINK):
            target = extended.get(b"linkpath") or _field(header[157:257])
            yield Member(_name(header, extended), 0, _text(target), kind == _SOFT_LINK)
        elif kind == b"S":  # sparse, so its bytes are not its content
            yield Member(_name(header, extended), 0, "")
        extended = {}
        stream.skip(end - stream.position)
    if gap:
        raise ValueError(f"it is damaged from byte {gap.start:,}")
    if not is_ended:
        raise ValueError("it is cut short")


def is_header(block: bytes) -> bool:
    return _size(block) is not None


def _size(header: bytes) -> int | None:
    """None if this is no sound header."""
    try:
        if len(header) < BLOCK or int(_field(header[148:156]), 8) != sum(header) - sum(header[148:156]) + 8 * ord(" "):
            return None
        size = int.from_bytes(header[125:136]) if header[124] == 0x80 else int(_field(header[124:136]) or b"0", 8)
    except ValueError:
        return None
    return size if size >= 0 else None


def _name(header: bytes, extended: dict[bytes, bytes]) -> str:
    folder = _field(header[345:500]) if header[257:263] == b"ustar\0" else b""
    return _text(extended.get(b"path") or (folder and folder + b"/") + _field(header[:100]))


def _field(data: bytes) -> bytes:
    return data.partition(b"\0")[0]


def _text(name: bytes) -> str:
    """A name is only ever a key, and is never opened."""
    return name.decode(errors="backslashreplace")
