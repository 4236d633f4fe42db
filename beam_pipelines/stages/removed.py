"""Keeps out the pictures that were taken down."""

import dataclasses
from collections.abc import Iterable

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from beam_pipelines.stages.base import Stage
from beam_pipelines.stages.batches import Batches, gather, map_batches
from transforms_lib.conversion.job import Job
from transforms_lib.selection.removed import Cleared, keep_out, marks_of


@dataclasses.dataclass(eq=False)
class KeepOutRemoved(Stage):
    """From batches of samples to the same. The files that pass are noted in the output, and not opened again."""

    job: Job

    def expand(self, batches: Batches) -> Batches:
        job, start = self.job, batches.pipeline | beam.Impulse()
        cleared = start | "Load" >> beam.Map(_load, job)
        compared = batches | "Compare" >> map_batches(keep_out, job.removed, AsSingleton(cleared), job.settings)
        if job.settings.dry_run:
            return compared
        saved = start | "Save" >> beam.Map(_save, AsIter(compared | "Marks" >> gather(marks_of)), job)
        return compared | "Wait" >> beam.Map(lambda batch, _: batch, AsList(saved))


def _load(_: bytes, job: Job) -> bytes:
    return Cleared(job.removed).load(filter(None, (job.output, job.reused)))


def _save(_: bytes, marks: Iterable[bytes], job: Job) -> None:
    Cleared(job.removed).save(job.output, marks)
