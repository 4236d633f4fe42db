"""The order of an epoch, each rank's share of it, and how far a loader has come."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.loaders.items import Items, unrolled
from transforms_lib.loaders.sampling import Sampling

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

    def batch(self, total: int, first: int) -> range:
        """Places in an order of `total` items, at the step that begins at `first`. One past the end wraps round."""
        whole = range(self.rank * self.batch_size, (self.rank + 1) * self.batch_size)
        own = whole if first + self.step <= total else self._last(total - first)
        return range(first + own.start, first + own.stop)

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


Positions = tuple[int, ...]  # how many items of each shape all ranks have had


class Step(NamedTuple):
    """The next items of one shape, for all ranks together."""

    shape: int
    items: Items  # all that the epoch has of that shape
    first: int  # among those
    offset: int  # the items of the shapes before it

    def take(self, places: range) -> Items:
        return self.items.take(places, axis=0, mode="wrap")


def steps_of(items: Items, shapes: np.ndarray | None, start: Positions, share: Share) -> Iterator[Step]:
    """`shapes` has that of each record. Each shape's items keep their order, and a step waits for one of its own.

    So the steps that remain depend only on how many items each shape has had, whatever the ranks were before.
    """
    if shapes is None:
        yield from (Step(0, items, first, 0) for first in range(start[0], len(items), share.step))
        return
    own = shapes[items[:, 0]]
    sizes, places = np.bincount(own, minlength=len(start)), np.argsort(own, kind="stable")
    offsets = np.cumsum(sizes) - sizes
    of_shapes = np.split(items[places], offsets[1:])
    numbers, turns = unrolled(-((np.array(start, int) - sizes) // share.step))
    firsts = np.array(start, int)[numbers] + turns * share.step
    lengths, at = np.minimum(sizes[numbers] - firsts, share.step), offsets[numbers] + firsts
    # Any one of them: to wait for the first would put all rare shapes at the start, and for the last, at the end.
    due = places[at + places[at] % lengths]
    # Steps that leave ranks idle go last, the fullest first, so that those still at work keep to the same shape.
    idle = np.zeros_like(lengths) if share.equal else np.maximum(share.world_size - lengths, 0)
    for step in np.lexsort((due, idle)):
        shape = int(numbers[step])
        yield Step(shape, of_shapes[shape], int(firsts[step]), int(offsets[shape]))


@dataclasses.dataclass
class Pass:
    seed: int
    epoch: int
    start: Positions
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
    sampling: Sampling | None = None  # where an epoch is not each item once
    shapes: np.ndarray | None = None  # of each record, where batches go by shape
    epoch: int = 0
    _position: Positions = ()  # empty at the start of an epoch
    _resume_at: Positions = ()
    _counted: int = 0
    _announced: set[int] = dataclasses.field(default_factory=set)  # and not yet begun
    _latest: Pass | None = None  # since the epoch was last set

    @functools.cached_property
    def sizes(self) -> list[int]:
        """The items of each shape in an epoch."""
        if self.sampling:
            return self.sampling.sizes.tolist()
        return [len(self.items)] if self.shapes is None else np.bincount(self.shapes[self.items[:, 0]]).tolist()

    def order(self, seed: int, epoch: int) -> Items:
        if self.sampling:
            return self.sampling.draw(seed, epoch, self.run_length) if self.shuffle else self.sampling.in_order()
        return shuffled(self.items, seed, epoch, self.run_length) if self.shuffle else self.items

    def steps(self, current: Pass, share: Share) -> Iterator[Step]:
        return steps_of(self.order(current.seed, current.epoch), self.shapes, self._filled(current.start), share)

    def batches(self, current: Pass, share: Share) -> Iterator[tuple[Step, range]]:
        """This rank's, as places among the items of each step."""
        steps = self.steps(current, share)
        return ((step, places) for step in steps if (places := share.batch(len(step.items), step.first)))

    def count(self, share: Share, start: Positions = ()) -> int:
        return sum(share.count(size - done) for size, done in zip(self.sizes, self._filled(start), strict=True))

    def _filled(self, positions: Positions) -> Positions:
        return positions or (0,) * len(self.sizes)

    def begin(self) -> Pass:
        self.move_on()
        self._position, self._resume_at = self._resume_at, ()
        self._announced.discard(self.epoch)
        self._latest = Pass(self.seed, self.epoch, self._position)
        return self._latest

    def count_batch(self, current: Pass, step: Step, share: Share) -> None:
        current.batches += 1
        positions = list(self._filled(self._position))
        positions[step.shape] = min(step.first + share.step, len(step.items))
        self._position = tuple(positions)

    def move_on(self) -> None:
        if self.reshuffle and self._latest and self._latest.is_whole:
            self.set_epoch(self.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        require_at_least(0, epoch=epoch)
        if epoch != self.epoch:
            self.epoch, self._resume_at = int(epoch), ()
        self._position, self._latest = self._resume_at, None

    def announce_epoch(self, epoch: int) -> None:
        """As `set_epoch`, and also for a pass that has yet to give a batch: Lightning begins one before it says."""
        self._announced.add(epoch)
        waiting = self._latest
        if not waiting or waiting.batches or waiting.is_whole:
            self.set_epoch(epoch)
        elif epoch != waiting.epoch:
            self.set_epoch(epoch)
            waiting.epoch, waiting.start, self._latest = self.epoch, (), waiting

    def follow_count(self, passes: int) -> None:
        """For a wrapper that counts its own passes and knows of no resuming. Unless it was set, only a rise tells."""
        if passes in self._announced:
            self._announced.remove(passes)
            self.set_epoch(passes)
        elif passes > self._counted and self._latest and self.reshuffle:
            self.set_epoch(self.epoch + 1)
        self._counted = passes

    def state(self) -> Json:
        return {
            "seed": self.seed,
            "epoch": self.epoch,
            "position": sum(self._position),
            **({} if self.shapes is None else {"by_shape": list(self._filled(self._position))}),
            "dataset": self.dataset,
            **{name: value for name, value in self._identity().items() if value is not None},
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
        self._position = self._resume_at = tuple(state.get("by_shape", [state["position"]]))

    def _identity(self) -> Json:
        return {
            "items": len(self.items),
            "shuffle": self.shuffle,
            "run_length": self.run_length,
            "sampling": self.sampling and self.sampling.identity,
            "batch_by": None if self.shapes is None else "shape",
        }
