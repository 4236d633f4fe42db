"""Which items an epoch holds, where datasets have weights, classes are balanced or the epoch has a size of its own.

Items that are equally likely form a pool. Each epoch takes a pool's next items, so none comes again before all of
its pool have come.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from transforms_lib.dataset.reader import Dataset
from transforms_lib.errors import InputError
from transforms_lib.loaders.items import NO_CLASS, Items, classes_of, unrolled
from transforms_lib.loaders.mixture import Mixture, parts_of

_RUNS_KEPT_TOGETHER = 16  # by the order that lasts, so that few of an epoch's runs cost two requests


class Sampling:
    def __init__(
        self, dataset: Dataset, items: Items, shapes: np.ndarray | None, balance: bool, epoch_size: int | None
    ) -> None:
        """`shapes` has the number of each record's, where batches go by shape."""
        starts, of_sources = (dataset.starts, dataset.weights) if isinstance(dataset, Mixture) else ([0], [1.0])
        totals = np.bincount(np.searchsorted(starts, items[:, 0], "right") - 1, minlength=len(of_sources))
        for part, weight, total in zip(parts_of(dataset), of_sources, totals, strict=True):
            if weight and not total:
                raise InputError(f"Split {part.split!r} of {part.path} has nothing to draw. Give another.")
        epoch_size = epoch_size or int(totals[np.flatnonzero(of_sources)].sum())
        self.identity = f"{epoch_size} by weights {np.round(np.divide(of_sources, sum(of_sources)), 9).tolist()}"
        self.identity += ", balanced" * balance
        items, classes = _by_class(items, classes_of(dataset)) if balance else (items, np.full(len(items), NO_CLASS))
        sources = np.searchsorted(starts, items[:, 0], "right") - 1
        weights = _weights(sources, classes, of_sources, totals)
        shapes = np.zeros(len(items), int) if shapes is None else shapes[items[:, 0]]
        order = np.lexsort((*items.T, classes, sources, shapes))  # so that a run holds one caption of each image
        order = order[weights[order] > 0]
        keys = np.column_stack([shapes, sources, classes])[order]
        self._items = items[order]
        self._starts = np.flatnonzero(np.diff(keys, axis=0, prepend=-2).any(axis=1))
        self._lengths = np.diff(self._starts, append=len(order))
        self._weights, self._shapes = np.add.reduceat(weights[order], self._starts), keys[self._starts, 0]
        self.sizes = _fixed_sizes(epoch_size, np.bincount(self._shapes, self._weights))

    def in_order(self) -> Items:
        """The first items of each pool, evenly interleaved."""
        counts = self._taken(1)
        pools, turns = unrolled(counts)
        rows = self._starts[pools] + turns % self._lengths[pools]
        return self._items[rows[np.argsort((turns + 0.5) / counts[pools], kind="stable")]]

    def draw(self, seed: int, epoch: int, run_length: int) -> Items:
        """The next items of each pool, shuffled in runs of neighbours and evenly interleaved."""
        before = self._taken(epoch)
        counts = self._taken(epoch + 1) - before
        pools, turns = unrolled(counts)
        rows = self._starts[pools] + (before[pools] + turns) % self._lengths[pools]
        # One order of each pool serves all epochs, which is what lets an epoch go on where the last one stopped.
        lasting = _runs_shuffled(self._lengths, _RUNS_KEPT_TOGETHER * run_length, np.random.default_rng(seed))
        generator = np.random.default_rng([seed, epoch, 1])
        rows = lasting[rows][_runs_shuffled(counts, run_length, generator)]
        return self._items[rows[np.argsort((turns + generator.random(len(rows))) / counts[pools])]]

    def _taken(self, epochs: int) -> np.ndarray:
        """From each pool, by so many epochs together."""
        taken = np.zeros(len(self._weights), np.int64)
        for shape in np.flatnonzero(self.sizes):
            own = self._shapes == shape
            taken[own] = apportion(epochs * int(self.sizes[shape]), self._weights[own])
        return taken


def _by_class(items: Items, pairs: np.ndarray) -> tuple[Items, np.ndarray]:
    """Each item once for each class of its record, and those classes. `pairs` are of record and class, in order."""
    first, last = np.searchsorted(pairs[:, 0], [items[:, 0], items[:, 0] + 1])
    numbers, turns = unrolled(last - first)
    return items[numbers], pairs[first[numbers] + turns, 1]


def _weights(sources: np.ndarray, classes: np.ndarray, of_sources: Sequence[float], totals: np.ndarray) -> np.ndarray:
    """Within a source, items with no class keep their share, and the classes get equal parts of the rest.

    `totals` are the numbers of the sources' items.
    """
    weights = np.zeros(len(sources))
    for source, (weight, total) in enumerate(zip(of_sources, totals, strict=True)):
        own = np.flatnonzero(sources == source)
        distinct, places, counts = np.unique(classes[own], return_inverse=True, return_counts=True)
        is_class = distinct != NO_CLASS
        for_each_class = (total - counts[~is_class].sum()) / max(is_class.sum(), 1)
        weights[own] = np.where(is_class, for_each_class / counts, 1)[places] * weight / max(total, 1)
    return weights


def apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole parts of `total` by Sainte-Laguë's method, under which no part shrinks as the total grows."""
    parts = np.floor(max(total - len(weights), 0) * weights / weights.sum()).astype(np.int64)
    waiting = [((parts[number] + 0.5) / weights[number], number) for number in np.flatnonzero(weights)]
    heapq.heapify(waiting)
    for _ in range(total - parts.sum()):
        number = waiting[0][1]
        parts[number] += 1
        heapq.heapreplace(waiting, ((parts[number] + 0.5) / weights[number], number))
    return parts


def _fixed_sizes(epoch_size: int, weights: np.ndarray) -> np.ndarray:
    """The items of each shape, which are as many in every epoch so that it has as many batches. None is left out."""
    if epoch_size < (shapes := np.count_nonzero(weights)):
        raise InputError(f"epoch_size={epoch_size} can't hold an image of each of {shapes} shapes. Raise it.")
    sizes = np.maximum(apportion(epoch_size, weights), weights > 0)
    while sizes.sum() > epoch_size:
        sizes[sizes.argmax()] -= 1
    return sizes


def _runs_shuffled(lengths: np.ndarray, run_length: int, generator: np.random.Generator) -> np.ndarray:
    """A permutation within each of consecutive stretches of these lengths, which keeps neighbours together."""
    runs = (np.arange(lengths.sum()) + generator.integers(run_length)) // run_length
    stretches = np.repeat(np.arange(len(lengths)), lengths)
    return np.lexsort((generator.permutation(runs.max() + 1)[runs], stretches))
