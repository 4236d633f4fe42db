"""Leave out samples: by a list of ids, by `--limit`, and the pictures that were taken down."""

import dataclasses
from collections.abc import Iterable

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from beam_pipelines.stages.base import Reduce, Stage, after
from beam_pipelines.stages.batches import Batches, SourceBatches, SumSamples, gather, map_batches, map_samples
from transforms_lib.conversion.job import Job
from transforms_lib.selection import filters
from transforms_lib.selection.removed import Cleared, keep_out, marks_of
from transforms_lib.settings.conversion import Settings


@dataclasses.dataclass(eq=False)
class ChooseIds(Stage):
    """From batches and catalogs to the same by `--only` and `--exclude`, with a notice of ids that match none."""

    settings: Settings

    def expand(self, source: SourceBatches) -> SourceBatches:
        batches, catalogs = source
        lists = filters.IdLists.read(self.settings)
        notices = batches | "Matched" >> gather(lists.matched) | "Unmatched" >> Reduce(lists.unmatched)
        return batches | "Choose" >> map_samples(lists.choose), (catalogs, notices) | beam.Flatten()


@dataclasses.dataclass(eq=False)
class Limit(Stage):
    limit: str

    def expand(self, batches: Batches) -> Batches:
        queues = batches | "Queue" >> SumSamples(filters.Queues)
        last_turns = queues | "LastTurns" >> beam.Map(filters.Queues.last_turns, self.limit)
        return batches | "Cut" >> map_samples(filters.within_limit, AsSingleton(last_turns))


@dataclasses.dataclass(eq=False)
class KeepOutRemoved(Stage):
    """From batches of samples to the same. The files that pass are noted in the output, and not opened again."""

    job: Job

    def expand(self, batches: Batches) -> Batches:
        job = self.job
        cleared = batches.pipeline | beam.Impulse() | "Load" >> beam.Map(_load, job)
        compared = batches | "Compare" >> map_batches(keep_out, job.removed, AsSingleton(cleared), job.settings)
        if job.settings.dry_run:
            return compared
        saved = compared | "Marks" >> gather(marks_of) | "Save" >> Reduce(_save, job)
        return compared | "Wait" >> beam.Map(after, AsList(saved))


def _load(_: bytes, job: Job) -> bytes:
    return Cleared(job.removed).load(filter(None, (job.output, job.reused)))


def _save(marks: Iterable[bytes], job: Job) -> None:
    Cleared(job.removed).save(job.output, marks)
