"""The local file system."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from transforms_lib.storage.base import File, Store

_PASSING = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}
_WRITE_BUFFER = 1 << 20


class LocalStore(Store):
    def read(self, path: str, start: int, length: int | None) -> bytes:
        with open(path, "rb", buffering=0) as file:
            if start:
                file.seek(start)
            return file.readall() if length is None else file.read(length)

    def stat(self, path: str) -> File:
        try:
            status = os.stat(path)
        except NotADirectoryError:
            raise FileNotFoundError(path) from None
        if stat.S_ISDIR(status.st_mode):
            raise FileNotFoundError(path)
        return _describe(path, status)

    def walk(self, folder: str) -> list[File]:
        return list(_walk(folder, frozenset())) if os.path.isdir(folder) else []

    @contextmanager
    def draft(self, path: str, scratch: str | None) -> Iterator[IO[bytes]]:
        name = _temporary_name(scratch or os.path.dirname(path))
        try:
            with open(name, "xb", buffering=_WRITE_BUFFER) as file:
                yield file
        finally:
            self.delete(name)

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        # No fsync: a receipt's size check catches what a power cut leaves, and `verify` the rest.
        draft.flush()
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if exclusive and os.path.exists(path):  # local runs exclude each other with a lock
            raise FileExistsError(path)
        os.replace(draft.name, path)

    def copy(self, origin: str, path: str) -> None:
        """Link where the file system can. Files are only ever replaced, so the two names stay independent."""
        name = _temporary_name(os.path.dirname(path))
        try:
            try:
                os.link(origin, name)
            except OSError:
                shutil.copyfile(origin, name)
            os.replace(name, path)
        finally:
            self.delete(name)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def is_passing(self, error: BaseException) -> bool:
        return isinstance(error, OSError) and error.errno in _PASSING

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(error, OSError)


DRAFT_PREFIX = ".shardwright-draft-"


def _temporary_name(folder: str) -> str:
    os.makedirs(folder or ".", exist_ok=True)
    return os.path.join(folder, DRAFT_PREFIX + uuid.uuid4().hex)


def _describe(path: str, status: os.stat_result) -> File:
    return File(path, status.st_size, str(status.st_mtime_ns))


def _walk(folder: str, parents: frozenset[str]) -> Iterator[File]:
    """Follow links, which is how people assemble datasets, but not round in a circle."""
    real = os.path.realpath(folder)
    if real in parents:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # deleted while we list
                if entry.is_file():
                    yield _describe(entry.path, entry.stat())
                elif entry.is_dir() and entry.name != "lost+found":
                    yield from _walk(entry.path, parents | {real})
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    yield File(entry.path, 0, "")  # listed, so that its absence is noticed
