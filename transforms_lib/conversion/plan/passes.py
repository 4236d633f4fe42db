"""The two passes over the samples that planning makes, a batch at a time: before the plan, and with it."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan import layout
from transforms_lib.conversion.plan.plan import Plan, ShardKey
from transforms_lib.conversion.plan.statistics import DatasetStatistics
from transforms_lib.parallel.parcels import SAMPLES, Batch, Parcel, samples_in
from transforms_lib.records import Sample
from transforms_lib.text.tokenizer import tokenize_all

_RECORD_IN_BYTES = 20_000  # of an image file that takes as long to render as any record does


class Prepared(NamedTuple):
    samples: Parcel | None  # None where only the statistics are needed
    statistics: DatasetStatistics


class Addressed(NamedTuple):
    parcels: list[tuple[ShardKey, tuple[int, Parcel]]]  # each with its weight
    keys: list[tuple[str, layout.Holder]]  # WebDataset's, where another split could have one too


def prepare(batch: Batch, job: Job, is_screened: bool) -> Prepared:
    """Screen, tokenise and count."""
    screened = samples_in(batch) if is_screened else map(job.screen, samples_in(batch))
    tokenized, statistics = list(_tokenized(screened, job)), DatasetStatistics()
    for sample in tokenized:
        statistics.add(sample, job.settings)
    return Prepared(SAMPLES.pack(tokenized) if job.makes_shards else None, statistics)


def _tokenized(samples: Iterable[Sample], job: Job) -> Iterator[Sample]:
    """With their `words`; or their `tokens`, where a tokenizer has the numbers already."""
    tokenize = functools.partial(tokenize_all, split=job.subwords.encode) if job.subwords else tokenize_all
    for sample in samples:
        if sample.captions and not sample.dropped:
            sample = replace(sample, **{"tokens" if job.subwords else "words": tokenize(sample.captions)})
        yield sample


def address(parcel: Parcel, plan: Plan) -> Addressed:
    """Number the samples' classes and words, and send them to their shards."""
    shards, keys = collections.defaultdict[ShardKey, list[Sample]](list), []
    for sample in SAMPLES.unpack(parcel) if plan.has_shards else ():
        numbered = plan.numbered(sample)
        for number in plan.layouts[sample.split].destinations(sample):
            shards[sample.split, number].append(numbered)
        if plan.contested_prefixes and (key := layout.contested_key(sample, plan.contested_prefixes)):
            keys.append((key, (sample.split, sample.id)))
    return Addressed([(key, (_weight(shards[key]), own)) for key, own in SAMPLES.pack_each(shards).items()], keys)


def _weight(samples: list[Sample]) -> int:
    return sum(_RECORD_IN_BYTES + sample.image.size for sample in samples if sample.image and not sample.dropped)
