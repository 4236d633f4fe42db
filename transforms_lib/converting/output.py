"""Who may write to an output, and where. One run at a time holds the claim, and only it may publish."""

import contextlib
import fcntl
import os
import posixpath
from collections.abc import Iterator
from typing import Literal, NoReturn, TypeVar

import msgspec

from transforms_lib import storage
from transforms_lib.converting.fingerprints import Identity
from transforms_lib.converting.job import Job
from transforms_lib.errors import InputError, ShardwrightError, StorageError
from transforms_lib.shards.manifest import MANIFEST, STATE, find_manifest
from transforms_lib.sources.catalog import some_of
from transforms_lib.storage.local import DRAFT_PREFIX

CLAIM = f"{STATE}/claim.json"
FINISHED = f"{STATE}/finished.json"
LOCK = f"{STATE}/lock"
T = TypeVar("T")


class Claim(msgspec.Struct):
    plan: str  # its fingerprint
    folder: str  # below the output: empty, or where a replacement is built while the old dataset stands
    files: list[str]  # every name outside the state folder that this run or an earlier one may have written
    state: Literal["running", "locked", "ended"]  # "locked" runs for as long as its launcher holds the lock


class Finished(msgspec.Struct):
    """What the dataset in the output was made from."""

    plan: str
    identity: Identity
    stamps: dict[str, str]


def refuse_unfit(job: Job) -> None:
    """Whatever the flags, we never write among the source's files or other people's."""
    for path in filter(None, (job.source, job.settings.images, job.settings.reuse)):
        if storage.lies_in(path, job.output):
            raise InputError(f"OUTPUT {job.output} holds the input {path}. Choose a new or empty folder.")
    if storage.stat(job.output):
        raise InputError(f"OUTPUT {job.output} is a file. Choose a new or empty folder.")
    present = [name for name in storage.listing(job.output) if not name.startswith(f"{STATE}/")]
    ours = _our_files(job.output) if present else set()
    if foreign := [name for name in present if name not in ours and not _is_litter(name)]:
        raise InputError(
            f"OUTPUT {job.output} holds files that shardwright did not write: {some_of(foreign)}. "
            "Move them, or choose a new or empty folder."
        )


def is_draft(name: str) -> bool:
    return posixpath.basename(name).startswith(DRAFT_PREFIX)


def _is_litter(name: str) -> bool:
    return is_draft(name) or storage.is_system_file(name)


def _our_files(output: str) -> set[str]:
    claim = _read(output, CLAIM, Claim)
    if claim:
        return set(claim.files)
    with contextlib.suppress(InputError):  # then it is someone else's manifest.json
        if manifest := find_manifest(output):
            return {MANIFEST, *(file.path for file in manifest.all_files)}
    return set()


def claim_output(job: Job, plan: str, identity: Identity, files: list[str]) -> str | None:
    """The folder to write to, or None if the output already is this dataset."""
    refuse_unfit(job)
    earlier = _read(job.output, CLAIM, Claim)
    folder = earlier.folder if earlier and earlier.plan == plan and earlier.state != "ended" else ""
    if storage.stat(storage.join(job.output, MANIFEST)):
        finished = _read(job.output, FINISHED, Finished)
        if finished and not finished.identity.differences(identity) and _is_untouched(job.output, finished):
            return None
        if not finished or finished.plan != plan:
            _require_overwrite(job, finished, identity)
            folder = f"{STATE}/next-{plan}"
    elif earlier and earlier.plan != plan and may_be_running(earlier, job) and not job.settings.overwrite:
        raise _busy(job.output)
    ours = sorted(_our_files(job.output).union(files))
    try:
        claim = Claim(plan, folder, ours, "locked" if job.has_lock else "running")
        storage.write(storage.join(job.output, CLAIM), msgspec.json.encode(claim), exclusive=earlier is None)
    except FileExistsError:
        if read_claim(job.output).plan != plan:
            raise _busy(job.output) from None
    return storage.join(job.output, folder).rstrip("/")


def may_be_running(claim: Claim, job: Job) -> bool:
    return claim.state == "running" or (claim.state == "locked" and not job.has_lock)


def _busy(output: str) -> InputError:
    return InputError(
        f"A run with other input or settings has claimed {output} and not finished. "
        "Wait for it or run it again; if it is dead and unwanted, take over with --overwrite."
    )


def _is_untouched(output: str, finished: Finished) -> bool:
    files = storage.listing(output)
    return all(name in files and files[name].stamp == stamp for name, stamp in finished.stamps.items())


def _require_overwrite(job: Job, finished: Finished | None, identity: Identity) -> None:
    if job.settings.overwrite:
        return
    if finished is None:
        cause = f"its {STATE} folder, which says what it was made from, is gone"
    else:
        differences = finished.identity.differences(identity)
        cause = "; ".join(differences) or "some of its files changed, and so did the codecs or the dataset it reuses"
    raise InputError(
        f"{job.output} holds another dataset: {cause}. "
        "Replace it with --overwrite, or write to a new folder, with --reuse to keep the shards that are the same."
    )


def read_claim(output: str) -> Claim:
    return _read(output, CLAIM, Claim) or _removed(output)


def read_finished(output: str) -> Finished:
    return _read(output, FINISHED, Finished) or _removed(output)


def _removed(output: str) -> NoReturn:
    raise ShardwrightError(f"{output} was removed while this run was using it. Run the command again.")


def check_claim(output: str, plan: str) -> Claim:
    claim = read_claim(output)
    if claim.plan != plan:
        raise ShardwrightError(f"Another run has taken over {output}, so this one stopped.")
    return claim


def end_claim(output: str, claim: Claim) -> None:
    storage.write(storage.join(output, CLAIM), msgspec.json.encode(msgspec.structs.replace(claim, state="ended")))


def _read(output: str, name: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(storage.read(storage.join(output, name)), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


@contextlib.contextmanager
def locked(output: str) -> Iterator[None]:
    """Keep other runs out of a local folder. The system lets go of the lock however this process ends."""
    path = os.path.join(output, LOCK)
    existed = os.path.isdir(output)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    except OSError as error:
        raise StorageError(f"Could not write to {output}: {error}") from error
    with open(descriptor, "wb"):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(descriptor).st_nlink:  # its last holder removed it as we opened it
                raise BlockingIOError
        except BlockingIOError:
            raise InputError(f"Another run is writing to {output}. Wait for it, or choose another OUTPUT.") from None
        try:
            yield
        finally:
            for name in [*filter(is_draft, storage.listing(output)), LOCK]:
                storage.delete(storage.join(output, name))
            storage.prune(os.path.dirname(path) if existed else output)
