"""What the state folder says of an output: the run that has claimed it, and the dataset that was finished there."""

import contextlib
from collections.abc import Iterator
from typing import Literal, TypeVar

import msgspec

from transforms_lib import storage
from transforms_lib.converting.drafts import write_durably
from transforms_lib.converting.fingerprints import Identity
from transforms_lib.errors import ShardwrightError
from transforms_lib.shards.manifest import STATE

CLAIM = f"{STATE}/claim.json"
FINISHED = f"{STATE}/finished.json"
STAGING = f"{STATE}/next-"
T = TypeVar("T")


class Claim(msgspec.Struct):
    plan: str  # its fingerprint
    folder: str  # below the output: empty, or where a replacement is built while the old dataset stands
    files: list[str]  # every name outside the state folder that this run or an earlier one may have written
    state: Literal["running", "locked", "ended"]  # "locked" runs for as long as its launcher holds the lock
    parent: str | None = None  # as `Job.parent`


class Finished(msgspec.Struct):
    """What the dataset in the output was made from."""

    plan: str
    identity: Identity
    stamps: dict[str, str]
    folder: str = ""  # as in its claim. Each replacement has another, so this tells whether one has been committed


def find_claim(output: str) -> Claim | None:
    return _read(output, CLAIM, Claim)


def find_finished(output: str) -> Finished | None:
    return _read(output, FINISHED, Finished)


def read_claim(output: str) -> Claim:
    if claim := find_claim(output):
        return claim
    raise removed(output)


def check_claim(output: str, plan: str) -> Claim:
    claim = read_claim(output)
    if claim.plan != plan:
        raise ShardwrightError(f"Another run has taken over {output}, so this one stopped.")
    return claim


def write_claim(output: str, claim: Claim, exclusive: bool = False) -> None:
    write_durably(output, CLAIM, msgspec.json.encode(claim), exclusive)


def end_claim(output: str, claim: Claim) -> None:
    write_claim(output, msgspec.structs.replace(claim, state="ended"))


def write_finished(folder: str, finished: Finished) -> None:
    write_durably(folder, FINISHED, msgspec.json.encode(finished))


def removed(output: str) -> ShardwrightError:
    return ShardwrightError(f"{output}, or part of it, was removed while this run was using it. Run the command again.")


@contextlib.contextmanager
def noticing_removal(output: str) -> Iterator[None]:
    """Around work on a claimed output, any step of which may be the first to find it gone."""
    try:
        yield
    except FileNotFoundError as error:
        if not storage.scheme(output) and error.filename and not storage.lies_in(error.filename, output):
            raise
        raise removed(output) from error
    except ShardwrightError as error:
        with contextlib.suppress(ShardwrightError):  # the store may be the very fault
            error = error if find_claim(output) else removed(output)
        raise error


def _read(output: str, name: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(storage.read(storage.join(output, name)), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
