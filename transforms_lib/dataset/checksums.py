"""The CRC-32C of each block of a shard, so that any range of it can be checked as it is read, whatever its format.

They lie in the state folder under the shard's SHA-256, so they can't be taken for another shard's.
"""

import google_crc32c

from transforms_lib import storage
from transforms_lib.storage.output_folder import STATE

CHECKSUMS = f"{STATE}/checksums"
BLOCK = 16 << 10
SUM_BYTES = 4


class BlockSums:
    """Takes a shard's bytes in pieces of any length."""

    def __init__(self) -> None:
        self._sums, self._rest = bytearray(), b""

    def update(self, data: bytes) -> None:
        lacking = BLOCK - len(self._rest)
        self._rest += data[:lacking]
        for start in range(lacking, len(data) + 1, BLOCK):
            self._sums += _sum(self._rest)
            self._rest = data[start : start + BLOCK]

    def to_bytes(self) -> bytes:
        """The file, which ends with its own checksum."""
        sums = bytes(self._sums) + block_sums(self._rest)
        return sums + _sum(sums)


def block_sums(data: bytes) -> bytes:
    return b"".join([_sum(data[start : start + BLOCK]) for start in range(0, len(data), BLOCK)])


def checksums_path(sha256: str) -> str:
    return f"{CHECKSUMS}/{sha256}"


def find_sums(dataset: str, sha256: str) -> bytes | None:
    """None where the shard has none, or they are damaged themselves."""
    try:
        content = storage.read(storage.join(dataset, checksums_path(sha256)))
    except FileNotFoundError:
        return None
    sums = content[:-SUM_BYTES]
    return sums if sums and _sum(sums) == content[-SUM_BYTES:] else None


def image_digest(image: bytes) -> str:
    """64 bits, which is enough to notice repeats, at a fraction of SHA-256's cost."""
    return f"{google_crc32c.value(image):08x}{google_crc32c.value(image[: len(image) // 2]):08x}"


def _sum(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(SUM_BYTES)
