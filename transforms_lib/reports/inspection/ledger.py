"""The first lines of each reason, from a ledger of any length."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.shards.manifest import LEDGER, LedgerLine, Manifest

LINES_OF_A_REASON = 200
_BLOCK = 4 << 20
_DECODER = msgspec.json.Decoder(LedgerLine)


def first_lines(dataset: str, manifest: Manifest) -> list[LedgerLine]:
    path = storage.join(dataset, LEDGER)
    wanted = Counter({(item.action, item.reason): min(item.count, LINES_OF_A_REASON) for item in manifest.ledger})
    try:
        return list(_take(path, wanted)) if wanted else []
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Run `shardwright verify`.") from None


def by_written_image(lines: list[LedgerLine]) -> dict[tuple[str, str], list[LedgerLine]]:
    """By split and id."""
    notes: dict[tuple[str, str], list[LedgerLine]] = {}
    for line in lines:
        if line.action != "dropped_image":
            notes.setdefault((line.split, line.id), []).append(line)
    return notes


def _take(path: str, wanted: Counter) -> Iterator[LedgerLine]:
    for block in _whole_lines(path):
        # Searching the bytes is far quicker than parsing them, and a long ledger is mostly one reason.
        if any(f'"{reason}"'.encode() in block for _, reason in +wanted):
            for line in _DECODER.decode_lines(block):
                if wanted[line.action, line.reason]:
                    wanted[line.action, line.reason] -= 1
                    yield line
        if not wanted.total():
            return


def _whole_lines(path: str) -> Iterator[bytes]:
    rest = b""
    for block in storage.blocks(path, _BLOCK):
        lines, _, rest = (rest + block).rpartition(b"\n")
        yield lines
