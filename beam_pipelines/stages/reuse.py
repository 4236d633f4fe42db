"""Tells each sample the id and the shard that it has in an earlier dataset."""

import dataclasses

import apache_beam as beam
from apache_beam.pvalue import AsSingleton
from msgspec.structs import replace

from beam_pipelines.stages.base import Reduce, Stage
from beam_pipelines.stages.batches import KEYED, Batches, Meet, SourceBatches, gather, listed_values, map_samples
from beam_pipelines.stages.parallel import ParallelFlatMap, ParallelMap
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.reuse import kept_ids
from transforms_lib.conversion.reuse.earlier import Earlier
from transforms_lib.conversion.write.adoption import PreviousShards
from transforms_lib.sources.catalog import Catalog


@dataclasses.dataclass(eq=False)
class FindPreviousShards(Stage):
    """From batches of samples to the same: a join by split and id, a group of ids at a time."""

    job: Job

    def expand(self, batches: Batches) -> Batches:
        previous, counts = PreviousShards(self.job), self.job.old_shard_counts
        members = (
            batches.pipeline
            | "OldShards" >> beam.Create([(split, number) for split in counts for number in range(counts[split])])
            | "OldMembers" >> ParallelFlatMap(previous.deal_members).with_output_types(KEYED)
        )
        samples = batches | "Deal" >> ParallelFlatMap(previous.deal_samples).with_output_types(KEYED)
        groups = (samples, members) | "Join" >> beam.Flatten() | "Meet" >> beam.GroupByKey() | beam.Map(listed_values)
        return groups | "Tell" >> ParallelFlatMap(previous.tell)


@dataclasses.dataclass(eq=False)
class KeepIds(Stage):
    """From batches of samples and their catalogs to the same, with the ids that an earlier release gave them."""

    earlier: Earlier
    digest_of: kept_ids.DigestOf

    def expand(self, source: SourceBatches) -> SourceBatches:
        (batches, catalogs), earlier = source, self.earlier
        if earlier.has_former_ids:
            pieces = batches.pipeline | "Pieces" >> beam.Create(earlier.pieces)
            stored = pieces | "Stored" >> ParallelFlatMap(kept_ids.deal_stored, earlier).with_output_types(KEYED)
            samples = batches | "Deal" >> gather(kept_ids.deal_samples, earlier).with_output_types(KEYED)
            met = (samples, stored) | Meet() | beam.Map(listed_values)
            parts = met | "Match" >> ParallelMap(kept_ids.match, earlier, self.digest_of)
        else:
            parts = batches.pipeline | "Earlier" >> beam.Create([earlier]) | "Read" >> beam.Map(kept_ids.read_kept_ids)
        kept = parts | "Unite" >> Reduce(_united)
        catalog = catalogs | "Catalog" >> beam.Map(_with_kept_ids, AsSingleton(kept))
        return batches | "Keep" >> map_samples(kept_ids.with_kept_id, AsSingleton(kept)), catalog


def _united(parts: list[kept_ids.KeptIds]) -> kept_ids.KeptIds:
    return {key: value for part in parts for key, value in part.items()}


def _with_kept_ids(catalog: Catalog, kept: kept_ids.KeptIds) -> Catalog:
    return replace(catalog, kept_ids=kept)
