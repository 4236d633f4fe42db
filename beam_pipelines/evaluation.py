"""The evaluation: ground truth, detections, scores. Scoring is a step of the job, so one left alone finishes."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_pipelines.runtime import clusters, runners
from beam_pipelines.stages.ground_truth import ReadGroundTruth
from beam_pipelines.stages.saved_outputs import DecodeOutputs
from beam_pipelines.stages.scoring import FindMasks, Metrics, Score, ScoreMasks, held_in_piece
from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.json_values import Json
from transforms_lib.prediction.checkpoints import clear_pieces, decoded_in
from transforms_lib.prediction.models import ModelName, is_model, open_model
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.results_folder import SCORES
from transforms_lib.reports.scores import scores_folder
from transforms_lib.settings.evaluation import EvaluationSettings

if TYPE_CHECKING:
    from transforms_lib.prediction.models.base import Model


def build(plan: EvaluationPlan, pipeline: beam.Pipeline) -> PCollection[Metrics]:
    truth = pipeline | ReadGroundTruth(plan)
    if plan.settings.task == "semantic":
        return pipeline | FindMasks(plan) | ScoreMasks(plan, truth)
    return pipeline | DecodeOutputs(plan, truth) | Score(plan, truth)


def build_with_model(
    model: "Model", run: PredictionPlan, plan: EvaluationPlan, pipeline: beam.Pipeline
) -> PCollection[Metrics]:
    from beam_pipelines.stages.inference import RunModel  # Beam's RunInference is slow to load

    truth = pipeline | ReadGroundTruth(plan)
    pieces = truth.classes | RunModel(model, run)  # so that a fault in the truth costs no inference
    if plan.settings.task == "semantic":
        metrics = pieces | "ReadPieces" >> beam.FlatMap(held_in_piece, run) | ScoreMasks(plan, truth)
    else:
        metrics = pieces | "ReadPieces" >> beam.FlatMap(decoded_in, run) | Score(plan, truth)
    return metrics | "Clear" >> beam.Map(clear_pieces, run)


def evaluate(
    outputs: ModelName, *, pipeline_options: runners.Options = None, wait: bool = True, **settings: object
) -> Json:
    """Score a model as `predict` takes it, its saved outputs or another tool's results. Return what metrics.json holds.

    `settings` are the command's flags by name, such as `truth="instances.json", head="yolov8", out="scores"`.
    Raises InputError or another ShardwrightError.
    """
    options = runners.parse_options(pipeline_options)
    given = clusters.with_device(EvaluationSettings.of(**settings), options)
    if given.fail_under and not wait:
        raise InputError("--fail-under needs the figures, so the run must wait for them. Leave out --no-wait.")
    if callable(outputs) or is_model(outputs):
        model = open_model(outputs)
        run = PredictionPlan.of(model, given)
        plan = EvaluationPlan.of(model.name, dataclasses.replace(given, **vars(run.settings)), run.model)
        job, paths = functools.partial(build_with_model, model, run, plan), (*run.paths, *plan.paths)
        extras = clusters.extras_for(model.extra, given.device)
    else:
        plan = EvaluationPlan.of(storage.absolute(outputs), given)
        job, paths, extras = functools.partial(build, plan), plan.paths, () if plan.is_results_file else ("torch",)
    clusters.refuse_local_paths(options, paths)
    folder = scores_folder(plan)
    if runners.is_local(options):  # a launcher need have no access to a cluster's store, and the job checks too
        folder.refuse_unfit(SCORES)
    with folder.locked(wait):
        metrics = runners.run(job, options, state_folder=given.out, workers=given.processes, wait=wait, extras=extras)
    return given.check_figures(metrics)
