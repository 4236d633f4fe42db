"""For `--reuse`: tell each sample the shard that it already has."""

import dataclasses
from collections.abc import Iterable, Iterator

import apache_beam as beam

from beam_pipelines.faults import Mailbox
from beam_pipelines.stages import coders
from transforms_lib.converting.job import Job
from transforms_lib.converting.plan import ShardKey
from transforms_lib.converting.reusing import old_members
from transforms_lib.records import Sample


class FindHomes(beam.PTransform):
    """A join by split and id. A value is a packed sample or, as digits, the number of an old shard."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        counts = self._job.old_shard_counts
        homes = (
            samples.pipeline
            | "OldShards" >> beam.Create([(split, number) for split in counts for number in range(counts[split])])
            | "OldMembers" >> beam.ParDo(_ListOldMembers(self._job, Mailbox.of(samples)))
        )
        keyed = samples | "Key" >> beam.Map(_keyed)
        return (keyed, homes) | "Join" >> beam.Flatten() | "Meet" >> beam.GroupByKey() | beam.FlatMapTuple(_at_home)


def _keyed(sample: Sample) -> tuple[str, bytes]:
    return f"{sample.split}/{sample.id}", coders.pack(sample)


@dataclasses.dataclass
class _ListOldMembers(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, key: ShardKey) -> Iterator[tuple[str, bytes]]:
        split, number = key
        with self.mailbox.faults():
            for image_id in old_members(self.job, split, number):
                yield f"{split}/{image_id}", b"%d" % number


def _at_home(_: str, met: Iterable[bytes]) -> Iterator[Sample]:
    values = list(met)
    home = next(map(int, filter(bytes.isdigit, values)), None)
    for packed in values:
        if not packed.isdigit():
            sample = coders.unpack(packed)
            sample.home = home
            yield sample
