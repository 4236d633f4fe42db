"""The main process's side of a loader: the order, the place in it, and the move to the device."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler
from torch.utils.data._utils.pin_memory import pin_memory

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.loaders import order
from transforms_lib.loaders.items import shapes_of
from transforms_lib.loaders.mixture import Mixture, Paths
from transforms_lib.loaders.order import Pass, Schedule
from transforms_lib.loaders.pytorch import frameworks
from transforms_lib.loaders.pytorch.examples import Examples, Request
from transforms_lib.loaders.pytorch.frameworks import rank_and_world
from transforms_lib.loaders.pytorch.kinds import Batch, Kind, Options
from transforms_lib.loaders.sampling import Sampling
from transforms_lib.text.vocabulary import Vocabulary


def _of_schedule(name: str) -> Any:
    return property(lambda self: getattr(self._schedule, name), lambda self, to: setattr(self._schedule, name, to))


class Recipe(NamedTuple):
    """What a loader shares with those that are built again from it, so that they go on from the same place."""

    options: Options
    examples: Examples
    schedule: Schedule

    @classmethod
    def of(cls, kind: type[Kind], path: Paths, split: str | None, options: Options) -> "Recipe":
        order.require_at_least(0, seed=options.seed, num_workers=options.num_workers)
        order.require_at_least(1, run_length=options.run_length)
        if options.epoch_size is not None:
            order.require_at_least(1, epoch_size=options.epoch_size)
        if options.balance not in (None, "class"):
            raise InputError(f'balance={options.balance!r} is not known. Give "class", or leave it out.')
        examples = Examples(kind, path, split, options)
        dataset, shuffle = examples.dataset, examples.train if options.shuffle is None else options.shuffle
        items, shapes = examples.kind.items(dataset), shapes_of(dataset) if examples.kind.by_shape else None
        is_weighted = isinstance(dataset, Mixture) and (examples.train or shuffle)  # a score needs each item once
        is_sampled = is_weighted or options.balance or options.epoch_size
        sampling = Sampling(dataset, items, shapes, bool(options.balance), options.epoch_size) if is_sampled else None
        settings = options.seed, shuffle, options.reshuffle, options.run_length
        return cls(options, examples, Schedule(items, *settings, dataset.digest, sampling, shapes))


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
        self._device = _device(options)
        pins = self._device.type == "cuda" if options.pin_memory is None else options.pin_memory
        # On the CPU the floats are made after a worker's batch has come, so those are what is pinned.
        self._pins_result = pins and self._device.type == "cpu" and not options.collate_fn
        workers: dict[str, Any] = {
            "num_workers": options.num_workers,
            "persistent_workers": options.num_workers > 0,
            "prefetch_factor": options.prefetch_factor,
            "multiprocessing_context": options.multiprocessing_context,
            "generator": torch.Generator(),  # or starting an epoch would draw from the model's
        }
        self._requests = _Requests()
        self._batches = DataLoader(
            examples,
            batch_size=None,
            sampler=self._requests,
            collate_fn=_unchanged,
            pin_memory=pins and not self._pins_result,
            **workers,
        )
        if batches is None:
            batcher = BatchSampler if schedule.shapes is None else frameworks.ShapeBatchSampler
            batches = batcher(frameworks.EpochSampler(schedule, self._share), batch_size, options.drop_last)
        super().__init__(
            frameworks.records_of(examples, schedule),  # type: ignore[arg-type]
            batch_sampler=batches,
            collate_fn=frameworks.collate,
            pin_memory=pins,
            **workers,
        )
        sampler = (frameworks.SharedSampler if is_shared else frameworks.RankSampler)(schedule, self._share)
        vars(self).update(sampler=sampler, batch_size=batch_size, drop_last=options.drop_last)  # torch forbids a change

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._schedule.count(self._share())

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return self._deliver(self._schedule.begin())

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(frameworks.USE_MAP_DATASET)

    def _deliver(self, current: Pass) -> Iterator[Batch]:
        share = self._share()
        batches, planned = itertools.tee(self._schedule.batches(current, share))
        self._requests.planned = (
            Request(step.take(places).tolist(), (current.seed, current.epoch, step.offset + places.start))
            for step, places in planned
        )
        count, pins = self._schedule.count(share, current.start), self._pins_result and torch.cuda.is_available()
        seen: list[list[int]] = []
        if self._examples.handed_out:
            self._examples.handed_out.clear()
        if self._indexed:  # from which Lightning tells a BasePredictionWriter the records of each batch
            self._indexed.seen_batch_indices = seen
        for (step, places), batch in zip(batches, self._batches, strict=True):
            positions = step.take(places)[:, 0].tolist()
            self._examples.note(positions, batch)
            if self._indexed:
                seen.append(positions)
            self._schedule.count_batch(current, step, share)
            current.is_whole = current.batches == count  # a caller that counts batches never comes back for the end
            batch = self._examples.finish(batch, self._device)
            yield pin_memory(batch) if pins else batch
        current.is_whole = True
        self._schedule.move_on()

    @property
    def vocabulary(self) -> Vocabulary | None:
        """That of the batches' token ids."""
        return self._examples.vocabulary

    def ids(self) -> list[str]:
        """The image id of each item that this rank gets in this epoch, in order."""
        ids = self.dataset.ids.id
        return [ids[position] for position in self.sampler]

    def set_epoch(self, epoch: int) -> None:
        """Setting the epoch of a state that was just loaded keeps the place in it."""
        self._schedule.set_epoch(epoch)

    def state_dict(self) -> Json:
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


def _device(options: Options) -> torch.device:
    default = "cuda" if options.decode == "gpu" else "cpu"
    device = torch.device(default if options.device is None else options.device)
    if options.decode == "gpu" and device.type != "cpu" and not (device.type == "cuda" and torch.cuda.is_available()):
        raise InputError(f'decode="gpu" needs a CUDA device, and torch can\'t use {device} as one. Leave it out.')
    return device


def _share(batch_size: int, train: bool, options: Options) -> order.Share:
    return order.Share(batch_size, *rank_and_world(options.rank, options.world_size), train, options.drop_last)


def _unchanged(batch: object) -> object:
    """By default each small array would become a tensor, and cross over in shared memory of its own."""
    return batch
