"""Who may write to an export's folder, and how one that is whole is told from one that was stopped."""

import contextlib
import posixpath
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.export.job import ExportJob, Piece
from transforms_lib.storage.output_folder import STATE, Claim

EXPORT_STATE = f"{STATE}-export"
SCRATCH = f"{EXPORT_STATE}/scratch"
FINISHED = f"{EXPORT_STATE}/finished.json"
_FILES_LISTED = 10_000


class Finished(msgspec.Struct):
    fingerprint: str
    files: int
    bytes: int
    summary: dict[str, Any]


def refuse_unfit(job: ExportJob) -> None:
    if storage.lies_in(job.output, job.dataset):
        raise _unfit(job, "lies in the dataset")
    job.folder.refuse_if_file()


def check_output(job: ExportJob) -> dict[str, Any] | None:
    """The summary, if the folder already is this export. Whatever the flags, we never write among other files."""
    if finished := read_finished(job):
        if finished.fingerprint != job.fingerprint:
            raise _unfit(job, "holds another export")
        if (finished.files, finished.bytes) != count_files(job):
            raise _unfit(job, "holds this export, but files were added, changed or removed since")
        tidy(job)
        return finished.summary
    resuming = _is_claimed(job)
    ours = _kinds_of_file(job) if resuming else set()
    indexes = job.target.indexes(lambda *_: iter(())) if resuming else {}
    for name, _ in _files(job):
        if name not in indexes and (posixpath.dirname(name), posixpath.splitext(name)[1]) not in ours:
            raise _unfit(job, f"holds files that are not this export's, such as {name}")
    return None


def claim_output(job: ExportJob) -> None:
    while not _is_claimed(job):
        with contextlib.suppress(FileExistsError):
            job.folder.write_claim(Claim(job.fingerprint), exclusive=True)


def _unfit(job: ExportJob, cause: str) -> InputError:
    return InputError(f"OUT {job.output} {cause}. Choose a new or empty folder.")


def _is_claimed(job: ExportJob) -> bool:
    """Raises if it is so by another export."""
    if not storage.stat(job.path(job.folder.claim_name)):
        return False
    if (claim := job.folder.find_claim()) is None or claim.plan != job.fingerprint:
        raise _unfit(job, "is claimed by another export, which has not finished")
    return True


def _kinds_of_file(job: ExportJob) -> set[tuple[str, str]]:
    """Each as a folder and an extension."""
    images = {(job.target.image_folder(split), job.image_extension) for split in job.splits}
    return images.union(*(job.target.label_folders(split).items() for split in job.splits))


def _files(job: ExportJob) -> Iterator[tuple[str, int]]:
    """The name and size of each, less our state and the system's litter, without holding them all."""
    start = len(storage.join(job.output, ""))
    for file in storage.explore(storage.Branch(job.output), _FILES_LISTED, wholly=True):
        if isinstance(file, storage.File):
            name = file.path[start:]
            if not name.startswith((f"{STATE}/", f"{EXPORT_STATE}/")) and not storage.is_system_file(name):
                yield name, file.size


def count_files(job: ExportJob, but: Collection[str] = ()) -> tuple[int, int]:
    """How many there are, and their bytes."""
    count = total = 0
    for name, size in _files(job):
        if name not in but:
            count, total = count + 1, total + size
    return count, total


def read_finished(job: ExportJob) -> Finished | None:
    return job.folder.find(FINISHED, Finished)


def lines_path(piece: Piece) -> str:
    """Where a piece leaves its lines for the indexes."""
    return f"{SCRATCH}/{piece.split}-{piece.start}.msgpack"


def tidy(job: ExportJob) -> None:
    job.folder.remove_claim()
    storage.clear(job.path(SCRATCH))
