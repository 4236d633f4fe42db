"""A zip file as a folder. Nothing is extracted: each member is read where it lies, in any store."""

import collections
import contextlib
import functools
import posixpath
import re
import stat
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import deflate

from transforms_lib.errors import InputError
from transforms_lib.storage.base import DamagedError, File, Read, open_stream, refuse_bomb, unpacking_limit

MAX_DIRECTORY_BYTES = 512 << 20  # the list of members, which holds about four million
MAX_WHOLE_BYTES = 4 << 30  # of a member that is read in one piece
_BLOCK = 4 << 20  # of a deflated member that is read in spans
_FEED = 32 << 10  # little, since each state that is kept holds on to what was left of it
_HEADER = struct.Struct("<4s22xHH")  # before each member: a signature, and the lengths of its name and extra field
_USUAL_EXTRA = 64
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_LONGEST_LINK = 4096


class _Member(NamedTuple):
    header: int  # its offset
    name_length: int
    packed: int
    size: int
    crc: int
    deflated: bool


class Archive:
    def __init__(self, file: File, read: Read) -> None:
        self.file, self._read = file, read
        self._members: dict[str, _Member | None] = {}  # None for a link that leads to no member
        self._lock = threading.Lock()
        self._inflater = functools.lru_cache(8)(self._new_inflater)
        entries = {self._name(entry): entry for entry in self._directory()}
        entries = {name: entry for name, entry in entries.items() if name and not name.endswith("/")}
        refuse_bomb(file, sum(entry.file_size for entry in entries.values()), unpacking_limit(file.size))
        self._kinds = collections.Counter(map(_extension, entries))
        self._members.update((name, self._member(name, entry)) for name, entry in entries.items())
        links = {name: self._target(name) for name, entry in entries.items() if stat.S_ISLNK(entry.external_attr >> 16)}
        self._members |= {name: None if to in links else self._members.get(to) for name, to in links.items()}

    def files(self, folder: str) -> list[File]:
        prefix = posixpath.join(folder, "")
        return [self.stat(name) for name in self._members if name.startswith(prefix)]

    def stat(self, name: str) -> File:
        """The stamp is of the content, so a member is the same in a newer zip of the same files."""
        if name not in self._members:
            raise FileNotFoundError(name)
        member, path = self._members[name], f"{self.file.path}/{name}"
        return File(path, member.size, f"{member.crc:08x}") if member else File(path, 0, "")

    def is_deflated(self, name: str) -> bool:
        return self._find(name).deflated

    def unpacking_limit(self, name: str) -> int:
        """Of a member that is itself packed. It has its share of the zip's limit, and no new one."""
        return unpacking_limit(self._find(name).packed, self._kinds[_extension(name)])

    def read(self, name: str, start: int, length: int | None) -> bytes:
        member = self._find(name)
        end = member.size if length is None else min(member.size, start + length)
        if end <= start:
            return b""
        if end - start > MAX_WHOLE_BYTES:
            raise InputError(f"{self.file.path}/{name} is over {MAX_WHOLE_BYTES >> 30} GB. Unpack the zip first.")
        try:
            if end - start == member.size:
                return self._whole(member)
            if not member.deflated:
                return self._read(self.file.path, self._data_start(member) + start, end - start)
            with self._lock:
                return self._inflater(member).read(start, end)
        except (deflate.DeflateError, zlib.error, struct.error, zipfile.BadZipFile) as error:
            raise DamagedError(f"{self.file.path}/{name} is damaged ({error}). Download the zip again.") from None

    def _find(self, name: str) -> _Member:
        if member := self._members.get(name):
            return member
        raise FileNotFoundError(f"{self.file.path}/{name}")

    def _whole(self, member: _Member) -> bytes:
        """As a rule in one request, though only the header tells how long it is."""
        data = self._read(
            self.file.path, member.header, _HEADER.size + member.name_length + _USUAL_EXTRA + member.packed
        )
        start = _header_length(data)
        packed: Any = memoryview(data)[start : start + member.packed]
        if len(packed) < member.packed:
            packed = self._read(self.file.path, member.header + start, member.packed)
        content = bytes(deflate.deflate_decompress(packed, member.size) if member.deflated else packed)
        if (len(content), deflate.crc32(content)) != (member.size, member.crc):
            raise zipfile.BadZipFile("its checksum is wrong")
        return content

    def _data_start(self, member: _Member) -> int:
        return member.header + _header_length(self._read(self.file.path, member.header, _HEADER.size))

    def _new_inflater(self, member: _Member) -> "_Inflater":
        first = self._data_start(member)
        return _Inflater(member, lambda start, length: self._read(self.file.path, first + start, length))

    def _directory(self) -> list[zipfile.ZipInfo]:
        stream = open_stream(self.file, self._read, 1 << 16)
        try:
            end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]  # to know the size before it is read
            if end and end[zipfile._ECD_SIZE] > MAX_DIRECTORY_BYTES:  # type: ignore[attr-defined]
                raise self._refusal(f"lists its members in over {MAX_DIRECTORY_BYTES >> 20} MB, which is the limit")
            return zipfile.ZipFile(stream).infolist()
        except InputError:
            raise
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, OverflowError, struct.error) as error:
            raise InputError(
                f"{self.file.path} is not a whole zip file ({error}). Download it again, or unpack it yourself."
            ) from None

    def _name(self, entry: zipfile.ZipInfo) -> str:
        """Most tools write UTF-8 and do not say so. Any other name is in CP437, the format's own default."""
        name = entry.filename
        if not (name.isascii() or entry.flag_bits & _UTF8):
            with contextlib.suppress(UnicodeDecodeError):
                name = (_unicode_path(entry.extra) or name.encode("cp437")).decode()
        *folders, last = re.split(r"[/\\]", name)
        if ".." in folders or last == "..":
            raise InputError(f"{self.file.path} has a member {name!a}, which leads outside it. Zip the folder itself.")
        return "/".join([*(folder for folder in folders if folder not in ("", ".")), last])

    def _member(self, name: str, entry: zipfile.ZipInfo) -> _Member:
        if entry.flag_bits & _ENCRYPTED:
            raise self._refusal(f"has {name!a} under a password")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self._refusal(f"has {name!a} compressed by another method than deflate")
        if not 0 <= entry.header_offset <= self.file.size - entry.compress_size:
            raise InputError(f"{self.file.path} is damaged: {name!a} lies outside it. Download it again.")
        sizes = len(name.encode(errors="replace")), entry.compress_size, entry.file_size
        return _Member(entry.header_offset, *sizes, entry.CRC, entry.compress_type == zipfile.ZIP_DEFLATED)

    def _target(self, link: str) -> str:
        target = self.read(link, 0, _LONGEST_LINK).decode(errors="surrogateescape")
        return posixpath.normpath(posixpath.join(posixpath.dirname(link), target))

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"{self.file.path} {problem}. Unpack it yourself, and give the folder.")


def _extension(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _header_length(data: bytes) -> int:
    signature, name, extra = _HEADER.unpack_from(data)
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile("its header is wrong")
    return _HEADER.size + name + extra


def _unicode_path(extra: bytes) -> bytes | None:
    """Which 7-Zip and WinRAR add to a name in the system's code page."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH:
            return extra[9 : 4 + length]
        extra = extra[4 + length :]
    return None


class _Inflater:
    """Spans of a deflated member. It keeps zlib's state at each block, so that no read starts from the top again."""

    def __init__(self, member: _Member, read: Callable[[int, int], bytes]) -> None:
        self._member, self._read = member, read
        self._states = [(zlib.decompressobj(-zlib.MAX_WBITS), 0, 0)]  # with the bytes consumed, and the checksum
        self._block = functools.lru_cache(1)(self._inflate)

    def read(self, start: int, end: int) -> bytes:
        numbers = range(start // _BLOCK, (end - 1) // _BLOCK + 1)
        for number in range(len(self._states) - 1, numbers.start):
            self._block(number)
        return b"".join(self._block(n)[max(0, start - n * _BLOCK) : end - n * _BLOCK] for n in numbers)

    def _inflate(self, number: int) -> bytes:
        state, consumed, crc = self._states[number]
        state, block, size = state.copy(), bytearray(), min(_BLOCK, self._member.size - number * _BLOCK)
        while len(block) < size:
            length = min(_BLOCK + _BLOCK // 64, self._member.packed - consumed)
            packed = self._read(consumed, length) if length else b""
            for start in range(0, len(packed) or 1, _FEED):
                fed = packed[start : start + _FEED]
                block += state.decompress(fed, size - len(block))
                consumed += len(fed) - len(state.unconsumed_tail)
                if len(block) == size:
                    break
            if len(block) < size and (state.eof or not packed):
                raise zipfile.BadZipFile("it is cut short")
        crc = deflate.crc32(block, crc)
        if number * _BLOCK + size == self._member.size and crc != self._member.crc:
            raise zipfile.BadZipFile("its checksum is wrong")
        if number + 1 == len(self._states):
            self._states.append((state, consumed, crc))
        return bytes(block)
