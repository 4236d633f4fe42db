"""Saved outputs to detections. Only the files' names cross a shuffle, and no tensor outlives its batch."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_pipelines.runtime import progress
from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.stages.input_sizes import AddInputSizes
from beam_pipelines.stages.outputs import ListOutputs, Spread, pool_for
from transforms_lib.evaluation.decoding_task import DecodingTask
from transforms_lib.evaluation.job import Job


class DecodeOutputs(beam.PTransform):
    """From a Truth to a DecodedBatch for each batch of the job's outputs."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, truth: Any) -> beam.PCollection:
        job = self._job
        groups = truth.outline.pipeline | ListOutputs(job)
        if job.fit and not job.fit.fixed_size:
            groups = groups | AddInputSizes(job, truth)
        decode = beam.ParDo(_Decode(job, Mailbox.of(groups)), AsSingleton(truth.outline))
        if job.settings.device != "cpu":
            decode = decode.with_resource_hints(accelerator=job.settings.accelerator)
        return groups | Spread() | "Decode" >> decode


@dataclasses.dataclass
class _Decode(beam.DoFn):
    job: Job
    mailbox: Mailbox
    _task: DecodingTask | None = None

    def process(self, groups: Any, outline: Any) -> Iterator[Any]:
        job, pool = self.job, pool_for(groups)
        fixed_size = job.fit.fixed_size if job.fit else None
        self._task = self._task or DecodingTask(job.settings, len(outline.channels.classes), fixed_size, pool.count > 1)
        with self.mailbox.faults():
            for batches in pool.map(self._task, groups):
                images = sum(len(batch.names) for batch in batches)
                beam.metrics.Metrics.counter("shardwright", "images_decoded").inc(images)
                progress.current().advance(images)
                yield from batches
