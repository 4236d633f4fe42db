"""What the names of shards say: their splits, and whether any is missing."""

import collections
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from transforms_lib.sources.splits import is_usual_split, safe_split, split_of

NUMBERED = re.compile(r"[-_](\d+)-of-(\d+)")
_HUB_NAME = re.compile(r"([\w-]+)-\d{5}-of-\d{5}")  # Hugging Face's: the split, then the numbers
_TFDS_NAME = re.compile(r"\w+-(\w+)\.tfrecord-\d+-of-\d+")  # the dataset, then the split
_SHARD_NUMBER = re.compile(r"(?<=[a-z])(?!(?:19|20)\d\d$)\d+$")  # as in train07, and not the year in train2017


def splits_of(names: Sequence[str], root_name: str) -> list[str]:
    """Where some shards name their split, one that names none is not for training: it has a split of its own."""
    named = [_split_of(name) for name in names]
    if any(named):
        return [split or _own_split(name) for name, split in zip(names, named, strict=True)]
    return [root_name.lower() if is_usual_split(root_name) else "train"] * len(names)


def _split_of(name: str) -> str | None:
    file_name = posixpath.basename(name)
    if stated := _TFDS_NAME.match(file_name):
        return safe_split(stated[1])
    if (stated := _HUB_NAME.match(file_name)) and is_usual_split(re.split("[-_]", stated[1])[0]):
        return safe_split(stated[1].lower())
    split = split_of(name)
    return split and _SHARD_NUMBER.sub("", split)


def _own_split(name: str) -> str:
    folder, file_name = posixpath.split(name)
    words = re.sub(r"[-_]?\d.*", "", file_name.partition(".")[0])
    is_plain = words.lower() in ("", "data", "shard", "part")
    return safe_split((posixpath.basename(folder) if is_plain else words) or "unnamed")


def missing_shards(names: Iterable[str]) -> Iterator[str]:
    """Notices for each set of the form NAME-00002-of-00008 that is not whole."""
    sets = collections.defaultdict(set)
    for name in names:
        if found := NUMBERED.search(name):
            sets[name[: found.start()], int(found[2])].add(int(found[1]))
    for (prefix, total), numbers in sets.items():
        if len(numbers) < total:
            yield f"Only {len(numbers):,} of the {total:,} shards {prefix}-* are there. Fetch the rest if you want all."
