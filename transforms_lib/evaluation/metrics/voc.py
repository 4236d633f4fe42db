"""Average precision by the rules of the Pascal VOC devkit."""

import numpy as np

from transforms_lib.evaluation.metrics.matching import match_voc, ranked
from transforms_lib.evaluation.metrics.overlaps import find_overlaps
from transforms_lib.evaluation.metrics.ranking import TENTHS, Ranking, mean_ap
from transforms_lib.evaluation.tables import ClassScore, Detections, Scores, Truth


def score_voc(
    truth: Truth,
    detections: Detections,
    iou: float = 0.5,
    *,
    eleven_point: bool = False,
    recall_points: np.ndarray = TENTHS,
) -> Scores:
    """`mAP` over the classes that have an object that counts: all-point, or at VOC2007's `recall_points`.

    Widths are inclusive (xmax - xmin + 1), and a match needs an IoU of `iou` or more.
    """
    detections, objects = ranked(detections), truth.objects_per_class()
    overlaps = find_overlaps(truth, detections, iou, voc=True)
    claimed = match_voc(truth, len(detections), overlaps.where(overlaps.of_same_class(truth, detections)), iou)
    ranking = Ranking(detections.classes, claimed)
    aps, [curves] = ranking.aps(objects, recall_points if eleven_point else None), ranking.curves(objects)
    per_class = {index: ClassScore(float(aps[0, index]), curves[index]) for index in np.flatnonzero(objects).tolist()}
    return Scores({"mAP": mean_ap(aps, objects)}, per_class)
