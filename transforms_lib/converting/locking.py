"""Keeps other runs out of a local output. The system lets go of the lock however this process ends."""

import contextlib
import os
from collections.abc import Iterator

import filelock

from transforms_lib import storage
from transforms_lib.converting.drafts import is_draft
from transforms_lib.errors import InputError, StorageError
from transforms_lib.shards.manifest import STATE
from transforms_lib.storage.folders import remove_emptied

LOCK = f"{STATE}/lock"


@contextlib.contextmanager
def locked(output: str) -> Iterator[bool]:
    """Gives whether the lock is held. Where a file system has no locks, the claim keeps runs apart, as in a store."""
    path, existed = os.path.join(output, LOCK), os.path.isdir(output)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    except OSError as error:
        raise StorageError(f"Could not write to {output}: {error}") from error
    with open(descriptor, "wb"):
        is_held = _lock(descriptor, output)
        try:
            yield is_held
        finally:
            if os.fstat(descriptor).st_nlink:  # or the output was removed, and what is there now may be another run's
                drafts = filter(is_draft, storage.listing(output)) if is_held else ()
                for name in [*drafts, LOCK]:
                    storage.delete(storage.join(output, name))
            storage.prune(os.path.dirname(path))
            if not existed:
                remove_emptied(output, [LOCK])


def _lock(descriptor: int, output: str) -> bool:
    try:
        is_free = filelock.lock_descriptor(descriptor, blocking=False)
    except OSError:  # as on Lustre without `flock`, NFS without its lock service, and many FUSE mounts
        return False
    if not (is_free and os.fstat(descriptor).st_nlink):  # its last holder may have removed it as we opened it
        raise InputError(f"Another run is writing to {output}. Wait for it, or choose another OUTPUT.")
    return True
