"""Detections to the files of an evaluation. It is a step of the job, so a job that is left alone still finishes."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList

from beam_pipelines.faults import Mailbox
from transforms_lib import storage
from transforms_lib.detection.evaluation.gathering import gather_batches, gather_results
from transforms_lib.detection.evaluation.job import Job
from transforms_lib.detection.evaluation.judging import Evaluation, judge
from transforms_lib.reports.evaluation import render_report


class ScoreDetections(beam.PTransform):
    """From the one Subject to the metrics. Without `decoded`, the job's outputs are a results file."""

    def __init__(self, job: Job, decoded: beam.PCollection | None) -> None:
        super().__init__()
        self._job, self._decoded = job, decoded

    def expand(self, subject: beam.PCollection) -> beam.PCollection:
        batches = None if self._decoded is None else AsList(self._decoded)
        return subject | "Score" >> beam.ParDo(_Score(self._job, Mailbox.of(subject)), batches)


@dataclasses.dataclass
class _Score(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, subject: Any, batches: Any) -> Iterator[Any]:
        job = self.job
        with self.mailbox.faults():
            gathered = gather_results(job, subject) if batches is None else gather_batches(job, subject, batches)
            evaluation = judge(job, subject, gathered)
            _write(evaluation)
            self.mailbox.send(evaluation.metrics())
        yield evaluation.metrics()


def _write(evaluation: Evaluation) -> None:
    """metrics.json goes first and comes last, so that it never stands beside another run's files."""
    job = evaluation.job
    metrics, results, report = (
        storage.join(job.settings.out, name) for name in ("metrics.json", "detections.json", "report.html")
    )
    page = render_report(evaluation)
    storage.delete(metrics)
    if results != job.outputs:
        storage.write(results, evaluation.results_json())
    storage.write(report, page.encode(errors="replace"))
    storage.write(metrics, json.dumps(evaluation.metrics(), indent=1).encode() + b"\n")
