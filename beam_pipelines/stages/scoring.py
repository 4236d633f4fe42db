"""Step 3 of an evaluation: the truth and the predictions meet in one worker, which writes the files of `--out`."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection, TaggedOutput

from beam_pipelines.stages.base import Spread, Stage
from beam_pipelines.stages.ground_truth import TruthParts
from beam_pipelines.stages.parallel import ParallelFlatMap
from beam_pipelines.stages.saved_outputs import ListOutputs, decoding_step
from transforms_lib import arrays
from transforms_lib.dataset.reader import Unreadable, warn_of_unreadable
from transforms_lib.evaluation import class_masks
from transforms_lib.evaluation.class_masks import Held
from transforms_lib.evaluation.ground_truth import GroundTruth, gather_ground_truth
from transforms_lib.evaluation.image_scores import ImageEvaluation, score_classes, score_pixels
from transforms_lib.evaluation.model_outputs import gather_decoded
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.results_file import read_results
from transforms_lib.evaluation.results_table import read_table
from transforms_lib.evaluation.scores import Evaluation, score
from transforms_lib.iterables import grouped
from transforms_lib.json_values import Json
from transforms_lib.prediction.checkpoints import Piece, read_piece
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.records import Sample
from transforms_lib.reports.scores import write_scores

Metrics = Json  # the content of metrics.json
Shared = tuple[GroundTruth, list[class_masks.Work], list[str]]  # and the warnings
_SharedOutput: TypeAlias = TaggedOutput[Literal["shared"], Shared]
Tagged = tuple[str, Any]  # an element, after the name of its collection


@dataclasses.dataclass(eq=False)
class Score(Stage):
    """A results file has no batches."""

    plan: EvaluationPlan
    truth: TruthParts

    def expand(self, batches: PCollection[DecodedBatch | Unreadable]) -> PCollection[Metrics]:
        return _with_truth(self.truth, batches) | "Score" >> beam.Map(_score, self.plan)


@dataclasses.dataclass(eq=False)
class FindMasks(Stage):
    """Which images the plan's PNG files or saved outputs are for."""

    plan: EvaluationPlan

    def expand(self, begin: PBegin) -> PCollection[Held]:
        groups = begin | ListOutputs(self.plan)
        if self.plan.is_results_file:
            return groups | "Names" >> beam.FlatMap(class_masks.held_in_files, self.plan)
        return groups | Spread() | "Names" >> decoding_step(begin, self.plan)[0](class_masks.held_in_files, self.plan)


@dataclasses.dataclass(eq=False)
class ScoreMasks(Stage):
    """One worker pairs the predictions with the truth by their names, all count pixels, and one adds those up."""

    plan: EvaluationPlan
    truth: TruthParts

    def expand(self, held: PCollection[Held | Unreadable]) -> PCollection[Metrics]:
        plan, share_out = self.plan, beam.FlatMap(_share_out, self.plan).with_outputs("shared", main="work")
        parts = _with_truth(self.truth, held) | "Pair" >> share_out
        count = ParallelFlatMap(class_masks.count_pixels, plan)
        if not (plan.is_results_file or plan.model):
            count = decoding_step(held, plan)[0](class_masks.count_pixels, plan)
            count = count.with_resource_hints(**plan.settings.resource_hints)
        counted = parts.work | Spread() | "Decode" >> count
        return parts.shared | "Score" >> beam.Map(_score_masks, beam.pvalue.AsList(counted), plan)


def held_in_piece(piece: Piece, run: PredictionPlan) -> Iterator[Held | Unreadable]:
    result = read_piece(piece, run)
    yield Held((piece, run), [pair for batch in result.batches for pair in zip(batch.paths, batch.names, strict=True)])
    yield from result.unreadable


def _with_truth(truth: TruthParts, predictions: PCollection) -> PCollection[Iterable[Tagged]]:
    inputs = truth._asdict() | {"samples": truth.samples | "Pack" >> beam.Map(_pack), "predictions": predictions}
    tagged = [items | f"Tag {name}" >> beam.Map(_tag, name) for name, items in inputs.items()]
    return tagged | "Join" >> beam.Flatten() | "Gather" >> beam.GroupByKey() | beam.Values()


def _pack(sample: Sample) -> bytes:
    return arrays.pack(sample)


def _tag(item: object, name: str) -> tuple[int, Tagged]:
    return 0, (name, item)


def _gathered(everything: Iterable[Tagged], plan: EvaluationPlan) -> tuple[GroundTruth, dict[str, list[Any]]]:
    unpacked = ((name, arrays.unpack(item, Sample) if name == "samples" else item) for name, item in everything)
    given: dict[str, list[Any]] = grouped(unpacked)
    samples = given.pop("samples", [])
    [classes], [catalog], geometries = given["classes"], given["catalog"], dict(given["geometries"])
    return gather_ground_truth(plan, classes, catalog, samples, geometries, given["annotations"]), given


def _score(everything: Iterable[Tagged], plan: EvaluationPlan) -> Metrics:
    truth, given = _gathered(everything, plan)
    classifies = plan.settings.task == "classifier"
    if plan.is_results_file:
        found = (read_table if classifies else read_results)(plan, truth)
    else:
        found = gather_decoded(plan, truth, given.pop("predictions", []))
    [scenes] = given["scenes"]
    return _written(
        score_classes(plan, truth, found, scenes.is_multi_label) if classifies else score(plan, truth, found)
    )


def _share_out(everything: Iterable[Tagged], plan: EvaluationPlan) -> Iterator[class_masks.Work | _SharedOutput]:
    truth, given = _gathered(everything, plan)
    unreadable = [item for item in given["predictions"] if isinstance(item, Unreadable)]
    warnings = warn_of_unreadable(unreadable, int(truth.usable.sum()), plan.settings.max_dropped)
    work = class_masks.share_out(plan, truth, [item for item in given["predictions"] if isinstance(item, Held)])
    yield from work
    yield TaggedOutput("shared", (truth, work, warnings))


def _score_masks(shared: Shared, counted: list[class_masks.Counted], plan: EvaluationPlan) -> Metrics:
    truth, work, warnings = shared
    return _written(score_pixels(plan, truth, counted, functools.partial(class_masks.read_again, plan, work), warnings))


def _written(evaluation: Evaluation | ImageEvaluation) -> Metrics:
    write_scores(evaluation)
    return evaluation.metrics()
