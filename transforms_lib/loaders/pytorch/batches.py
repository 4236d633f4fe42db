"""A worker's side of a loader: from the places of a batch's items to the batch."""

import itertools
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from transforms_lib import storage
from transforms_lib.loaders.pytorch.images import ImageSteps, stack
from transforms_lib.loaders.pytorch.kinds import Kind
from transforms_lib.shards.dataset import Dataset
from transforms_lib.shards.record import Record

_REQUESTS_AT_ONCE = 10  # the connections that Google's client keeps


class Request(NamedTuple):
    items: list[list[int]]
    entropy: tuple[int, int, int]  # seed, epoch and the place of the batch in the epoch


class BatchMaker(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset, kind: Kind, images: ImageSteps) -> None:
        self._dataset, self._kind, self._images = dataset, kind, images

    def __getitem__(self, request: Request) -> tuple[Any, Any]:
        records = _read(self._dataset, sorted({position for position, _ in request.items}))
        with _seeded(request.entropy):
            pairs = [self._item(records[position], caption) for position, caption in request.items]
        images, labels = zip(*pairs, strict=True)
        return stack(images, may_differ=self._kind.has_target), self._kind.collate(labels)

    def _item(self, record: Record, caption: int) -> tuple[np.ndarray, Any]:
        label = self._kind.label(record, caption)
        if self._kind.has_target:
            return self._images.prepare(record, label)
        return self._images.prepare(record, None)[0], label


def _read(dataset: Dataset, positions: list[int]) -> dict[int, Record]:
    """On an object store all runs of neighbours are asked for at once, so a batch waits for one round trip."""
    if not storage.scheme(dataset.path):
        return dict(zip(positions, dataset.read(positions), strict=True))
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        fetched = pool.map(lambda run: list(dataset.read(run.tolist())), runs)
        return dict(zip(positions, itertools.chain.from_iterable(fetched), strict=True))


@contextmanager
def _seeded(entropy: tuple[int, ...]) -> Iterator[None]:
    """Seed the three generators that transforms draw from, and hand them back as they were."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seeds = np.random.SeedSequence(entropy).generate_state(3).tolist()
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(seeds[2])
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
