"""Labels that are probably wrong or absent: where the model is sure, and the truth disagrees."""

from typing import NamedTuple

import numpy as np

from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.metrics.overlaps import find_overlaps
from transforms_lib.evaluation.tables import Truth

MOST_SUSPECTS = 1000
_SURE = 0.5  # a score that is worth a look, however high the best threshold lies
_SAME_THING_IOU = 0.5


class Suspects(NamedTuple):
    """The highest score first."""

    detections: np.ndarray
    objects: np.ndarray  # that whose class is in doubt, or -1 where a label seems to be absent


def find_suspects(matches: Matches, conf: float) -> Suspects:
    """The false detections that no label explains."""
    own, other, found_with = matches.of_own_class, matches.of_other_class, np.append(matches.found_with, np.inf)
    on_other = (other.objects >= 0) & (other.ious >= matches.rules.iou)
    is_duplicate = own.ious >= matches.rules.iou
    is_second_guess = on_other & (found_with[other.objects] >= matches.detections.scores)
    is_poor_fit = ~on_other & (found_with[own.objects] < conf)
    unexplained = matches.false(min(conf, _SURE)) & ~(is_duplicate | is_second_guess | is_poor_fit)
    rows = np.flatnonzero(unexplained)[: 4 * MOST_SUSPECTS]
    rows = rows[~_repeats(matches, rows)][:MOST_SUSPECTS]
    return Suspects(rows, np.where(on_other, other.objects, -1)[rows])


def _repeats(matches: Matches, rows: np.ndarray) -> np.ndarray:
    """Which of these detections lie on an earlier one."""
    found, truth, none = matches.detections[rows], matches.truth, np.zeros(len(rows), bool)
    boxes = Truth(truth.image_ids, truth.class_names, found.images, found.classes, found.boxes, none, none)
    later, earlier, _ = find_overlaps(boxes, found, _SAME_THING_IOU, voc=True)
    return np.isin(np.arange(len(rows)), later[earlier < later])
