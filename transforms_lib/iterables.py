"""Group items by a key, and batch them by number or by weight."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def grouped(pairs: Iterable[tuple[K, T]]) -> collections.defaultdict[K, list[T]]:
    """The items of each key, in the order in which they came. Any other key has none."""
    groups = collections.defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def by_weight(items: Iterable[T], weigh: Callable[[T], float]) -> Iterator[list[T]]:
    """In batches that each end with the item that brings their weight to 1."""
    held, weight = [], 0.0
    for item in items:
        held.append(item)
        if (weight := weight + weigh(item)) >= 1:
            yield held
            held, weight = [], 0
    if held:
        yield held
