"""Samples to shards. Only annotations are shuffled."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection, TaggedOutput

from beam_pipelines.runtime import progress
from beam_pipelines.stages.base import Stage, temporary_folder
from beam_pipelines.stages.batches import Batches, BatchSamples, Merging
from beam_pipelines.stages.duplicates import SaveHashes
from beam_pipelines.stages.parallel import ParallelMap
from beam_pipelines.stages.reuse import FindPreviousShards
from beam_pipelines.stages.selection import Shape, is_screened_early
from transforms_lib.conversion.commit.claim import claim_output
from transforms_lib.conversion.job import Job, unpacked_in
from transforms_lib.conversion.own_samples import as_sample, set_aside, weight_with_bytes
from transforms_lib.conversion.plan import layout
from transforms_lib.conversion.plan.passes import Addressed, Prepared, address, prepare
from transforms_lib.conversion.plan.plan import Plan, PlannedShard, ShardKey, make_plan
from transforms_lib.conversion.plan.statistics import DatasetStatistics
from transforms_lib.parallel.parcels import SAMPLES, Parcel
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog, merge_catalogs

_Sent = tuple[ShardKey, tuple[int, Parcel]]  # a shard, and a parcel of its samples with their weight


class Planned(NamedTuple):
    shards: PCollection[PlannedShard]
    plan: PCollection[Plan]  # one


class PlanBatches(Stage):
    """PlanShards, for batches of samples."""

    def __init__(self, job: Job, catalog: PCollection[Catalog] | None = None) -> None:
        super().__init__()
        self._job, self._catalog = job, catalog

    def expand(self, batches: Batches) -> Planned:
        job, start = self._job, batches.pipeline | "Start" >> beam.Impulse()
        catalogs = start | "NoCatalog" >> beam.Map(_no_catalog) if self._catalog is None else self._catalog
        batches, catalogs, hashes = (batches, catalogs) | Shape(job)
        if job.old:
            batches |= FindPreviousShards(job)
        prepared = batches | "Prepare" >> ParallelMap(prepare, job, is_screened_early(job))
        parts = prepared | "Split" >> beam.FlatMap(_split).with_outputs("statistics", main="samples")
        statistics = parts.statistics | "Sum" >> beam.CombineGlobally(Merging(DatasetStatistics)).without_defaults()
        plan = start | "Plan" >> beam.Map(_plan, job, AsList(catalogs), AsList(statistics))
        for hasher in (hasher for hasher in (job.hasher, job.reference_hasher) if hasher.purpose in hashes):
            plan = (hashes[hasher.purpose], plan) | f"Save{hasher.purpose}Hashes" >> SaveHashes(hasher)
        parcels = [plan | "OpenShards" >> beam.FlatMap(_open_shards)]
        if job.makes_shards:
            addressed = parts.samples | "Address" >> ParallelMap(address, AsSingleton(plan))
            sent = addressed | "Send" >> beam.FlatMap(_send).with_outputs("keys", main="parcels")
            parcels.append(sent.parcels)
            clashing = sent.keys | "GroupKeys" >> beam.GroupByKey() | "FindClashes" >> beam.FlatMapTuple(_clashing)
            plan = plan | "NoteClashes" >> beam.Map(_with_clashes, AsList(clashing))
        by_shard = parcels | "Join" >> beam.Flatten() | "Group" >> beam.GroupByKey()
        return Planned(by_shard | "Shards" >> beam.MapTuple(_shard), plan)


class PlanShards(PlanBatches):
    """Shape, screen and count the samples, number their classes and words, claim the output, and group them by shard.

    `catalog` is that of ReadSamples, or several flattened. Without one, the classes are those that the samples use.
    The job's renames, filters and `holdout` apply here. Gives a Planned.
    """

    def expand(self, samples: PCollection[Sample]) -> Planned:
        settings = self._job.settings
        scratch = temporary_folder(samples) if settings.dry_run else unpacked_in(self._job.output)
        batches = samples | "Check" >> beam.Map(as_sample, settings) | BatchSamples(weight_with_bytes)
        return super().expand(batches | "SetAside" >> beam.Map(set_aside, scratch))


def _no_catalog(_: bytes) -> Catalog:
    return Catalog()


def _split(prepared: Prepared) -> Iterator[Parcel | TaggedOutput[Literal["statistics"], DatasetStatistics]]:
    yield TaggedOutput("statistics", prepared.statistics)
    if prepared.samples:
        yield prepared.samples


def _plan(_: bytes, job: Job, catalogs: list[Catalog], totals: list[DatasetStatistics]) -> Plan:
    plan = make_plan(job, merge_catalogs(catalogs), totals[0] if totals else DatasetStatistics())
    if not job.settings.dry_run:
        claim_output(job, plan)
    if plan.folder:
        progress.current().start(sum(split.read for split in plan.identity.splits.values()))
    return plan


def _open_shards(plan: Plan) -> list[_Sent]:
    """So that a shard whose every record has been removed is still written."""
    return [(key, (0, SAMPLES.pack([]))) for key in plan.keys] if plan.has_shards else []


def _send(addressed: Addressed) -> Iterator[_Sent | TaggedOutput[Literal["keys"], tuple[str, layout.Holder]]]:
    yield from addressed.parcels
    yield from (TaggedOutput("keys", key) for key in addressed.keys)


def _shard(key: ShardKey, sent: Iterable[tuple[int, Parcel]]) -> PlannedShard:
    weights, parcels = zip(*sent, strict=True)
    return PlannedShard(*key, list(parcels), sum(weights))


def _clashing(_: str, holders: Iterable[layout.Holder]) -> list[layout.Holder]:
    return layout.yielding(holders)


def _with_clashes(plan: Plan, clashing: list[layout.Holder]) -> Plan:
    return dataclasses.replace(plan, clashing_ids=layout.by_split(clashing))
