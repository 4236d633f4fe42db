"""Files on their way into a dataset. Each takes its name only once it is whole, and on disk."""

import contextlib
import hashlib
import posixpath
from collections.abc import Iterable, Iterator
from typing import IO

from transforms_lib import storage
from transforms_lib.converting.receipts import WrittenFile
from transforms_lib.shards.manifest import STATE, FileEntry
from transforms_lib.storage import folders
from transforms_lib.storage.local import DRAFT_PREFIX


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
def drafting(folder: str, name: str, exclusive: bool = False) -> Iterator[Draft]:
    with storage.writing(storage.join(folder, name), scratch=storage.join(folder, STATE), exclusive=exclusive) as file:
        yield Draft(file)
        if not storage.scheme(folder):  # a power cut can leave a file of the right length and time, full of zeros
            file.flush()
            folders.sync(file.name)


def write_file(folder: str, name: str, pieces: Iterable[bytes], exclusive: bool = False) -> FileEntry:
    with drafting(folder, name, exclusive) as draft:
        for piece in pieces:
            draft.write(piece)
    written = draft.describe(name)
    return FileEntry(name, written.bytes, written.sha256)


def write_durably(folder: str, name: str, content: bytes, exclusive: bool = False) -> None:
    """Its name is on disk too, so that later steps can rest on it."""
    write_file(folder, name, [content], exclusive)
    folders.sync_names(folder, [name])


def copy_file(origin: str, path: str) -> None:
    if origin != path:
        storage.copy(origin, path)
    folders.sync(path)


def is_draft(name: str) -> bool:
    return posixpath.basename(name).startswith(DRAFT_PREFIX)
