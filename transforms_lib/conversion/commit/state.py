"""What the state folder says of the dataset that was finished in an output."""

import msgspec

from transforms_lib.conversion.fingerprints import Identity
from transforms_lib.storage.output_folder import STATE, OutputFolder

FINISHED = f"{STATE}/finished.json"
STAGING = f"{STATE}/next-"


class Finished(msgspec.Struct):
    """What the dataset in the output was made from."""

    plan: str
    identity: Identity
    stamps: dict[str, str]
    folder: str = ""  # as in its claim. Each replacement has another, so this tells whether one has been committed


def find_finished(output: str) -> Finished | None:
    return OutputFolder(output).find(FINISHED, Finished)


def write_finished(folder: str, finished: Finished) -> None:
    OutputFolder(folder).commit(FINISHED, msgspec.json.encode(finished))
