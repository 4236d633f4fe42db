"""Finds images that more than one split holds, in groups small enough for any one worker."""

import collections
from collections.abc import Iterable, Iterator

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.reuse.receipts import IDS, Receipt
from transforms_lib.dataset.manifest import ShardIds
from transforms_lib.storage.output_folder import OutputFolder


def grouped_digests(receipt: Receipt, folder: str, output: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """(group, (split, digests)) for the images of one shard."""
    if IDS not in receipt.files:
        return
    name = receipt.files[IDS].path
    with OutputFolder(output).noticing_removal():
        try:
            content = storage.read(storage.join(folder, name))
        except FileNotFoundError:  # a runner repeats this step after the commit has moved the file
            content = storage.read(storage.join(output, name))
    ids = msgspec.json.decode(content, type=ShardIds)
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
