"""The order of an epoch, and each rank's share of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.loaders.items import Items

_RUNS_MIXED = 4


def shuffled(items: Items, seed: int, epoch: int, run_length: int) -> Items:
    """Shuffle runs of neighbouring records, each of which costs one request, then mix a few runs at a time.

    Records are stored in random order, so a run is a fair sample. Runs start elsewhere in each epoch,
    and hold one caption of each image.
    """
    generator = np.random.default_rng([seed, epoch])
    records, captions = items.T
    runs = (records + generator.integers(run_length)) // run_length * (captions.max(initial=0) + 1) + captions
    by_run = np.argsort(generator.permutation(runs.max(initial=0) + 1)[runs], kind="stable")
    windows = np.arange(len(items)) // (_RUNS_MIXED * run_length)
    return items[by_run[np.lexsort((generator.random(len(items)), windows))]]


@dataclass(frozen=True)
class Share:
    """Each step deals the next `batch_size` items to every rank, and the last step splits what is left."""

    batch_size: int
    rank: int
    world_size: int
    equal: bool  # repeat the first few items, where that gives all ranks the same last batch size
    drop_last: bool

    def __post_init__(self) -> None:
        require_at_least(1, batch_size=self.batch_size, world_size=self.world_size)
        if not 0 <= self.rank < self.world_size:
            raise InputError(
                f"There is no rank {self.rank} in a world of {self.world_size}. "
                "Give rank and world_size together, with ranks counted from 0."
            )

    @property
    def step(self) -> int:
        return self.batch_size * self.world_size

    def count(self, total: int) -> int:
        steps, left = divmod(total, self.step)
        return steps + bool(self._last(left))

    def batches(self, total: int, start: int = 0) -> Iterator[range]:
        """Places in an order of `total` items. One past the end stands for one at the beginning."""
        for first in range(start, total, self.step):
            whole = range(self.rank * self.batch_size, (self.rank + 1) * self.batch_size)
            if own := whole if first + self.step <= total else self._last(total - first):
                yield range(first + own.start, first + own.stop)

    def _last(self, left: int) -> range:
        return range(0) if self.drop_last else portion(left, self.rank, self.world_size, self.equal)


def portion(total: int, rank: int, world_size: int, equal: bool) -> range:
    """One of `world_size` consecutive parts. Equal parts may reach past `total`."""
    size, extra = (-(-total // world_size), 0) if equal else divmod(total, world_size)
    start = rank * size + min(rank, extra)
    return range(start, start + size + (rank < extra))


def require_at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name}={value!r} can't be used. Give a whole number, {least} or more.")
