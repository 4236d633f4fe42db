"""LVIS's figures: COCO's, where each image was checked for only some of the classes (Gupta et al., 2019)."""

import numpy as np

from transforms_lib.evaluation.metrics.coco import score_coco
from transforms_lib.evaluation.metrics.matching import best_of_each_image, excused, groups
from transforms_lib.evaluation.metrics.scorers import areas_of
from transforms_lib.evaluation.tables import Detections, Scores, Truth


def counted_in_lvis(truth: Truth, detections: Detections, most: int) -> Detections:
    """The best `most` of each image, less those that can be neither right nor wrong."""
    detections = best_of_each_image(detections, most)
    is_checked = ~excused(truth, detections) | np.isin(groups(truth, detections), groups(truth, truth))
    return detections[is_checked & (areas_of(detections) > 0)]


def score_lvis(truth: Truth, counted: Detections, most: int) -> Scores:
    figures, per_class = score_coco(truth, counted, scored_det=most)
    aps = {name: value for name, value in figures.items() if name.startswith("AP")}
    for frequency in "rcf":
        own = [score.ap for index, score in per_class.items() if truth.frequencies[index] == frequency]
        aps[f"AP{frequency}"] = float(np.mean(own)) if own else -1.0
    return Scores(aps | {name: figures[name] for name in (f"AR{most}", "ARs", "ARm", "ARl")}, per_class)
