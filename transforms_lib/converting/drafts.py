"""Files on their way into a dataset. Each takes its name only once it is whole."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import IO

from transforms_lib import storage
from transforms_lib.converting.receipts import WrittenFile
from transforms_lib.shards.manifest import STATE


class Draft:
    """Takes the file's checksum as it is written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._sha256 = hashlib.sha256()
        self._size = 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._sha256.update(data)
        self._size += len(data)

    def describe(self, name: str) -> WrittenFile:
        return WrittenFile(name, self._size, self._sha256.hexdigest())


@contextlib.contextmanager
def drafting(folder: str, name: str) -> Iterator[Draft]:
    with storage.writing(storage.join(folder, name), scratch=storage.join(folder, STATE)) as file:
        yield Draft(file)
