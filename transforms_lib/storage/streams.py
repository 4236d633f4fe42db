"""A file of any store as a stream, and the limit on what compressed data may unpack to."""

import io
from collections.abc import Callable
from typing import IO, Any

from transforms_lib.errors import TooLargeError
from transforms_lib.storage.base import File

MAX_RATIO = 200  # of unpacked to packed bytes
ANY_RATIO_BYTES = 256 << 20  # up to which any ratio is allowed

Read = Callable[[str, int, int], bytes]  # path, start, length


def open_stream(file: File, read: Read, buffer_size: int) -> IO[bytes]:
    return io.BufferedReader(_Ranges(file, read), buffer_size)


def unpacking_limit(packed: int, among: int = 1) -> int:
    """For one of several files that were packed together."""
    return max(ANY_RATIO_BYTES // among, MAX_RATIO * packed)


def refuse_bomb(file: File, unpacked: int, limit: int) -> None:
    if unpacked > limit:
        raise TooLargeError(
            f"{file.path} unpacks to over {MAX_RATIO} times its size, which is the limit. "
            "If it is a real dataset, unpack it yourself."
        )


class _Ranges(io.RawIOBase):
    def __init__(self, file: File, read: Read) -> None:
        self._file, self._read, self._position = file, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("it points before its own start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._file.size - self._position)
        data = self._read(self._file.path, self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
