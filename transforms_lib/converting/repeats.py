"""Finds images that more than one split holds, in groups small enough for any one worker."""

import collections
from collections.abc import Iterable, Iterator

import msgspec

from transforms_lib import storage
from transforms_lib.converting.receipts import IDS, Receipt
from transforms_lib.shards.manifest import ShardIds


def grouped_digests(receipt: Receipt, folder: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """(group, (split, digests)) for the images of one shard."""
    if IDS not in receipt.files:
        return
    ids = msgspec.json.decode(storage.read(storage.join(folder, receipt.files[IDS].path)), type=ShardIds)
    groups = collections.defaultdict(list)
    for digest in ids.digest:
        groups[digest[:2]].append(digest)
    for group, digests in groups.items():
        yield group, (receipt.split, " ".join(digests))


def count_repeats(group: Iterable[tuple[str, str]]) -> int:
    splits = collections.defaultdict(set)
    for split, digests in group:
        for digest in digests.split():
            splits[digest].add(split)
    return sum(len(holders) > 1 for holders in splits.values())
