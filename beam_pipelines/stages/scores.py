"""Step 3 of an evaluation. It is a step of the job, so a job that is left alone still finishes."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from beam_pipelines.stages import coders
from beam_pipelines.stages.ground_truth import TruthParts
from transforms_lib.evaluation.ground_truth import gather_ground_truth
from transforms_lib.evaluation.model_outputs import gather_decoded
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.results_file import read_results
from transforms_lib.evaluation.scores import score
from transforms_lib.records import Sample
from transforms_lib.reports.scores_folder import write_scores

Tagged = tuple[str, Any]  # an element, after the name of its collection


@dataclasses.dataclass(eq=False)
class Score(beam.PTransform):
    """From DecodedBatches, of which a results file has none, to the metrics and the files of `--out`."""

    plan: EvaluationPlan
    truth: TruthParts

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        inputs = self.truth._asdict() | {"samples": self.truth.samples | "Pack" >> beam.Map(_pack), "batches": batches}
        tagged = [items | f"Tag {name}" >> beam.Map(_tag, name) for name, items in inputs.items()]
        in_one_worker = tagged | "Join" >> beam.Flatten() | "Gather" >> beam.GroupByKey()
        return in_one_worker | beam.Values() | "Score" >> beam.Map(_score, self.plan)


def _pack(sample: Sample) -> bytes:
    return coders.pack(sample)


def _tag(item: Any, name: str) -> tuple[int, Tagged]:
    return 0, (name, item)


def _score(everything: Iterable[Tagged], plan: EvaluationPlan) -> dict[str, Any]:
    given: dict[str, list[Any]] = collections.defaultdict(list)
    for name, item in everything:
        given[name].append(coders.unpack(item) if name == "samples" else item)
    [classes], [catalog] = given["classes"], given["catalog"]
    truth = gather_ground_truth(
        plan, classes, catalog, given.pop("samples"), dict(given["geometries"]), given["annotations"]
    )
    detections = read_results(plan, truth) if plan.is_results_file else gather_decoded(plan, truth, given["batches"])
    evaluation = score(plan, truth, detections)
    write_scores(evaluation)
    return evaluation.metrics()
