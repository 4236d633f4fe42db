"""A worker's side of a loader: from items to examples, and from examples to a batch."""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from transforms_lib import storage
from transforms_lib.augment import user_functions
from transforms_lib.augment.base import Picture
from transforms_lib.augment.compose import Compose
from transforms_lib.augment.geometric import TILES, mosaic
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.deferred import Deferred
from transforms_lib.loaders.items import trains_by_default
from transforms_lib.loaders.mixture import Paths, open_paths, parts_of
from transforms_lib.loaders.pytorch.cropping import decode_crops
from transforms_lib.loaders.pytorch.images import DeferredSteps, ImageSteps
from transforms_lib.loaders.pytorch.kinds import Batch, Detection, Example, Kind, Options
from transforms_lib.loaders.pytorch.tensors import (
    CPU,
    Images,
    Placed,
    Ring,
    channels_first,
    moved_to,
    on_device,
    stack,
    unequal_sizes,
)
from transforms_lib.settings.conversion import DECODES
from transforms_lib.text.vocabulary import Vocabulary

_REQUESTS_AT_ONCE = 10  # the connections that Google's client keeps


class Request(NamedTuple):
    items: list[list[int]]
    entropy: tuple[int, int, int]  # seed, epoch and the place of the batch in the epoch


class HandedOut(NamedTuple):
    """What a batch of classes or class masks does not say of an image, and the sum by which its labels are known."""

    position: int
    label_sum: float
    geometry: np.ndarray | None


def label_sums(labels: np.ndarray | torch.Tensor) -> list[float]:
    rows = labels.reshape(len(labels), -1)
    return (rows.sum(1, dtype=np.float64) if isinstance(rows, np.ndarray) else rows.long().sum(1)).tolist()


class Examples(torch.utils.data.Dataset):
    def __init__(self, kind: type[Kind], path: Paths, split: str | None, options: Options) -> None:
        if not 0 <= options.mosaic <= 1:
            raise InputError(f"mosaic={options.mosaic!r} is not a share. Give a number from 0 to 1.")
        if options.decode not in DECODES:
            raise InputError(f'decode={options.decode!r} is not known. Give "auto", "cpu" or "gpu".')
        if options.decode == "gpu" and options.collate_fn:
            raise InputError('A collate_fn runs in a worker, where decode="gpu" has no pixels. Leave one of them out.')
        self.dataset = open_paths(path, split, options.format, options.cache, options.cache_size)
        if options.normalize and len({part.manifest.normalization for part in parts_of(self.dataset)}) > 1:
            raise InputError(
                f"The datasets of {self.dataset.path} were converted with different normalisations. "
                "Pass normalize=False, and put the model's Normalize in the transform."
            )
        self.dataset.require_shards()
        self.train = trains_by_default(kind.name, self.dataset.split) if options.train is None else options.train
        self.kind = kind(self.dataset, self.train, options)
        transform = self.kind.default_transform() if options.transform == "default" else options.transform
        transform = Compose([]) if transform is None else transform
        steps = DeferredSteps if options.decode == "gpu" else ImageSteps
        self._images = steps(self.dataset.manifest, transform, options.normalize, kind.has_target)
        self.collate_fn = options.collate_fn
        self._mosaic = options.mosaic if self.train else 0
        self.handed_out: collections.deque[HandedOut] | None = None  # in this pass, while an Evaluator asks
        self._ring = Ring(options.prefetch_factor, options.num_workers)

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self.kind.vocabulary or self.dataset.vocabulary

    def __getitem__(self, request: Request) -> Batch:
        """With its pixels still in 8 bits, for `finish`, unless a `collate_fn` makes it."""
        if self.collate_fn:
            with user_functions.seeded(request.entropy):
                return self.collate_fn(self.finished(request.items))
        labels = []

        def images() -> Iterator[np.ndarray]:
            for pixels, *rest in self.kind.of_one_size(self.make(request.items)):
                labels.append(rest)
                yield pixels

        with user_functions.seeded(request.entropy):
            stacked = self._stacked(images(), len(request.items))
        return stacked, *self.kind.collate(*zip(*labels, strict=True))

    def _stacked(self, images: Iterator[Picture], count: int) -> Images | list[Deferred]:
        may_differ = isinstance(self.kind, Detection)
        if not isinstance(self._images, DeferredSteps):
            return stack(images, count, may_differ, self._ring.empty)
        deferred = list(images)
        if not may_differ and len(sizes := sorted({image.size for image in deferred})) > 1:
            raise unequal_sizes(*sizes[:2])
        return deferred

    def note(self, positions: Sequence[int], batch: Batch) -> None:
        if self.handed_out is not None:
            labels, geometries = batch[1] if isinstance(batch[1], Placed) else (batch[1], [None] * len(positions))
            self.handed_out.extend(map(HandedOut, positions, label_sums(labels), geometries))

    def finish(self, batch: Batch, device: torch.device) -> Batch:
        if self.collate_fn:
            return batch if device == CPU else moved_to(batch, device)
        return self._finish(batch, device)

    def finished(self, items: Sequence[Sequence[int]]) -> list[Example]:
        return [self._finish((channels_first(pixels), *rest), CPU) for pixels, *rest in self.make(items)]

    def _finish(self, batch: Batch, device: torch.device) -> Batch:
        self._ring.keep_mapped(batch[0])
        return self._images.finish(batch[0], device), *(on_device(part, device) for part in batch[1:])

    def make(self, items: Sequence[Sequence[int]]) -> Iterator[Example]:
        """It draws from the global generators."""
        groups = [[position, *self._partners(position)] for position, _ in items]
        records = _read(self.dataset, sorted(set(itertools.chain.from_iterable(groups))))
        waiting = collections.deque([records[position] for position in group] for group in groups)
        records.clear()  # a record holds its decoded pixels for as long as it lives
        examples = (self._example(waiting.popleft(), caption) for _, caption in items)
        return _with_crops_decoded(list(examples)) if self._images.only_crops else examples

    def _partners(self, position: int) -> list[int]:
        if not self._mosaic or random.random() >= self._mosaic:
            return []
        others, count = range(position + 1, position + max(len(self.dataset), 2)), TILES - 1
        chosen = random.sample(others, count) if len(others) >= count else random.choices(others, k=count)
        return [other % len(self.dataset) for other in chosen]

    def _example(self, records: list[Record], caption: int) -> Example:
        record, label = records[0], self.kind.label(records[0], caption)
        if len(records) > 1:
            tiles = [(self._images.in_8_bits(each), self.kind.label(each, caption)) for each in records]
            pixels, label = self._images.transformed(*mosaic(tiles))
        elif self.kind.has_target:
            pixels, label = self._images.prepare(record, label)
        else:
            pixels, _ = self._images.prepare(record, None)
        return pixels, *self.kind.completed(record, label)


def _with_crops_decoded(examples: list[Example]) -> Iterator[Example]:
    decoded = decode_crops([image for image, *_ in examples if isinstance(image, Deferred)])
    return ((next(decoded), *each[1:]) if isinstance(each[0], Deferred) else each for each in examples)


def _read(dataset: Dataset, positions: list[int]) -> dict[int, Record]:
    """On an object store all runs of neighbours are asked for at once, so a batch waits for one round trip."""
    if not any(storage.scheme(part.path) for part in parts_of(dataset)):
        return dict(zip(positions, dataset.read(positions), strict=True))
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    fetched = storage.in_threads(lambda run: list(dataset.read(run.tolist())), runs, threads=_REQUESTS_AT_ONCE)
    return dict(zip(positions, itertools.chain.from_iterable(fetched), strict=True))
