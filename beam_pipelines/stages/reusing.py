"""For `--reuse`: tell each sample the shard that it already has."""

import collections
from collections.abc import Iterable, Iterator

import apache_beam as beam
import msgspec

from beam_pipelines.stages import coders
from transforms_lib.converting.job import Job
from transforms_lib.converting.layout import bucket_of
from transforms_lib.converting.plan import ShardKey
from transforms_lib.converting.reusing import old_members
from transforms_lib.records import Sample

_GROUPS = 256  # a runner pays for each key, so one for each image is slow
_SAMPLE = -1
Keyed = tuple[str, tuple[int, bytes]]  # a group, and an old shard's number and ids, or _SAMPLE and a packed sample


class FindPreviousShards(beam.PTransform):
    """A join by split and id, a group of ids at a time."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        counts = self._job.old_shard_counts
        previous = (
            samples.pipeline
            | "OldShards" >> beam.Create([(split, number) for split in counts for number in range(counts[split])])
            | "OldMembers" >> beam.FlatMap(_old_members, self._job)
        )
        keyed = samples | "Key" >> beam.Map(_keyed)
        return (
            (keyed, previous)
            | "Join" >> beam.Flatten()
            | "Meet" >> beam.GroupByKey()
            | beam.FlatMapTuple(_with_previous_shards)
        )


def _group(split: str, image_id: str) -> str:
    return f"{split}/{bucket_of(image_id, 0) % _GROUPS}"


def _keyed(sample: Sample) -> Keyed:
    return _group(sample.split, sample.id), (_SAMPLE, coders.pack(sample))


def _old_members(key: ShardKey, job: Job) -> Iterator[Keyed]:
    split, number = key
    groups = collections.defaultdict(list)
    for image_id in old_members(job, split, number):
        groups[_group(split, image_id)].append(image_id)
    for group, ids in groups.items():
        yield group, (number, msgspec.msgpack.encode(ids))


def _with_previous_shards(_: str, met: Iterable[tuple[int, bytes]]) -> Iterator[Sample]:
    values = list(met)
    previous = {member: number for number, ids in values if number != _SAMPLE for member in msgspec.msgpack.decode(ids)}
    for number, packed in values:
        if number == _SAMPLE:
            sample = coders.unpack(packed)
            sample.previous_shard = previous.get(sample.id)
            yield sample
