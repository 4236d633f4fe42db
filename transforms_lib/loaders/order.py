"""The order of an epoch, each rank's share of it, and how far a loader has come."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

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


@dataclasses.dataclass
class Pass:
    seed: int
    epoch: int
    start: int  # in items, over all ranks
    batches: int = 0  # that were handed out
    is_whole: bool = False


@dataclasses.dataclass
class Schedule:
    items: Items
    seed: int
    shuffle: bool
    reshuffle: bool
    run_length: int
    dataset: str  # a digest of its ids and images
    epoch: int = 0
    _position: int = 0
    _resume_at: int = 0
    _counted: int = 0
    _announced: set[int] = dataclasses.field(default_factory=set)  # and not yet begun
    _latest: Pass | None = None  # since the epoch was last set

    def order(self, seed: int, epoch: int) -> Items:
        return shuffled(self.items, seed, epoch, self.run_length) if self.shuffle else self.items

    def begin(self) -> Pass:
        self.move_on()
        self._position, self._resume_at = self._resume_at, 0
        self._announced.discard(self.epoch)
        self._latest = Pass(self.seed, self.epoch, self._position)
        return self._latest

    def count_batch(self, current: Pass, step: int) -> None:
        current.batches += 1
        self._position = min(current.start + current.batches * step, len(self.items))

    def move_on(self) -> None:
        if self.reshuffle and self._latest and self._latest.is_whole:
            self.set_epoch(self.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        require_at_least(0, epoch=epoch)
        if epoch != self.epoch:
            self.epoch, self._resume_at = int(epoch), 0
        self._position, self._latest = self._resume_at, None

    def announce_epoch(self, epoch: int) -> None:
        """As `set_epoch`, and also for a pass that has yet to give a batch: Lightning begins one before it says."""
        self._announced.add(epoch)
        waiting = self._latest
        if not waiting or waiting.batches or waiting.is_whole:
            self.set_epoch(epoch)
        elif epoch != waiting.epoch:
            self.set_epoch(epoch)
            waiting.epoch, waiting.start, self._latest = self.epoch, 0, waiting

    def follow_count(self, passes: int) -> None:
        """For a wrapper that counts its own passes and knows of no resuming. Unless it was set, only a rise tells."""
        if passes in self._announced:
            self._announced.remove(passes)
            self.set_epoch(passes)
        elif passes > self._counted and self._latest and self.reshuffle:
            self.set_epoch(self.epoch + 1)
        self._counted = passes

    def state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "epoch": self.epoch,
            "position": self._position,
            "dataset": self.dataset,
            **self._identity(),
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        for name, value in self._identity().items():
            if state.get(name) != value:
                raise InputError(
                    f"The state was saved with {name}={state.get(name)!r} and this loader has {name}={value!r}, "
                    "so the epoch can't be resumed. Build the loader as before, or start anew with set_epoch."
                )
        if state.get("dataset", self.dataset) != self.dataset:
            raise InputError(
                "The state was saved on another dataset or split, where its position means other images. "
                "Load it there, or start anew with set_epoch."
            )
        self.seed, self.epoch, self._latest = state["seed"], state["epoch"], None
        self._position = self._resume_at = state["position"]

    def _identity(self) -> dict[str, Any]:
        return {"items": len(self.items), "shuffle": self.shuffle, "run_length": self.run_length}
