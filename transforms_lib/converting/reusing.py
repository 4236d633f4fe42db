"""Which records each shard of a reused dataset holds."""

import msgspec

from transforms_lib import storage
from transforms_lib.converting.job import Job
from transforms_lib.converting.receipts import IDS, find_receipt, shard_paths
from transforms_lib.errors import InputError
from transforms_lib.shards.manifest import ShardIds


def old_members(job: Job, split: str, number: int) -> list[str]:
    """From the receipt, which also names the images that proved unusable; else from the dataset's own ids."""
    old = job.reused or ""
    if receipt := find_receipt(old, split, number):
        return receipt.members
    path = storage.join(old, shard_paths((), split, number, 0)[IDS])
    try:
        return msgspec.json.decode(storage.read(path), type=ShardIds).id
    except (FileNotFoundError, msgspec.DecodeError):
        raise InputError(f"{path} is missing or damaged, so {old} can't be reused. Leave out --reuse.") from None
