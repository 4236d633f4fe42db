"""The evaluation: ground truth, detections, scores."""

import dataclasses
import functools
from typing import Any

import apache_beam as beam

from beam_pipelines.runtime import clusters, runners
from beam_pipelines.stages.detections import DecodeOutputs
from beam_pipelines.stages.ground_truth import ReadGroundTruth
from beam_pipelines.stages.scores import Score
from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.settings import EvaluationSettings


def build(plan: EvaluationPlan, pipeline: beam.Pipeline) -> beam.PCollection:
    truth = pipeline | ReadGroundTruth(plan)
    return pipeline | DecodeOutputs(plan, truth) | Score(plan, truth)


def evaluate(
    outputs: storage.PathLike, *, pipeline_options: runners.Options = None, wait: bool = True, **settings: Any
) -> dict[str, Any]:
    """Score a detector's saved outputs, or a COCO results file, and return the content of metrics.json.

    `settings` are the command's flags by name, such as `truth="instances.json", head="yolov8", out="scores"`.
    Raises InputError or another ShardwrightError.
    """
    given, options = EvaluationSettings.of(**settings), runners.parse_options(pipeline_options)
    if clusters.is_dataflow(options):  # which bills for the GPU of the hint, used or not
        given = dataclasses.replace(given, device=given.device or "cuda")
    plan = EvaluationPlan.of(storage.absolute(outputs), given)
    clusters.refuse_local_paths(options, plan.paths)
    if given.fail_under and not wait:
        raise InputError("--fail-under needs the figures, so the run must wait for them. Leave out --no-wait.")
    metrics = runners.run(
        functools.partial(build, plan),
        options,
        state_folder=plan.settings.out,
        workers=plan.settings.processes,
        wait=wait,
        extras=() if plan.is_results_file else ("torch",),
    )
    return given.check_figures(metrics)
