"""The main process's side of a loader: the order, the place in it, and the move to the device."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler

from transforms_lib.loaders import order
from transforms_lib.loaders.order import Pass, Schedule
from transforms_lib.loaders.pytorch import frameworks
from transforms_lib.loaders.pytorch.examples import Batch, Examples, Request
from transforms_lib.loaders.pytorch.frameworks import rank_and_world
from transforms_lib.loaders.pytorch.kinds import Kind, Options
from transforms_lib.storage.base import PathLike
from transforms_lib.text.vocabulary import Vocabulary


def _of_schedule(name: str) -> Any:
    return property(lambda self: getattr(self._schedule, name), lambda self, to: setattr(self._schedule, name, to))


class Recipe(NamedTuple):
    """What a loader shares with those that are built again from it, so that they go on from the same place."""

    options: Options
    examples: Examples
    schedule: Schedule

    @classmethod
    def of(cls, kind: type[Kind], path: PathLike, split: str | None, options: Options) -> "Recipe":
        order.require_at_least(0, seed=options.seed, num_workers=options.num_workers)
        order.require_at_least(1, run_length=options.run_length)
        examples = Examples(kind, path, split, options)
        items, digest = examples.kind.items(examples.dataset), examples.dataset.digest
        shuffle = examples.train if options.shuffle is None else options.shuffle
        return cls(
            options, examples, Schedule(items, options.seed, shuffle, options.reshuffle, options.run_length, digest)
        )


class Loader(DataLoader):
    """Each pass is one epoch. The batches are a function of the seed and of the epoch."""

    dataset: Any  # the records
    batch_size: int
    seed, epoch, shuffle = map(_of_schedule, ("seed", "epoch", "shuffle"))

    def __init__(self, recipe: Recipe, batch_size: int, **rebuilt: Any) -> None:
        """For a rank, to predict or to overfit, Lightning builds it again from its attributes and a DataLoader's."""
        self.recipe, self.options = recipe, recipe.options
        options, examples, schedule = recipe.options, recipe.examples, recipe.schedule
        self._indexed = batches = rebuilt.get("batch_sampler")
        batch_size, sampler = (batches.batch_size, batches.sampler) if batches else (batch_size, rebuilt.get("sampler"))
        if isinstance(sampler, SequentialSampler):
            schedule = dataclasses.replace(schedule, shuffle=False)
        is_shared = isinstance(sampler, DistributedSampler)
        if isinstance(sampler, DistributedSampler) and options.rank is None and options.world_size is None:
            options = dataclasses.replace(options, rank=sampler.rank, world_size=sampler.num_replicas)
        self._examples, self._schedule, self.train = examples, schedule, examples.train
        self._share = functools.partial(_share, batch_size, self.train, options)
        self._share()  # to refuse a bad one now
        self._device = torch.device("cpu" if options.device is None else options.device)
        workers = {
            "num_workers": options.num_workers,
            "persistent_workers": options.num_workers > 0,
            "prefetch_factor": options.prefetch_factor,
            "multiprocessing_context": options.multiprocessing_context,
            "pin_memory": self._device.type == "cuda",
            "generator": torch.Generator(),  # or starting an epoch would draw from the model's
        }
        self._requests = _Requests()
        self._batches = DataLoader(examples, batch_size=None, sampler=self._requests, collate_fn=_unchanged, **workers)
        super().__init__(
            frameworks.Records(examples, schedule),  # type: ignore[arg-type]
            batch_sampler=batches or BatchSampler(frameworks.EpochSampler(schedule), batch_size, options.drop_last),
            collate_fn=frameworks.collate,
            **workers,
        )
        sampler = (frameworks.SharedSampler if is_shared else frameworks.RankSampler)(schedule, self._share)
        vars(self).update(sampler=sampler, batch_size=batch_size, drop_last=options.drop_last)  # torch forbids a change

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._share().count(len(self._schedule.items))

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return self._deliver(self._schedule.begin())

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(frameworks.USE_MAP_DATASET)

    def _deliver(self, current: Pass) -> Iterator[Batch]:
        share, items = self._share(), self._schedule.order(current.seed, current.epoch)
        self._requests.planned = (
            Request(items.take(places, axis=0, mode="wrap").tolist(), (current.seed, current.epoch, places.start))
            for places in share.batches(len(items), current.start)
        )
        count = share.count(len(items) - current.start)
        seen: list[list[int]] = []
        if self._examples.handed_out:
            self._examples.handed_out.clear()
        if self._indexed:  # from which Lightning tells a BasePredictionWriter the records of each batch
            self._indexed.seen_batch_indices = seen
        for places, batch in zip(share.batches(len(items), current.start), self._batches, strict=True):
            positions = items.take(places, axis=0, mode="wrap")[:, 0].tolist()
            self._examples.note(positions, batch)
            if self._indexed:
                seen.append(positions)
            self._schedule.count_batch(current, share.step)
            current.is_whole = current.batches == count  # a caller that counts batches never comes back for the end
            yield self._examples.finish(batch, self._device)
        current.is_whole = True
        self._schedule.move_on()

    @property
    def vocabulary(self) -> Vocabulary | None:
        """That of the batches' token ids."""
        return self._examples.vocabulary

    def ids(self) -> list[str]:
        """The image id of each item that this rank gets in this epoch, in order."""
        records, ids = self._schedule.order(self.seed, self.epoch)[:, 0], self.dataset.ids.id
        return [ids[records[place % len(records)]] for batch in self._share().batches(len(records)) for place in batch]

    def set_epoch(self, epoch: int) -> None:
        """Setting the epoch of a state that was just loaded keeps the place in it."""
        self._schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. One rank's state serves all ranks."""
        return self._schedule.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration gives the rest of the state's epoch."""
        self._schedule.resume(state)


class _Requests:
    """It stays in the main process, so workers need to know nothing of epochs."""

    planned: Iterator[Request]

    def __iter__(self) -> Iterator[Request]:
        yield from vars(self).pop("planned")  # a generator that stayed could not be pickled


def _share(batch_size: int, train: bool, options: Options) -> order.Share:
    return order.Share(batch_size, *rank_and_world(options.rank, options.world_size), train, options.drop_last)


def _unchanged(batch: Any) -> Any:
    """By default each small array would become a tensor, and cross over in shared memory of its own."""
    return batch
