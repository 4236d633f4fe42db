"""Planned shards to files, and their receipts to the manifest. All the work on pixels happens here."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, PCollection
from apache_beam.transforms.window import GlobalWindows

from beam_pipelines.runtime import progress
from beam_pipelines.stages.base import Stage, Together, labelled
from beam_pipelines.stages.planning import Planned, PlanShards
from beam_pipelines.stages.reading import SourceSamples
from transforms_lib import storage
from transforms_lib.conversion import own_samples
from transforms_lib.conversion.commit.claim import refuse_unfit
from transforms_lib.conversion.commit.manifest import commit, count_repeats, grouped_digests
from transforms_lib.conversion.commit.summary import Summary, summarise_plan
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan, PlannedShard
from transforms_lib.conversion.reuse.receipts import ShardDone
from transforms_lib.conversion.write.adoption import find_done
from transforms_lib.conversion.write.local import write_shards
from transforms_lib.conversion.write.shard_writer import ShardWriter
from transforms_lib.dataset.record import Record
from transforms_lib.parallel import workers
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import FORMATS
from transforms_lib.sources.catalog import Catalog

METRICS = "shardwright"


class Written(NamedTuple):
    shards: PCollection[ShardDone]
    plan: PCollection[Plan]


class WriteShards(Stage):
    """Planned to Written: write each shard in every format, or adopt it where a receipt shows that it is done."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, planned: Planned) -> Written:
        shards, plan = planned
        if self._job.settings.dry_run:
            return Written(shards | "Foresee" >> beam.FlatMap(_foresee, self._job, AsSingleton(plan)), plan)
        return Written(shards | Together() | "Write" >> beam.FlatMap(_write, self._job, AsSingleton(plan)), plan)


def _foresee(shard: PlannedShard, job: Job, plan: Plan) -> Iterator[ShardDone]:
    """The shard, if a real run would adopt it."""
    if found := find_done(job, plan, shard):
        yield ShardDone(plan.fingerprint, found[1].brief(), reused=True)


def _write(shards: list[PlannedShard], job: Job, plan: Plan) -> Iterator[ShardDone]:
    if not plan.folder:
        return
    writer, pool = ShardWriter(job, plan, plan.folder, progress.current().advance), workers.current()
    for done in write_shards(writer, shards, pool) if pool.count > 1 else map(writer.finish, shards):
        _count(done)
        yield done


def _count(done: ShardDone) -> None:
    counts = done.receipt.counts
    totals = {
        "images_read": counts.read,
        "images_written": counts.written,
        "images_dropped": counts.dropped,
        "objects_read": counts.objects_read,
        "objects_written": counts.objects,
        "objects_dropped": counts.objects_dropped,
        "shards_reused" if done.reused else "shards_written": len(done.receipt.files.keys() & FORMATS.keys()),
        **{f"{item.action}.{item.reason}": item.count for item in done.receipt.reasons},
    }
    for name, value in totals.items():
        Metrics.counter(METRICS, name).inc(value)


class Commit(Stage):
    """From Written, write the ledger and the manifest. The result holds one element: what `convert` returns."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, written: Written) -> PCollection[Summary]:
        shards, plan = written
        repeated = (
            shards
            | "Digests" >> beam.FlatMap(_digests, self._job, AsSingleton(plan))
            | "GroupDigests" >> beam.GroupByKey()
            | "FindRepeats" >> beam.MapTuple(_repeats_in)
        )
        return plan | "Commit" >> beam.Map(_commit, self._job, AsList(shards), AsList(repeated))


class WriteDataset(Stage):
    """From Samples, Records or what ReadSamples gives to a dataset. The result holds what `convert` returns.

    `settings` are those of `convert`. `catalog` is that of ReadSamples, for samples that were changed since.
    """

    def __init__(self, path: storage.PathLike, *, catalog: PCollection[Catalog] | None = None, **settings: Any) -> None:
        super().__init__()
        self._job, self._catalog = Job.of(None, path, **settings), catalog

    def default_label(self) -> str:
        return labelled("WriteDataset", self._job.output)

    def expand(self, given: PCollection[Sample | Record] | SourceSamples) -> PCollection[Summary]:
        job, (samples, catalog) = self._job, given if isinstance(given, tuple) else (given, self._catalog)
        if not job.settings.dry_run:
            refuse_unfit(job)
        samples |= beam.WindowInto(GlobalWindows())
        if catalog is None:
            origins = samples | "Origins" >> beam.FlatMap(own_samples.origins_of) | beam.combiners.ToSet()
            catalog = origins | "Catalog" >> beam.Map(own_samples.catalog_of, job.settings)
        return samples | PlanShards(job, catalog) | WriteShards(job) | Commit(job)


def _digests(shard: ShardDone, job: Job, plan: Plan) -> Iterator[tuple[str, tuple[str, str]]]:
    if plan.folder and len(plan.layouts) > 1:
        yield from grouped_digests(shard.receipt, plan.folder, job.output)


def _repeats_in(_: str, digests: Iterable[tuple[str, str]]) -> int:
    return count_repeats(digests)


def _commit(plan: Plan, job: Job, shards: list[ShardDone], repeated: list[int]) -> Summary:
    if job.settings.dry_run:
        return summarise_plan(job, plan, reusable=sum(bool(shard.receipt.files) for shard in shards))
    return commit(job, plan, shards, sum(repeated))
