"""The main process's side of a loader: the order, the place in it, and the move to the device."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader

from transforms_lib.errors import InputError
from transforms_lib.loaders import order
from transforms_lib.loaders.items import ITEMS, Items, trains_by_default
from transforms_lib.loaders.pytorch.batches import BatchMaker, Request
from transforms_lib.loaders.pytorch.images import ImageSteps
from transforms_lib.loaders.pytorch.kinds import Kind
from transforms_lib.shards.dataset import open_dataset
from transforms_lib.storage import PathLike
from transforms_lib.text.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Options:
    train: bool | None = None  # for detection and classification: whether a word of the split's name starts "train"
    shuffle: bool | None = None  # as `train`
    seed: int = 0
    transform: Any = None  # replaces the loader's default, and gets 8-bit RGB whatever the encoding
    normalize: bool = True  # False gives RGB on the 0-1 scale
    labels: str = "stored"  # or "index", or "index+1"
    drop_last: bool = False
    device: torch.device | str | int | None = None
    rank: int | None = None  # these two come from torch.distributed, if it is initialised
    world_size: int | None = None
    num_workers: int = 0
    prefetch_factor: int | None = None  # these two go to torch's DataLoader
    multiprocessing_context: Any = None
    format: str | None = None
    run_length: int = 8  # neighbouring records that a shuffle reads in one request


class Loader:
    """Iterate it for one epoch. The batches are a function of the seed and of `set_epoch`."""

    def __init__(self, kind: type[Kind], path: PathLike, split: str | None, batch_size: int, options: Options) -> None:
        order.require_at_least(0, seed=options.seed, num_workers=options.num_workers)
        order.require_at_least(1, run_length=options.run_length)
        self.dataset = open_dataset(path, split, format=options.format)
        self.dataset.require_shards()
        self.train = trains_by_default(kind.name, self.dataset.split) if options.train is None else options.train
        self.shuffle = self.train if options.shuffle is None else options.shuffle
        self.batch_size, self.seed, self.epoch = batch_size, options.seed, 0
        self._run_length = options.run_length
        self._device = torch.device("cpu" if options.device is None else options.device)
        self._share = order.Share(batch_size, *_rank_and_world(options), self.train, options.drop_last)
        self._items = ITEMS[kind.name](self.dataset)
        self._kind = kind(self.dataset, self.train, options.labels)
        transform = self._kind.default_transform() if options.transform is None else options.transform
        self._images = ImageSteps(self.dataset.manifest, transform, options.normalize, kind.has_target)
        self._position = self._resume_at = 0  # in items, over all ranks
        self._requests = _Requests()
        self._batches = DataLoader(
            BatchMaker(self.dataset, self._kind, self._images),
            batch_size=None,
            sampler=self._requests,
            collate_fn=_unchanged,
            num_workers=options.num_workers,
            persistent_workers=options.num_workers > 0,
            prefetch_factor=options.prefetch_factor,
            multiprocessing_context=options.multiprocessing_context,
            pin_memory=self._device.type == "cuda",
            generator=torch.Generator(),  # or starting an epoch would draw from the model's
        )

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._share.count(len(self._items))

    def __iter__(self) -> Iterator[Any]:
        self._position, self._resume_at = self._resume_at, 0
        self._requests.plan(self._order(), self._share, self._position, self.seed, self.epoch)
        return self._deliver(iter(self._batches))

    def _deliver(self, batches: Iterator[Any]) -> Iterator[Any]:
        for images, labels in batches:
            self._position = min(self._position + self._share.step, len(self._items))
            yield self._images.finish(images, self._device), *self._kind.finish(labels, self._device)

    def _order(self) -> Items:
        if not self.shuffle:
            return self._items
        return order.shuffled(self._items, self.seed, self.epoch, self._run_length)

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self.dataset.vocabulary

    def ids(self) -> list[str]:
        """The image id of each item that this rank gets in this epoch, in order."""
        records, ids = self._order()[:, 0], self.dataset.ids.id
        return [ids[records[place % len(records)]] for batch in self._share.batches(len(records)) for place in batch]

    def set_epoch(self, epoch: int) -> None:
        """Setting the epoch of a state that was just loaded keeps the place in it."""
        order.require_at_least(0, epoch=epoch)
        if epoch != self.epoch:
            self.epoch, self._resume_at = int(epoch), 0
        self._position = self._resume_at

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. One rank's state serves all ranks."""
        return {"seed": self.seed, "epoch": self.epoch, "position": self._position, **self._identity()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration gives the rest of the state's epoch."""
        for name, value in self._identity().items():
            if state.get(name) != value:
                raise InputError(
                    f"The state was saved with {name}={state.get(name)!r} and this loader has {name}={value!r}, "
                    "so the epoch can't be resumed. Build the loader as before, or start anew with set_epoch."
                )
        self.seed, self.epoch = state["seed"], state["epoch"]
        self._position = self._resume_at = state["position"]

    def _identity(self) -> dict[str, Any]:
        return {"items": len(self._items), "shuffle": self.shuffle, "run_length": self._run_length}


class _Requests:
    """The sampler. It stays in the main process, so workers need to know nothing of epochs."""

    def plan(self, items: Items, share: order.Share, start: int, seed: int, epoch: int) -> None:
        self._plan = items, share, start, seed, epoch

    def __iter__(self) -> Iterator[Request]:
        items, share, start, seed, epoch = self._plan
        for places in share.batches(len(items), start):
            yield Request(items.take(places, axis=0, mode="wrap").tolist(), (seed, epoch, places.start))


def _rank_and_world(options: Options) -> tuple[int, int]:
    joined = distributed.is_available() and distributed.is_initialized()
    world_size = options.world_size
    if world_size is None:
        world_size = distributed.get_world_size() if joined else 1
    if options.rank is not None or world_size == 1:
        return options.rank or 0, world_size
    if not joined:
        raise InputError(f"world_size={world_size} needs a rank. Pass rank=, or initialise torch.distributed.")
    return distributed.get_rank(), world_size


def _unchanged(batch: Any) -> Any:
    """By default each small array would become a tensor, and cross over in shared memory of its own."""
    return batch
