"""What is done to a folder as a whole. Object stores have only the names of their files, so most of it is local."""

import contextlib
import errno
import os
from collections.abc import Iterable
from pathlib import PurePosixPath

from transforms_lib import storage
from transforms_lib.errors import StorageError
from transforms_lib.storage import stores
from transforms_lib.storage.objects import ObjectStore

# Not every file system can sync, and Windows neither opens a folder nor syncs what is open only for reading.
_CANNOT_SYNC = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EACCES, errno.EBADF}


def resolved(folder: str) -> str:
    """Where its links lead now."""
    return folder if storage.scheme(folder) else os.path.realpath(folder)


def subfolders(folder: str) -> list[str]:
    """The names of those directly in `folder`. An object store does not list what they hold."""
    store = stores.store_of(folder)
    with stores.failures("list", folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(store, ObjectStore):
            return store.retried(store.subfolders, folder)
        return [entry.name for entry in os.scandir(folder) if entry.is_dir()]
    return []


def sync_names(folder: str, names: Iterable[str]) -> None:
    """Make the names of these files outlast a power cut, by syncing their folders up to `folder`."""
    for name in _parents(names):
        sync(storage.join(folder, name))


def sync(path: str) -> None:
    """Make a file or a folder outlast a power cut. An object store does so before it answers."""
    if storage.scheme(path):
        return
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        raise
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise StorageError(f"Could not write {path} to disk: {error}") from error


def remove_emptied(folder: str, names: Iterable[str]) -> None:
    """Remove the folders of these files, up to `folder` itself, where they are empty. Others may be a user's."""
    for name in () if storage.scheme(folder) else _parents(names):
        with contextlib.suppress(OSError):
            os.rmdir(os.path.normpath(os.path.join(folder, name)))


def _parents(names: Iterable[str]) -> list[str]:
    """The deepest first."""
    parents = {parent for name in names for parent in PurePosixPath(name).parents}
    return [str(parent) for parent in sorted(parents, key=lambda parent: -len(parent.parts))]


def last_change(path: str, but: str) -> int:
    """The time of the latest change at or below a local path, in nanoseconds. A folder's tells of what was deleted."""
    latest = os.stat(path).st_mtime_ns
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if os.path.join(folder, name) != but]
        paths = filter(os.path.exists, (os.path.join(folder, name) for name in (*folders, *files)))
        latest = max(latest, *(os.stat(each).st_mtime_ns for each in paths), 0)
    return latest
