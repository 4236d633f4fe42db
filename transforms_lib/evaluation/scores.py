"""From ground truth and detections to figures."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.analysis import Analysis, analyse, outcomes
from transforms_lib.evaluation.analysis.slices import described, slices_of
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.setup_check import Candidate, check_setup
from transforms_lib.evaluation.tables import Truth
from transforms_lib.images.tiles import are_tiny, tiny_warning
from transforms_lib.json_values import Json
from transforms_lib.prediction.results import as_json_ids, encode_results


@dataclasses.dataclass(frozen=True)
class Evaluation:
    plan: EvaluationPlan
    truth: GroundTruth
    detections: Detections  # in source pixels
    analysis: Analysis
    warnings: list[str]
    device: str
    notes: tuple[str, ...]

    def metrics(self) -> Json:
        """The content of metrics.json."""
        return self.analysis.metrics | {
            "notes": list(self.notes),
            "warnings": self.warnings,
            "device": self.device,
        }

    def files(self) -> dict[str, bytes]:
        """What goes beside metrics.json, by name."""
        findings = msgspec.structs.replace(self.analysis.findings, split=self.truth.split)
        packed = self.analysis.outcomes.packed(described(self.truth.images, self.analysis.scored), findings.packed())
        return self.analysis.files() | {outcomes.NAME: packed}

    def results_json(self) -> bytes:
        """The content of detections.json. Ids are numbers, as pycocotools wants, if all can be. VOC's are names."""
        ids = as_json_ids(self.truth.table.image_ids, self.truth.source_format)
        return encode_results(self.detections, ids, self.truth.classes.category_ids)


def score(plan: EvaluationPlan, truth: GroundTruth, raw: Candidate) -> Evaluation:
    if not raw.scored.any():
        raise InputError(f"{plan.outputs} covers none of the truth's images. Check --truth and --split.")
    settings, objects = plan.settings, truth.table.objects(raw.scored[truth.table.images])
    found = raw.postprocess(raw.found)
    found = found if plan.is_results_file else found.rounded()
    is_voc = truth.source_format == "voc" and settings.task == "bbox"
    metric = settings.metric or ("voc" if is_voc else plan.task.metrics[0] if objects.exhaustive is None else "lvis")
    if len(found) and found.keypoints is not None and found.keypoints.shape[1] != len(objects.sigmas):
        raise InputError(
            f"{plan.outputs} gives {found.keypoints.shape[1]} keypoints for an object, and the truth has "
            f"{len(objects.sigmas)}. If the model's classes are not the truth's, list them with --names."
        )
    named = dataclasses.replace(objects, class_names=distinct_names(truth.classes.names, truth.classes.category_ids))
    slices = slices_of(truth.images, raw.scored, settings.by)
    analysis = analyse(named, found, dataclasses.replace(settings, metric=metric), raw.scored, slices)
    warnings = [*check_setup(objects, raw), *truth.warnings, *analysis.metrics["warnings"]]
    warnings += _shrunk_away(plan, objects, raw)
    if metric != "lvis" and (cut := _cut_by_max_det(objects, raw)):
        if plan.room and not plan.is_results_file:
            raise InputError(cut)
        warnings.append(cut)
    return Evaluation(plan, truth, found, analysis, warnings, raw.device, (*plan.notes, *raw.notes))


def distinct_names(names: Sequence[str], numbers: Iterable[int]) -> list[str]:
    counts = collections.Counter(names)
    return [f"{name} ({number})" if counts[name] > 1 else name for name, number in zip(names, numbers, strict=True)]


def _shrunk_away(plan: EvaluationPlan, truth: Truth, raw: Candidate) -> list[str]:
    if not (geometries := raw.postprocess.geometries) or plan.settings.tile or plan.is_results_file:
        return []
    scales = np.ones((len(truth.image_ids), 2))
    scales[list(geometries)] = np.abs([geometry.scale for geometry in geometries.values()])
    own = scales[truth.images]
    tiny = are_tiny(truth.boxes * np.tile(own, 2), own.max(1))
    return tiny_warning(int(tiny.sum()), len(tiny), "To keep their detail, run the model on tiles with --tile.")


def _cut_by_max_det(truth: Truth, raw: Candidate) -> str | None:
    count = len(truth.image_ids)
    objects, kept = (np.bincount(at, minlength=count) for at in (truth.images[truth.counted], raw.found.images))
    if not (raw.max_det and (full := np.flatnonzero((kept == raw.max_det) & (objects > raw.max_det)).tolist())):
        return None
    return (
        f"The score may be cut: --max-det keeps {raw.max_det:,} detections of an image, and there are more objects "
        f"than that, up to {objects[full].max():,}, in {some_of(truth.image_ids[image] for image in full)}. Raise it."
    )
