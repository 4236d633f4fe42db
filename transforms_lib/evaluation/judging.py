"""From gathered detections to figures."""

import collections
import dataclasses
from typing import Any

import numpy as np

from transforms_lib.detection.coco_scoring import score_coco
from transforms_lib.detection.tables import Detections, Scores, Truth
from transforms_lib.detection.voc_scoring import score_voc
from transforms_lib.errors import InputError
from transforms_lib.evaluation import results_file
from transforms_lib.evaluation.channels import NO_CLASS
from transforms_lib.evaluation.gathering import Gathered
from transforms_lib.evaluation.job import Job
from transforms_lib.evaluation.setup_check import check_setup
from transforms_lib.evaluation.subject import Subject


@dataclasses.dataclass(frozen=True)
class Evaluation:
    job: Job
    subject: Subject
    metric: str
    images: int
    truth: Truth  # only the objects of the images that were scored
    detections: Detections  # in source pixels
    scores: Scores
    warnings: list[str]

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        names = self.truth.class_names
        shared = {name for name, count in collections.Counter(names).items() if count > 1}
        keys = [
            f"{name} ({label})" if name in shared else name
            for name, label in zip(names, self.subject.labels, strict=True)
        ]
        return {
            "metric": self.metric,
            "images": self.images,
            "images_left_out": len(self.truth.image_ids) - self.images,
            "objects": len(self.truth.images),
            "detections": len(self.detections),
            **self.scores.figures,
            "per_class": {keys[index]: score.ap for index, score in self.scores.per_class.items()},
            "warnings": self.warnings,
        }

    def results_json(self) -> bytes:
        """The content of detections.json."""
        ids = self.truth.image_ids
        numbers = self.subject.format == "coco" and all(map(_is_plain_number, ids))
        return results_file.encode_results(
            self.detections, list(map(int, ids)) if numbers else ids, self.subject.labels
        )


def judge(job: Job, subject: Subject, gathered: Gathered) -> Evaluation:
    found, scored = gathered
    if not scored.any():
        raise InputError(f"{job.outputs} covers none of the truth's images. Check --truth and --split.")
    truth = subject.truth.objects(scored[subject.truth.images])
    classes = found.channels[found.detections.classes]
    # Rounded before scoring, so that detections.json gives the same figures again.
    boxes, scores = found.source_boxes(), found.detections.scores
    if not job.is_results_file:
        boxes, scores = boxes.round(4), scores.round(9)
    detections = Detections(found.detections.images, classes, boxes, scores, found.detections.masks)
    detections = detections[classes != NO_CLASS]
    metric = job.settings.metric or ("voc" if subject.format == "voc" else "coco")
    if metric == "coco":
        result = score_coco(truth, detections, job.settings.scorer)
    else:
        result = score_voc(truth, detections, job.settings.match_iou, eleven_point=metric == "voc07")
    warnings = [*check_setup(truth, found), *subject.channels.warnings, *subject.warnings]
    return Evaluation(job, subject, metric, int(np.sum(scored)), truth, detections, result, warnings)


def _is_plain_number(image_id: str) -> bool:
    return image_id.isascii() and image_id.isdigit() and len(image_id) < 19 and str(int(image_id)) == image_id
