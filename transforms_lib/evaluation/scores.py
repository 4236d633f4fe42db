"""Step 3: from ground truth and detections to figures."""

import collections
import dataclasses
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.evaluation.classes import NO_CLASS
from transforms_lib.evaluation.detections import RawDetections, encode_results
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.metrics.coco import score_coco
from transforms_lib.evaluation.metrics.tables import Detections, Scores
from transforms_lib.evaluation.metrics.voc import score_voc
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.setup_check import check_setup


@dataclasses.dataclass(frozen=True)
class Evaluation:
    plan: EvaluationPlan
    truth: GroundTruth  # with only the objects of the images that were scored
    detections: Detections  # in source pixels
    images: int  # that were scored
    metric: str
    scores: Scores
    warnings: list[str]
    device: str

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        classes = self.truth.classes
        shared = {name for name, count in collections.Counter(classes.names).items() if count > 1}
        keys = [
            f"{name} ({number})" if name in shared else name
            for name, number in zip(classes.names, classes.category_ids, strict=True)
        ]
        return {
            "metric": self.metric,
            "images": self.images,
            "images_left_out": len(self.truth.images) - self.images,
            "objects": len(self.truth.table.images),
            "detections": len(self.detections),
            **self.scores.figures,
            "per_class": {keys[index]: score.ap for index, score in self.scores.per_class.items()},
            "device": self.device,
            "warnings": self.warnings,
        }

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
    metric = settings.metric or ("voc" if truth.source_format == "voc" and objects.masks is None else "coco")
    if metric == "coco":
        scores = score_coco(objects, found, settings.scorer)
    else:
        scores = score_voc(objects, found, settings.match_iou, eleven_point=metric == "voc07")
    warnings = [*check_setup(objects, raw), *truth.warnings]
    truth = dataclasses.replace(truth, table=objects)
    return Evaluation(plan, truth, found, int(raw.scored.sum()), metric, scores, warnings, raw.device)


def _is_plain_number(image_id: str) -> bool:
    return image_id.isascii() and image_id.isdigit() and len(image_id) < 19 and str(int(image_id)) == image_id
