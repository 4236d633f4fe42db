"""The folder that a command writes to, and the rules that all commands keep there.

A local run holds a lock, which the system lets go of however the process ends. Where there are no locks, as in an
object store, a claim says which run may write. A file takes its name only once it is whole and on disk, and a run
commits by writing one file last.
"""

import contextlib
import dataclasses
import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from typing import IO, Literal, TypeVar

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError, ShardwrightError, StorageError
from transforms_lib.storage import folders
from transforms_lib.storage.local import DRAFT_PREFIX

STATE = ".shardwright"

T = TypeVar("T")


class Claim(msgspec.Struct):
    plan: str  # a fingerprint of what the run writes
    folder: str = ""  # below the output: where a replacement is built while the old dataset stands
    files: list[str] = []  # every name outside the state folder that this run or an earlier one may have written
    state: Literal["running", "locked", "ended"] = "running"  # "locked" runs for as long as its launcher holds the lock
    parent: str | None = None  # as `Job.parent`


class Draft:
    """A file that is being written, with its size and checksum so far."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sha256, self.size = file, hashlib.sha256(), 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._sha256.update(data)
        self.size += len(data)

    @property
    def sha256(self) -> str:
        return self._sha256.hexdigest()


@dataclasses.dataclass(frozen=True)
class OutputFolder:
    path: str
    state: str = STATE  # the folder within it that has the lock, the claim and the drafts
    claim: str = "claim.json"

    def file(self, name: str) -> str:
        return storage.join(self.path, name)

    def refuse_if_file(self) -> None:
        if storage.stat(self.path):
            raise InputError(f"{self.path} is a file. Choose a new or empty folder.")

    @contextlib.contextmanager
    def locked(self, wanted: bool = True) -> Iterator[bool]:
        """Gives whether the lock is held. A launcher that does not wait for its job has no use for it."""
        if storage.scheme(self.path) or not wanted:
            yield False
            return
        name, existed = f"{self.state}/lock", os.path.isdir(self.path)
        try:
            os.makedirs(self.file(self.state), exist_ok=True)
            descriptor = os.open(self.file(name), os.O_WRONLY | os.O_CREAT)
        except OSError as error:
            raise StorageError(f"Could not write to {self.path}: {error}") from error
        with open(descriptor, "wb"):
            is_held = self._lock(descriptor)
            try:
                yield is_held
            finally:
                if os.fstat(descriptor).st_nlink:  # or the output was removed, and what is there may be another run's
                    if is_held:
                        delete_drafts(self.file(self.state))
                    storage.delete(self.file(name))
                storage.prune(self.file(self.state))
                if not existed:
                    folders.remove_emptied(self.path, [name])

    def _lock(self, descriptor: int) -> bool:
        import filelock  # here, since the workers never need it

        try:
            is_free = filelock.lock_descriptor(descriptor, blocking=False)
        except OSError:  # as on Lustre without `flock`, NFS without its lock service, and many FUSE mounts
            return False
        if not (is_free and os.fstat(descriptor).st_nlink):  # its last holder may have removed it as we opened it
            raise InputError(f"Another run is writing to {self.path}. Wait for it, or choose another folder.")
        return True

    @property
    def claim_name(self) -> str:
        return f"{self.state}/{self.claim}"

    def find_claim(self) -> Claim | None:
        return self.find(self.claim_name, Claim)

    def read_claim(self) -> Claim:
        if claim := self.find_claim():
            return claim
        raise self.removed()

    def check_claim(self, plan: str) -> Claim:
        claim = self.read_claim()
        if claim.plan != plan:
            raise ShardwrightError(f"Another run has taken over {self.path}, so this one stopped.")
        return claim

    def write_claim(self, claim: Claim, exclusive: bool = False) -> None:
        self.commit(self.claim_name, msgspec.json.encode(claim), exclusive)

    def end_claim(self, claim: Claim) -> None:
        self.write_claim(msgspec.structs.replace(claim, state="ended"))

    def remove_claim(self) -> None:
        storage.delete(self.file(self.claim_name))
        storage.prune(self.file(self.state))

    def find(self, name: str, kind: type[T]) -> T | None:
        """The content of one of our JSON files, unless it is missing or damaged."""
        try:
            return msgspec.json.decode(storage.read(self.file(name)), type=kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    @contextlib.contextmanager
    def drafting(self, name: str, exclusive: bool = False) -> Iterator[Draft]:
        with storage.writing(self.file(name), scratch=self.file(self.state), exclusive=exclusive) as file:
            yield Draft(file)
            if not storage.scheme(self.path):  # a power cut can leave a file of the right length, full of zeros
                file.flush()
                folders.sync(file.name)

    def write(self, name: str, pieces: Iterable[bytes], exclusive: bool = False) -> Draft:
        with self.drafting(name, exclusive) as draft:
            for piece in pieces:
                draft.write(piece)
        return draft

    def commit(self, name: str, content: bytes, exclusive: bool = False) -> None:
        """Write a file whose name is on disk too, so that later steps can rest on it."""
        self.write(name, [content], exclusive)
        folders.sync_names(self.path, [name])

    def removed(self) -> ShardwrightError:
        return ShardwrightError(
            f"{self.path}, or part of it, was removed while this run was using it. Run the command again."
        )

    @contextlib.contextmanager
    def noticing_removal(self) -> Iterator[None]:
        """Around work on a claimed folder, any step of which may be the first to find it gone."""
        try:
            yield
        except FileNotFoundError as error:
            if not storage.scheme(self.path) and error.filename and not storage.lies_in(error.filename, self.path):
                raise
            raise self.removed() from error
        except ShardwrightError as error:
            with contextlib.suppress(ShardwrightError):  # the store may be the very fault
                error = error if self.find_claim() else self.removed()
            raise error


def copy_file(origin: str, path: str) -> None:
    if origin != path:
        storage.copy(origin, path)
    folders.sync(path)


def is_draft(name: str) -> bool:
    return posixpath.basename(name).startswith(DRAFT_PREFIX)


def delete_drafts(folder: str) -> None:
    """Those that a killed run left."""
    for file in storage.walk(folder):
        if is_draft(file.path):
            storage.delete(file.path)
