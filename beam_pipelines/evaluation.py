"""The evaluation: read the truth, decode the outputs, score."""

import functools
from typing import Any

import apache_beam as beam

from beam_pipelines.runtime import runners
from beam_pipelines.stages.decoding import DecodeOutputs
from beam_pipelines.stages.scoring import ScoreDetections
from beam_pipelines.stages.truth import ReadTruth
from transforms_lib import storage
from transforms_lib.evaluation.job import Job, plan_job
from transforms_lib.evaluation.settings import EvaluationSettings


def build(job: Job, pipeline: beam.Pipeline) -> beam.PCollection:
    truth = pipeline | ReadTruth(job)
    decoded = None if job.is_results_file else truth | DecodeOutputs(job)
    return truth | ScoreDetections(job, decoded)


def evaluate(
    outputs: storage.PathLike, *, pipeline_options: runners.Options = None, wait: bool = True, **settings: Any
) -> dict[str, Any]:
    """Score a detector's saved outputs, or a COCO results file, and return the content of metrics.json.

    `settings` are the command's flags by name, such as `truth="instances.json", head="yolov8", out="scores"`.
    Raises InputError or another ShardwrightError.
    """
    job = plan_job(storage.absolute(outputs), EvaluationSettings.of(**settings))
    return runners.run(
        functools.partial(build, job),
        runners.parse_options(pipeline_options),
        state_folder=job.settings.out,
        workers=job.settings.processes,
        wait=wait,
        extras=() if job.is_results_file else ("torch",),
    )
