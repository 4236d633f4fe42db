"""Run a model on the samples of one bucket after another, but for those whose results are cached.

A bucket's batches depend only on its images, so they are the same on any number of workers. As in `predict`, threads
decode the images, and there is one copy of the model.
"""

import collections
import hashlib
import math
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.models.base import BatchModel, Compute, Outcome
from transforms_lib.conversion.models.cache import Bucket, Cache, Saved, bits_for
from transforms_lib.conversion.write.record import Renderer
from transforms_lib.dataset.manifest import Contents
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.decoding import read_contents
from transforms_lib.iterables import batched
from transforms_lib.parallel.parcels import Packer, Parcel
from transforms_lib.parallel.workers import cpu_count
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import PredictionSettings

_KEYED = Packer(tuple[bytes, Sample])  # by the hash of its image's content
_OPENING = ("exif", "size_mismatch", "pixel_range", "background", "max_pixels")  # the settings that bear on that
_WHOLE_BATCHES = 2


class Start(NamedTuple):
    bits: int  # of the buckets
    own: Cache  # in the output
    earlier: list[Cache]


def is_usable(sample: Sample) -> bool:
    return not sample.dropped


def start_of(images: int, name: str, output: str, earlier: str | None, rewrite: bool) -> Start:
    own = Cache.at(output, name)
    others = [Cache.at(earlier, name)] if earlier and earlier != output else []
    return Start(bits_for(images), own, [] if rewrite else [own, *others])


def deal(samples: list[Sample], start: Start) -> list[tuple[int, Parcel]]:
    unhashed = [each.image if each.image and not (each.dropped or each.image.sha256) else None for each in samples]
    buckets = collections.defaultdict(list)
    for sample, content in zip(samples, read_contents(unhashed), strict=True):
        known = sample.image and sample.image.sha256
        digest = bytes.fromhex(known) if known else hashlib.sha256(content or sample.id.encode()).digest()
        buckets[Bucket.of(digest, start.bits).number].append((digest, sample))
    return list(_KEYED.pack_each(buckets).items())


class Runner:
    def __init__(self, model: BatchModel, settings: Settings, placement: PredictionSettings) -> None:
        self._placement = placement
        self._model, self._settings, self._renderer = model, settings, Renderer(settings, Contents())
        self._writer, self._lock = uuid.uuid4().hex, threading.RLock()
        self._is_same = {self._writer: True}  # whether the model of each writer is this one
        self._compute: Compute | None = None
        cores = settings.workers or cpu_count()
        self._batches = _WHOLE_BATCHES if model.holds_whole_images else cores + 1  # at once
        self._threads = math.ceil(cores / self._batches)  # for each

    def run(self, number: int, parcels: Iterable[Parcel], start: Start, advance: Callable[[int], None]) -> list[Sample]:
        bucket, dropped = Bucket(start.bits, number), list[Sample]()
        alike = collections.defaultdict[bytes, list[Sample]](list)
        for digest, sample in sorted(_KEYED.unpack_all(parcels), key=lambda pair: (pair[1].split, pair[1].id)):
            (dropped if sample.dropped else alike[self._key(digest, sample)]).append(sample)
        outcomes: dict[bytes, Outcome] = {}
        for saved in (saved for cache in start.earlier for saved in cache.read(bucket)):
            found = {key: result for key, result in saved.results.items() if key in alike and key not in outcomes}
            if found and self._trusts(saved.writer, [alike[key][0] for key in found], list(found.values())):
                outcomes |= found
        advance(sum(len(alike[key]) for key in outcomes))
        batches = list(batched(sorted(alike.keys() - outcomes.keys()), self._settings.batch_size))
        for keys, own in zip(batches, self._each([[alike[key][0] for key in keys] for keys in batches]), strict=True):
            outcomes.update(zip(keys, own, strict=True))
            advance(sum(len(alike[key]) for key in keys))
        if not self._settings.dry_run:
            results = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, bytes)}
            ids = {key: [sample.id for sample in alike[key]] for key in results}
            start.own.write(bucket, Saved(self._writer, results, ids))
        return [*dropped, *(self._apply(sample, outcomes[key]) for key, own in alike.items() for sample in own)]

    def _key(self, digest: bytes, sample: Sample) -> bytes:
        opening = [getattr(self._settings, name) for name in _OPENING]
        stated = sample.width, sample.height, sample.pixel_range, sample.background
        recipe = msgspec.msgpack.encode((opening, stated, self._model.recipe(sample)))
        return hashlib.sha256(digest + recipe).digest()[:16]

    def _trusts(self, writer: str, samples: list[Sample], results: list[bytes]) -> bool:
        """A model's name says nothing of its weights, so one image of each earlier writer is run again."""
        with self._lock:
            if writer not in self._is_same and (place := self._model.telling(results)) is not None:
                [again] = self._outcomes([samples[place]])
                self._is_same[writer] = isinstance(again, bytes) and self._model.agree(results[place], again)
            return self._is_same.get(writer, True)

    def _each(self, batches: list[list[Sample]]) -> Iterator[list[Outcome]]:
        if batches:
            self._loaded()
        pool = ThreadPoolExecutor(self._batches)
        try:
            yield from pool.map(self._outcomes, batches)
        finally:
            pool.shutdown(cancel_futures=True)

    def _loaded(self) -> Compute:
        with self._lock:
            self._compute = self._compute or self._model.load(self._placement)
            return self._compute

    def _outcomes(self, samples: list[Sample]) -> list[Outcome]:
        contents = read_contents([sample.image for sample in samples])
        images = storage.in_threads(self._prepared, samples, contents, threads=self._threads)
        places = [place for place, image in enumerate(images) if not isinstance(image, UnusableImageError)]
        results = self._loaded()([samples[at] for at in places], [images[at] for at in places]) if places else []
        by_place = dict(zip(places, results, strict=True))
        return [by_place.get(place, image) for place, image in enumerate(images)]

    def _prepared(self, sample: Sample, content: bytes | None) -> Any:
        try:
            return self._model.prepare(self._renderer.open(sample, content, []))
        except UnusableImageError as error:
            return UnusableImageError(error.reason, error.detail)  # whose traceback would hold the file

    def _apply(self, sample: Sample, outcome: Outcome) -> Sample:
        if isinstance(outcome, UnusableImageError):
            return sample.with_drop(outcome.reason, f"{sample.file_name} {outcome.detail}")
        return self._model.apply(sample, outcome)
