"""A shard's bytes, whether it is compressed or not, and the places from which its images can be read later."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

from transforms_lib import storage
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.files.listing import Part
from transforms_lib.storage.base import File, refuse_bomb

PACK_BYTES = 64 << 20  # of unpacked images in one file
_TRIAL_BYTES = 2 << 20  # that a dry run unpacks of each shard, to estimate the stored size by
_PACK_ITEMS = 20_000  # that wait for it to be stored
_LOCAL_BUFFER, _REMOTE_BUFFER, _PEEK_BUFFER = 8 << 10, 8 << 20, 256 << 10
_STEP = 4 << 20
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh91AY&SY": bz2.open, b"\xfd7zXZ\0": lzma.open}
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda")
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|P[56]\s|....ftyp(?:avi|hei|mif)|\0\0\0\x0cjP",
    re.DOTALL,
)

T = TypeVar("T")


def looks_like_image(data: bytes) -> bool:
    return bool(_IMAGE_START.match(data))


class _Inflating(io.RawIOBase):
    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._state = packed, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._state.eof:
            fed = self._state.unconsumed_tail or self._packed.read(_PEEK_BUFFER)
            if data := self._state.decompress(fed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not fed:
                raise EOFError
        return 0


def _open_zlib(packed: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Inflating(packed))


class Stream:
    """A shard from start to end. Damage to its compression raises ValueError."""

    def __init__(self, file: File, *, peeking: bool = False, is_plain: Callable[[bytes], bool] | None = None) -> None:
        """`is_plain` tells from the first bytes that it is not compressed, for a format that may start as gzip does.

        Only such a format may be in bare zlib, whose first bytes say little.
        """
        buffer = (_PEEK_BUFFER if peeking else _REMOTE_BUFFER) if storage.scheme(file.path) else _LOCAL_BUFFER
        self._file, self._limit, self.position = file, storage.limit_of(file), 0
        self._stream: IO[bytes] = storage.stream(file, buffer)
        start = self._stream.read(16)
        self._stream.seek(0)
        opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
        if is_plain:
            opener = None if is_plain(start) else _open_zlib if start.startswith(_ZLIB_STARTS) else opener
        self._is_compressed = opener is not None
        self.has_random_access = not opener and storage.has_random_access(file.path)
        if opener:
            self._stream = opener(self._stream)

    def read(self, size: int) -> bytes:
        """Shorter only at the end."""
        try:
            data = self._stream.read(size)
        except EOFError:
            raise ValueError("it is cut short") from None
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"it does not unpack ({error})") from None
        self.position += len(data)
        refuse_bomb(self._file, self.position, self._limit)
        return data

    def exactly(self, size: int) -> bytes:
        if len(data := self.read(size)) < size:
            raise ValueError("it is cut short")
        return data

    def skip(self, size: int) -> None:
        if self._is_compressed:
            refuse_bomb(self._file, self.position + size, self._limit)
            for start in range(0, size, _STEP):
                self.exactly(min(_STEP, size - start))
        elif self.position + size > self._file.size:
            raise ValueError("it is cut short")
        else:
            self.position = self._stream.seek(self.position + size)

    def offset(self, back: int = 0) -> int | None:
        """Of the place that many bytes back, if it can be read later with no more ado."""
        return self.position - back if self.has_random_access else None


class Images:
    """The images of one shard. Those that are no plain range of its bytes are unpacked, a pack of them to a file.

    Sizes, stamps and offsets follow from the shard alone, so a fingerprint does not tell where they were unpacked to.
    """

    def __init__(self, shard: Part, scratch: str | None = None, settings: Settings | None = None) -> None:
        self._shard, self._limit, self._scratch = shard.file, storage.limit_of(shard.file), scratch
        recipe = shard.file, settings and (settings.columns, settings.masks)
        self._name = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:32]
        self._pack: list[bytes] = []
        self._size = self._total = self._number = 0
        self._is_trial = bool(
            settings and settings.dry_run and not (settings.dedupe or settings.min_size or settings.holdout)
        )

    def add(self, data: bytes, offset: int | None = None) -> File:
        """`offset` is where the shard's file has these very bytes, if it does."""
        if offset is not None:
            return self.range(offset, len(data))
        is_kept = self._scratch and not (self._is_trial and self._total > _TRIAL_BYTES)
        file = File(self._path if is_kept else "", len(data), self._shard.stamp, self._size)
        self._size += len(data)
        self._total += len(data)
        refuse_bomb(self._shard, self._total, self._limit)
        if is_kept:
            self._pack.append(data)
        return file

    def range(self, offset: int, size: int) -> File:
        return File(self._shard.path, size, self._shard.stamp, offset)

    def within(self, data: bytes, record: bytes, offset: int | None) -> File:
        """For an image that is somewhere in a record, which lies at `offset`."""
        if offset is None or (start := record.find(data[:64])) < 0 or not record.startswith(data, start):
            return self.add(data)
        return self.add(data, offset + start)

    def when_stored(self, items: Iterable[T]) -> Iterator[T]:
        """The items, each only once the images that were added for it can be read."""
        waiting: list[T] = []
        for item in items:
            waiting.append(item)
            if not (self._size or self._pack) or self._size >= PACK_BYTES or len(waiting) >= _PACK_ITEMS:
                self._store()
                yield from waiting
                waiting = []
        self._store()
        yield from waiting

    @property
    def _path(self) -> str:
        return storage.join(self._scratch, f"{self._name}-{self._number}") if self._scratch else ""

    def _store(self) -> None:
        if self._pack and not ((left := storage.stat(self._path)) and left.size == self._size):  # by a killed run
            with storage.writing(self._path) as file:
                file.writelines(self._pack)
        self._number += bool(self._pack)
        self._pack, self._size = [], 0
