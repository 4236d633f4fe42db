"""The parts of a DataLoader that frameworks reach for, and the ranks of torch.distributed.

Lightning tells the `sampler` each epoch, and builds the loader again with a sampler that has this rank's place among
those that read different data. Accelerate builds a loader of its own from `dataset`, `batch_sampler` and `collate_fn`,
and shares the batches out itself. Those three give it our batches.
"""

import dataclasses
import functools
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import distributed
from torch.utils.data import BatchSampler, DistributedSampler, Sampler

from transforms_lib.dataset.reader import Dataset
from transforms_lib.errors import InputError
from transforms_lib.loaders.mixture import Mixture
from transforms_lib.loaders.order import Pass, Schedule, Share, Step
from transforms_lib.loaders.pytorch.examples import Examples, Request
from transforms_lib.loaders.pytorch.kinds import Batch
from transforms_lib.loaders.pytorch.tensors import CPU

_COUNTERS = ("accelerate.data_loader", "fabric.wrappers")

USE_MAP_DATASET = (
    "A loader gives whole batches, and its `dataset` gives stored records. "
    "Where a dataset of examples is wanted, as by Hugging Face's Trainer, use shardwright.MapDataset."
)
T = TypeVar("T")


def rank_and_world(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """As of now: Lightning joins the processes after the loaders are built."""
    joined = distributed.is_available() and distributed.is_initialized()
    if world_size is None:
        world_size = distributed.get_world_size() if joined else 1
    if rank is not None or world_size == 1:
        return rank or 0, world_size
    if not joined:
        raise InputError(f"world_size={world_size} needs a rank. Pass rank=, or initialise torch.distributed.")
    return distributed.get_rank(), world_size


def from_all_ranks(value: T) -> list[T]:
    """Every rank must call it."""
    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


class Draw(int):
    """The position of a record, with all else that makes an example of it."""

    caption: int
    entropy: tuple[int, int, int]


def announce_epoch(schedule: Schedule, epoch: int) -> None:
    """As a pass begins, Accelerate and Fabric give their own count of passes in the same call as a user's epoch."""
    callers = itertools.islice(traceback.walk_stack(sys._getframe()), 5)
    if any(
        frame.f_code.co_name == "__iter__" and frame.f_globals["__name__"].endswith(_COUNTERS) for frame, _ in callers
    ):
        schedule.follow_count(epoch)
    else:
        schedule.announce_epoch(epoch)


class EpochSampler(Sampler[Draw]):
    """The items of all ranks. Each iteration is a pass of the loader."""

    def __init__(self, schedule: Schedule, share: Callable[[], Share]) -> None:
        self._schedule, self._share = schedule, share
        self.set_epoch = functools.partial(announce_epoch, schedule)

    def __len__(self) -> int:
        return sum(self._schedule.sizes)

    def __iter__(self) -> Iterator[Draw]:
        return itertools.chain.from_iterable(self.batches(fills=False))

    def batches(self, fills: bool) -> Iterator[list[Draw]]:
        """Those of each rank in turn. `fills` repeats items of a step's shape until every rank has a full batch."""
        current, share = self._schedule.begin(), self._share()
        for step in self._schedule.steps(current, share):
            end = step.first + share.step
            if fills and share.drop_last and end > len(step.items):
                continue
            end = end if fills and share.world_size > 1 else min(end, len(step.items))
            for first in range(step.first, end, share.batch_size):
                yield _draws(current, step, range(first, min(first + share.batch_size, end)))
        current.is_whole = True
        self._schedule.move_on()

    def count_batches(self) -> int:
        share = self._share()
        if share.world_size > 1 and not share.equal:
            raise InputError(
                "Accelerate would repeat images of each shape, and they would count twice in a score. Leave this "
                "loader out of `prepare`, and pass device=: it gives each rank its own part."
            )
        return self._schedule.count(dataclasses.replace(share, equal=True)) * share.world_size


def _draws(current: Pass, step: Step, places: range) -> list[Draw]:
    draws = []
    for place, (position, caption) in zip(places, step.take(places).tolist(), strict=True):
        draws.append(draw := Draw(position))
        draw.caption, draw.entropy = caption, (current.seed, current.epoch, step.offset + place)
    return draws


class ShapeBatchSampler(BatchSampler):
    """Accelerate deals batches to the ranks in turn, and passes over a step whose last batch is not full."""

    def __iter__(self) -> Iterator[list[int]]:
        len(self)  # which refuses what can't be shared
        return self.sampler.batches(fills=True)  # type: ignore[union-attr]

    def __len__(self) -> int:
        return self.sampler.count_batches() if isinstance(self.sampler, EpochSampler) else super().__len__()


class RankSampler(EpochSampler):
    """The items of this rank."""

    epoch = property(lambda self: self._schedule.epoch)
    rank = property(lambda self: self._share().rank)
    num_replicas = property(lambda self: self._share().world_size)

    def __len__(self) -> int:
        return sum(len(places) for _, places in self._schedule.batches(self._whole_epoch, self._share()))

    def __iter__(self) -> Iterator[Draw]:
        current = self._whole_epoch
        return (draw for batch in self._schedule.batches(current, self._share()) for draw in _draws(current, *batch))

    @property
    def _whole_epoch(self) -> Pass:
        return Pass(self._schedule.seed, self._schedule.epoch, ())


class SharedSampler(RankSampler, DistributedSampler):
    """Of a loader that Lightning has given its rank, which it then leaves alone."""


class Made(NamedTuple):
    batch: Batch


class Records(Dataset):
    """The stored records. A DataLoader that asks for several Draws gets their batch."""

    def __init__(self, examples: Examples, schedule: Schedule) -> None:
        vars(self).update(vars(examples.dataset))
        self.examples, self.set_epoch = (
            examples,
            functools.partial(announce_epoch, schedule),
        )  # for `skip_first_batches`
        self.total_length = sum(schedule.sizes)  # by which `gather_for_metrics` drops what was repeated

    def __getitems__(self, positions: Sequence[Any]) -> Any:
        if not all(isinstance(position, Draw) for position in positions):
            return list(self.read(positions))
        request = Request([[int(draw), draw.caption] for draw in positions], positions[0].entropy)
        return Made(self.examples.finish(self.examples[request], CPU))


class MixedRecords(Records, Mixture):
    """The same for a mixture."""


def records_of(examples: Examples, schedule: Schedule) -> Records:
    return (MixedRecords if isinstance(examples.dataset, Mixture) else Records)(examples, schedule)


def collate(made: Made | Iterable[object]) -> Batch:
    if not isinstance(made, Made):
        raise InputError(USE_MAP_DATASET)
    return made.batch
