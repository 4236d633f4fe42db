"""The parts of a DataLoader that frameworks reach for.

Lightning tells the `sampler` each epoch, and leaves a DistributedSampler alone. Accelerate builds a loader of its own
from `dataset`, `batch_sampler` and `collate_fn`, and shares the batches out itself. Those three give it our batches.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils.data import DistributedSampler, Sampler

from transforms_lib.errors import InputError
from transforms_lib.loaders.order import Share
from transforms_lib.loaders.pytorch.examples import Batch, Examples, Request
from transforms_lib.loaders.pytorch.tensors import CPU
from transforms_lib.loaders.schedule import Schedule
from transforms_lib.shards.dataset import Dataset

USE_MAP_DATASET = (
    "A loader gives whole batches, and its `dataset` gives stored records. "
    "Where a dataset of examples is wanted, as by Hugging Face's Trainer, use shardwright.MapDataset."
)


class Draw(int):
    """The position of a record, with all else that makes an example of it."""

    caption: int
    entropy: tuple[int, int, int]


class EpochSampler(Sampler[Draw]):
    """The items of all ranks."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def set_epoch(self, epoch: int) -> None:
        self._schedule.announce_epoch(epoch)

    def __len__(self) -> int:
        return len(self._places())

    def __iter__(self) -> Iterator[Draw]:
        seed, epoch = self._schedule.seed, self._schedule.epoch
        items = self._schedule.order(seed, epoch)
        for place in self._places():
            position, caption = items[place % len(items)].tolist()
            draw = Draw(position)
            draw.caption, draw.entropy = caption, (seed, epoch, place)
            yield draw

    def _places(self) -> Sequence[int]:
        return range(len(self._schedule.items))


class RankSampler(EpochSampler, DistributedSampler):
    """The items of this rank."""

    def __init__(self, schedule: Schedule, share: Callable[[], Share]) -> None:
        super().__init__(schedule)
        self._share = share

    epoch = property(lambda self: self._schedule.epoch)
    rank = property(lambda self: self._share().rank)
    num_replicas = property(lambda self: self._share().world_size)

    def _places(self) -> Sequence[int]:
        return [place for batch in self._share().batches(len(self._schedule.items)) for place in batch]


class Made(NamedTuple):
    batch: Batch


class Records(Dataset):
    """The stored records. A DataLoader that asks for several Draws gets their batch."""

    def __init__(self, examples: Examples, schedule: Schedule) -> None:
        vars(self).update(vars(examples.dataset))
        self.examples, self.set_epoch = examples, schedule.announce_epoch  # for `skip_first_batches`
        self.total_length = len(schedule.items)  # by which `gather_for_metrics` drops what was repeated

    def __getitems__(self, positions: Sequence[Any]) -> Any:
        if not all(isinstance(position, Draw) for position in positions):
            return list(self.read(positions))
        request = Request([[int(draw), draw.caption] for draw in positions], positions[0].entropy)
        return Made(self.examples.finish(self.examples[request], CPU))


def collate(made: Made | Iterable[Any]) -> Batch:
    if not isinstance(made, Made):
        raise InputError(USE_MAP_DATASET)
    return made.batch
