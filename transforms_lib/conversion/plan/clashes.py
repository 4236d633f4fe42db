"""Finds the WebDataset keys that two splits would share. Only splits such as `a` and `a_b` can have any."""

import collections
from collections.abc import Iterable

from transforms_lib.dataset.formats.webdataset import record_key
from transforms_lib.records import Sample

Holder = tuple[str, str]  # split, id


def nested_prefixes(splits: Iterable[str]) -> tuple[str, ...]:
    """How the keys start that more than one of these splits could have."""
    prefixes = [f"{name}_" for name in splits]
    return tuple(one for one in prefixes if any(one != other and one.startswith(other) for other in prefixes))


def contested_key(sample: Sample, prefixes: tuple[str, ...]) -> str | None:
    key = record_key(sample.split, sample.id)
    return key if key.startswith(prefixes) and not sample.dropped else None


def yielding(holders: Iterable[Holder]) -> list[Holder]:
    """Of those that want one key, all but the one whose split has the shortest name."""
    return sorted(set(holders))[1:]


def by_split(holders: Iterable[Holder]) -> dict[str, frozenset[str]]:
    ids = collections.defaultdict(set)
    for split, image_id in holders:
        ids[split].add(image_id)
    return {split: frozenset(members) for split, members in ids.items()}
