"""Samples to shards. Only annotations are shuffled."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsList, AsSingleton, TaggedOutput
from apache_beam.typehints import KV

from beam_pipelines.runtime import progress
from beam_pipelines.stages import coders
from beam_pipelines.stages.captions import CountWords, TokenizeCaptions
from beam_pipelines.stages.deduplicating import SaveHashes
from beam_pipelines.stages.reusing import FindPreviousShards
from beam_pipelines.stages.shaping import Shape
from beam_pipelines.stages.sums import Summing
from transforms_lib.converting import clashes
from transforms_lib.converting.job import Job
from transforms_lib.converting.output import claim_output
from transforms_lib.converting.plan import Plan, ShardKey, make_plan
from transforms_lib.converting.statistics import DatasetStatistics
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog, merge_catalogs


class Planned(NamedTuple):
    shards: beam.PCollection  # of ((split, number), the packed samples sent there, and an empty value)
    plan: beam.PCollection  # of one Plan


class PlanShards(beam.PTransform):
    """Shape, screen and count the samples, number their classes and words, claim the output, and group them by shard.

    `catalog` is that of ReadSamples, or several flattened. Without one, the classes are those that the samples use.
    The job's renames, filters and `holdout` apply here, the last unless ReadSamples has carved it out. Gives a Planned.
    """

    def __init__(self, job: Job, catalog: beam.PCollection | None = None) -> None:
        super().__init__()
        self._job, self._catalog = job, catalog

    def expand(self, samples: beam.PCollection) -> Any:
        job, start = self._job, samples.pipeline | "Start" >> beam.Impulse()
        catalogs = start | "NoCatalog" >> beam.Map(_no_catalog) if self._catalog is None else self._catalog
        samples, catalogs, *hashes = (samples, catalogs) | Shape(job)
        samples |= TokenizeCaptions(job.subwords)
        if job.old:
            samples = samples | FindPreviousShards(job)
        statistics = (
            samples
            | "Statistics" >> beam.CombineGlobally(Summing(DatasetStatistics, (job.settings,))).without_defaults()
        )
        planning = beam.Map(_plan, job, AsList(catalogs), AsList(statistics), AsDict(samples | CountWords()))
        plan = start | "Plan" >> planning
        if hashes:
            plan = (*hashes, plan) | SaveHashes(job.hasher)
        addressed = [plan | "OpenShards" >> beam.FlatMap(_open_shards)]
        if job.old or not job.settings.dry_run:
            sent = samples | "Address" >> beam.FlatMap(_address, AsSingleton(plan)).with_outputs("keys", main="samples")
            sent.samples.element_type = KV[KV[str, int], bytes]
            sent.keys.element_type = KV[str, KV[str, str]]
            addressed.append(sent.samples)
            clashing = sent.keys | "GroupKeys" >> beam.GroupByKey() | "FindClashes" >> beam.FlatMapTuple(_clashing)
            plan = plan | "NoteClashes" >> beam.Map(_with_clashes, AsList(clashing))
        return Planned(addressed | "Join" >> beam.Flatten() | "Group" >> beam.GroupByKey(), plan)


def _no_catalog(_: bytes) -> Catalog:
    return Catalog()


def _plan(
    _: bytes, job: Job, catalogs: list[Catalog], totals: list[DatasetStatistics], words: dict[str, tuple[int, int]]
) -> Plan:
    plan = make_plan(job, merge_catalogs(catalogs), totals[0] if totals else DatasetStatistics(), words)
    if not job.settings.dry_run:
        claim_output(job, plan)
    if plan.folder:
        progress.current().start(sum(split.read for split in plan.identity.splits.values()))
    return plan


def _open_shards(plan: Plan) -> list[tuple[ShardKey, bytes]]:
    """So that a shard whose every record has been removed is still written."""
    return [(key, b"") for key in plan.keys] if plan.has_shards else []


def _address(sample: Sample, plan: Plan) -> Iterator[Any]:
    """The sample to its shards; and its key to the search for clashes, if another split could have that too."""
    if not plan.has_shards:
        return
    packed = coders.pack(plan.numbered(sample))
    for number in plan.layouts[sample.split].destinations(sample):
        yield (sample.split, number), packed
    if plan.contested_prefixes and (key := clashes.contested_key(sample, plan.contested_prefixes)):
        yield TaggedOutput("keys", (key, (sample.split, sample.id)))


def _clashing(_: str, holders: Iterable[clashes.Holder]) -> list[clashes.Holder]:
    return clashes.yielding(holders)


def _with_clashes(plan: Plan, clashing: list[clashes.Holder]) -> Plan:
    return dataclasses.replace(plan, clashing_ids=clashes.by_split(clashing))
