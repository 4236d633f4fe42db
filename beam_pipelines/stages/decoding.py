"""Saved outputs to detections. Only the files' names cross a shuffle, and no tensor outlives its batch."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_pipelines import progress
from beam_pipelines.faults import Mailbox
from transforms_lib import workers
from transforms_lib.detection.evaluation.batches import group_files, list_outputs
from transforms_lib.detection.evaluation.decoding_task import DecodingTask
from transforms_lib.detection.evaluation.job import Job
from transforms_lib.detection.evaluation.subject import Subject

_QUICKER_IN_PLACE_BYTES = 128 << 20  # less is decoded before a new process has loaded torch


class DecodeOutputs(beam.PTransform):
    """From the one Subject to a DecodedBatch for each batch of the job's outputs."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, subject: beam.PCollection) -> beam.PCollection:
        mailbox, settings = Mailbox.of(subject), self._job.settings
        plan = subject | "Plan" >> beam.Map(Subject.decoding_plan)
        decode = beam.ParDo(_Decode(self._job, mailbox), AsSingleton(plan))
        if settings.device != "cpu":
            decode = decode.with_resource_hints(accelerator=settings.accelerator)
        return (
            plan | "List" >> beam.ParDo(_List(self._job, mailbox)) | "Spread" >> beam.GroupByKey() | "Decode" >> decode
        )


@dataclasses.dataclass
class _List(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, _: Any) -> Iterator[tuple[int, Any]]:
        with self.mailbox.faults():
            groups = list(group_files(list_outputs(self.job.outputs), self.job.settings.batch_size))
        # A cluster spreads elements over its workers. A local run spreads the groups of one element.
        yield from enumerate([groups] if workers.current().count > 1 else ([group] for group in groups))


@dataclasses.dataclass
class _Decode(beam.DoFn):
    job: Job
    mailbox: Mailbox
    _task: DecodingTask | None = None

    def process(self, numbered: Any, plan: Any) -> Iterator[Any]:
        _, [groups] = numbered
        size = sum(item.file.size for group in groups for item in group)
        in_place = "torch" in sys.modules and size < _QUICKER_IN_PLACE_BYTES
        pool = workers.Workers() if in_place and workers.current().count > 1 else workers.current()
        self._task = self._task or DecodingTask(self.job.settings, plan, shares_cores=pool.count > 1)
        with self.mailbox.faults():
            for batches in pool.map(self._task, groups):
                images = sum(len(batch.names) for batch in batches)
                beam.metrics.Metrics.counter("shardwright", "images_decoded").inc(images)
                progress.current().advance(images)
                yield from batches
