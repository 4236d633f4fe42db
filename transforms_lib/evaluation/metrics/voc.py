"""Average precision by the rules of the Pascal VOC devkit."""

import numpy as np

from transforms_lib.evaluation.metrics.matching import IGNORED, match, ranked
from transforms_lib.evaluation.metrics.tables import RECALLS, ClassScore, Detections, Scores, Truth

_TENTHS = np.arange(11) / 10  # not i * 0.1, which overshoots a recall of exactly 3, 6 or 7 in 10


def score_voc(
    truth: Truth,
    detections: Detections,
    iou: float = 0.5,
    *,
    eleven_point: bool = False,
    recall_points: np.ndarray = _TENTHS,
) -> Scores:
    """`mAP` over the classes that have an object that counts: all-point, or at VOC2007's `recall_points`.

    Widths are inclusive (xmax - xmin + 1), and a match needs an IoU of `iou` or more.
    """
    detections = ranked(detections)
    claimed = match(truth, detections, iou)
    classes, hits = detections.classes[claimed != IGNORED], claimed[claimed != IGNORED] >= 0
    per_class = {
        index: _class_score(hits[classes == index], objects, recall_points if eleven_point else None)
        for index, objects in enumerate(truth.objects_per_class().tolist())
        if objects
    }
    return Scores({"mAP": float(np.mean([score.ap for score in per_class.values()] or [0]))}, per_class)


def _class_score(hits: np.ndarray, objects: int, recall_points: np.ndarray | None) -> ClassScore:
    """Precision peaks at each hit, so the hits alone give the curve's envelope."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    envelope = np.append(np.maximum.accumulate((found / ranks)[::-1])[::-1], 0)
    recalls = found / objects
    ap = envelope.sum() / objects if recall_points is None else envelope[np.searchsorted(recalls, recall_points)].mean()
    return ClassScore(float(ap), envelope[np.searchsorted(recalls, RECALLS)])
