"""A file of a source, or a piece of one, that one worker reads."""

import functools
import itertools
import json
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.storage import File

PIECE_BYTES = 4 << 20
_LONGEST_LINE = 4096
PEEK_BYTES = 1 << 16


class Part(NamedTuple):
    name: str  # the file's path below the source
    file: File
    split: str = ""  # where the file's name or place tells it
    start: int = 0
    length: int | None = None

    @classmethod
    def at(cls, path: str) -> "Part | None":
        """A file that the user named."""
        file = storage.stat(path)
        return cls(path, file) if file else None

    def read(self) -> bytes:
        return storage.read(self.file.path, self.start, self.length)

    def text(self) -> str:
        data = self.read()
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise InputError(f"{self.name} is not Unicode text ({error}). Save it as UTF-8.") from None

    def peek(self) -> bytes:
        """The start and end of a text file, to look for ASCII in, whatever its Unicode encoding."""
        return _peek(self.file)

    def pieces(self) -> list["Part"]:
        """Of a few MB each, in whole lines."""
        cuts = [0]
        while cuts[-1] + PIECE_BYTES < self.file.size:
            start = cuts[-1] + PIECE_BYTES
            near = storage.read(self.file.path, start, _LONGEST_LINE)
            if b"\n" not in near or b"\0" in near:  # in UTF-16 and UTF-32 that byte need not end a line
                break
            cuts.append(start + near.index(b"\n") + 1)
        spans = itertools.pairwise([*cuts, self.file.size])
        return [self._replace(start=start, length=end - start) for start, end in spans if end > start]


@functools.lru_cache(maxsize=128)  # since every source asks about the same few files
def _peek(file: File) -> bytes:
    ends = {0, max(PEEK_BYTES, file.size - PEEK_BYTES)}
    data = b"".join(storage.read(file.path, start, PEEK_BYTES) for start in sorted(ends) if start < file.size)
    return data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
