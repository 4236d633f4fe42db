"""Detections to the files of an evaluation. It is a step of the job, so a job that is left alone still finishes."""

import collections
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.stages import coders
from transforms_lib import storage
from transforms_lib.evaluation.gathering import gather_batches, gather_results
from transforms_lib.evaluation.job import Job
from transforms_lib.evaluation.judging import Evaluation, judge
from transforms_lib.evaluation.subject import build_subject
from transforms_lib.reports.evaluation import render_report


class ScoreDetections(beam.PTransform):
    """From a Truth to the metrics, in one worker. Without `decoded`, the job's outputs are a results file."""

    def __init__(self, job: Job, decoded: beam.PCollection | None) -> None:
        super().__init__()
        self._job, self._decoded = job, decoded

    def expand(self, truth: Any) -> beam.PCollection:
        inputs = truth._asdict() | {"samples": truth.samples | "Pack" >> beam.Map(_packed)}
        if self._decoded is not None:
            inputs["batches"] = self._decoded
        tagged = [items | f"Tag {name}" >> beam.Map(_tagged, name) for name, items in inputs.items()]
        everything = tagged | "Join" >> beam.Flatten() | "Gather" >> beam.GroupByKey()
        return everything | "Score" >> beam.ParDo(_Score(self._job, Mailbox.of(everything)))


def _packed(sample: Any) -> bytes:
    return coders.pack(sample)


def _tagged(item: Any, name: str) -> tuple[int, Any]:
    return 0, (name, item)


@dataclasses.dataclass
class _Score(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, everything: Any) -> Iterator[Any]:
        job = self.job
        given: dict[str, list[Any]] = collections.defaultdict(list)
        for name, item in everything[1]:
            given[name].append(coders.unpack(item) if name == "samples" else item)
        with self.mailbox.faults():
            subject = build_subject(job, given["outline"][0], given.pop("samples"), dict(given["stored"]))
            gathered = (
                gather_results(job, subject) if job.is_results_file else gather_batches(job, subject, given["batches"])
            )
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
