"""The local file system."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from transforms_lib.storage.base import Branch, File, Store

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

    def explore(self, branch: Branch, most: int) -> tuple[list[File], list[Branch]]:
        """A folder's names can only be read in one go, but looking each one up is most of the work."""
        paths, rest = (branch.paths, []) if branch.paths else self.retried(_entries, branch)
        rest += [Branch(branch.folder, paths=paths[start : start + most]) for start in range(most, len(paths), most)]
        return self.retried(lambda: list(_looked_up(paths[:most]))), rest

    @contextmanager
    def draft(self, path: str, scratch: str | None) -> Iterator[IO[bytes]]:
        name = _temporary_name(scratch or os.path.dirname(path))
        try:
            with open(name, "xb", buffering=_WRITE_BUFFER) as file:
                yield file
        finally:
            self.delete(name)

    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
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


def _entries(branch: Branch) -> tuple[tuple[str, ...], list[Branch]]:
    """A folder's files and folders. Follow links, which is how people assemble datasets, but not round in a circle."""
    real = os.path.realpath(branch.folder)
    if real in branch.parents or not os.path.isdir(real):
        return (), []
    paths, folders = [], []
    with suppress(FileNotFoundError), os.scandir(branch.folder) as entries:  # deleted while we list
        for entry in entries:
            if entry.is_file() or (entry.is_symlink() and not os.path.exists(entry.path)):
                paths.append(entry.path)
            elif entry.is_dir() and entry.name != "lost+found":
                folders.append(Branch(entry.path, parents=(*branch.parents, real)))
    return tuple(paths), folders


def _looked_up(paths: Iterable[str]) -> Iterator[File]:
    for path in paths:
        try:
            yield _describe(path, os.stat(path))
        except FileNotFoundError:
            if os.path.islink(path):
                yield File(path, 0, "")  # listed, so that its absence is noticed
