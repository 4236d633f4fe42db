"""Step 3: from ground truth and detections to figures."""

import collections
import dataclasses
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.evaluation.analysis import Analysis, analyse
from transforms_lib.evaluation.classes import NO_CLASS, ClassMapping
from transforms_lib.evaluation.detections import RawDetections, encode_results
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.metrics.tables import Detections
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.setup_check import check_setup


@dataclasses.dataclass(frozen=True)
class Evaluation:
    plan: EvaluationPlan
    truth: GroundTruth
    detections: Detections  # in source pixels
    analysis: Analysis
    warnings: list[str]
    device: str

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        return self.analysis.metrics | {"notes": list(self.plan.notes), "warnings": self.warnings, "device": self.device}

    def results_json(self) -> bytes:
        """The content of detections.json. Ids are numbers, as pycocotools wants, if all can be. VOC's are names."""
        ids = self.truth.table.image_ids
        numbers = self.truth.source_format != "voc" and all(map(_is_plain_number, ids))
        return encode_results(self.detections, list(map(int, ids)) if numbers else ids, self.truth.classes.category_ids)


def score(plan: EvaluationPlan, truth: GroundTruth, raw: RawDetections) -> Evaluation:
    if not raw.scored.any():
        raise InputError(f"{plan.outputs} covers none of the truth's images. Check --truth and --split.")
    settings, objects = plan.settings, truth.table.objects(raw.scored[truth.table.images])
    found = dataclasses.replace(raw.in_source_pixels(), classes=raw.class_of_channel[raw.table.classes])
    if not plan.is_results_file:  # rounded before scoring, so that detections.json gives the same figures again
        found = dataclasses.replace(found, boxes=found.boxes.round(4), scores=found.scores.round(9))
    found = found[found.classes != NO_CLASS]
    metric = settings.metric or ("voc" if truth.source_format == "voc" and settings.iou_type == "bbox" else "coco")
    named = dataclasses.replace(objects, class_names=_distinct_names(truth.classes))
    analysis = analyse(named, found, dataclasses.replace(settings, metric=metric), raw.scored)
    warnings = [*check_setup(objects, raw), *truth.warnings, *analysis.metrics["warnings"]]
    return Evaluation(plan, truth, found, analysis, warnings, raw.device)


def _distinct_names(classes: ClassMapping) -> list[str]:
    counts = collections.Counter(classes.names)
    numbered = zip(classes.names, classes.category_ids, strict=True)
    return [f"{name} ({number})" if counts[name] > 1 else name for name, number in numbered]


def _is_plain_number(image_id: str) -> bool:
    return image_id.isascii() and image_id.isdigit() and len(image_id) < 19 and str(int(image_id)) == image_id
