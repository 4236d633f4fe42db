"""For `--reuse`: tell each sample the shard that it already has."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_pipelines.stages.parallel import ParallelFlatMap
from transforms_lib.converting.job import Job
from transforms_lib.converting.previous import PreviousShards

_BY_GROUP = beam.typehints.KV[int, Any]


@dataclasses.dataclass(eq=False)
class FindPreviousShards(beam.PTransform):
    """From batches of samples to the same: a join by split and id, a group of ids at a time."""

    job: Job

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        previous, counts = PreviousShards(self.job), self.job.old_shard_counts
        members = (
            batches.pipeline
            | "OldShards" >> beam.Create([(split, number) for split in counts for number in range(counts[split])])
            | "OldMembers" >> ParallelFlatMap(previous.deal_members).with_output_types(_BY_GROUP)
        )
        samples = batches | "Deal" >> ParallelFlatMap(previous.deal_samples).with_output_types(_BY_GROUP)
        groups = (samples, members) | "Join" >> beam.Flatten() | "Meet" >> beam.GroupByKey() | beam.Map(_listed)
        return groups | "Tell" >> ParallelFlatMap(previous.tell).with_output_types(Any)


def _listed(group: Any) -> Any:
    return list(group[1])
