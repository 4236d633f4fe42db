"""Reads a dataset's ledger, which may be of any length."""

from collections.abc import Collection, Iterator

import msgspec

from transforms_lib import storage
from transforms_lib.dataset.manifest import LEDGER, LedgerLine
from transforms_lib.errors import InputError

_BLOCK = 4 << 20
_DECODER = msgspec.json.Decoder(LedgerLine)


def read_ledger(folder: str, reasons: Collection[str]) -> Iterator[LedgerLine]:
    """The lines with these reasons. The caller may take reasons out as it reads, and reading ends with the last."""
    path, rest = storage.join(folder, LEDGER), b""
    try:
        for block in storage.blocks(path, _BLOCK) if reasons else ():
            lines, _, rest = (rest + block).rpartition(b"\n")
            # Searching the bytes is far quicker than parsing them, and a long ledger is mostly one reason.
            if any(f'"{reason}"'.encode() in lines for reason in reasons):
                yield from (line for line in _DECODER.decode_lines(lines) if line.reason in reasons)
            if not reasons:
                return
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Run `shardwright verify`.") from None
