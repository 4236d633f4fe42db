"""The error types of TIDE (Bolya et al., 2020) and their cost, and the suspect labels.

hotcoco has them too, but it gives no type for a single detection, and follows an earlier TIDE on crowds.
"""

from typing import NamedTuple

import numpy as np

from transforms_lib.evaluation.analysis.matches import BACKGROUND_IOU, Matches
from transforms_lib.evaluation.metrics.matching import IGNORED
from transforms_lib.evaluation.metrics.overlaps import find_overlaps
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS, Ranking, mean_ap
from transforms_lib.evaluation.tables import Truth

MEANINGS = {
    "Cls": "wrong class",
    "Loc": "poor fit",
    "Both": "wrong class and poor fit",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "not detected",
}
CLS, LOC, BOTH, DUPE, BKG, MISS = range(len(MEANINGS))
NO_ERROR = -1
MOST_SUSPECTS = 1000
_SURE = 0.5  # a score that is worth a look, however high the best threshold lies
_SAME_THING_IOU = 0.5
_POOR_FIT_IOU = 0.3
_NEIGHBOUR_IOU = 0.4  # below it, a label that another detection has found may well be a neighbour's


class ErrorTypes(NamedTuple):
    """For each detection. One that is ignored has a type too, since mending it may find an object."""

    types: np.ndarray
    objects: np.ndarray  # that which gives it its type, or -1
    ious: np.ndarray
    mended_by: np.ndarray  # for each object, the best detection of it that has only a wrong class or a poor fit, or -1


def error_types(matches: Matches) -> ErrorTypes:
    own, other, iou = matches.of_own_class, matches.of_other_class, matches.rules.iou
    tests = {  # in TIDE's order
        NO_ERROR: matches.claimed >= 0,
        LOC: (own.ious >= BACKGROUND_IOU) & (own.ious <= iou),
        CLS: (other.objects >= 0) & (other.ious >= iou),
        DUPE: (own.objects >= 0) & (own.ious >= iou),
        BOTH: other.ious > BACKGROUND_IOU,
    }
    types = np.select(list(tests.values()), list(tests), BKG)
    objects, ious = (np.where((types == CLS) | (types == BOTH), *pair) for pair in zip(other, own, strict=True))
    return ErrorTypes(types, objects, ious, matches.best_for_each_object(objects, (types == CLS) | (types == LOC)))


def error_costs(matches: Matches) -> dict[str, float]:
    """For each type, how much higher AP would be at the IoU of a match if its errors alone were mended."""
    truth, errors, ap = matches.truth, error_types(matches), matches.ap()
    unfound, objects = truth.counted & np.isneginf(matches.found_with), truth.objects_per_class()
    menders = errors.mended_by[unfound & (errors.mended_by >= 0)]
    unseen = np.bincount(truth.classes[unfound & (errors.mended_by < 0)], minlength=len(objects))
    costs = {}
    for kind, name in enumerate(MEANINGS):
        rows = menders[errors.types[menders] == kind]
        claimed, classes = np.where(errors.types == kind, IGNORED, matches.claimed), matches.detections.classes.copy()
        claimed[rows], classes[rows] = errors.objects[rows], truth.classes[errors.objects[rows]]
        left = objects - unseen if kind == MISS else objects
        aps = Ranking(classes, claimed).aps(left, RECALL_POINTS[matches.rules.metric])
        # As in TIDE, a class that is left with only false detections stays in the mean.
        tried = np.bincount(classes[claimed != IGNORED], minlength=len(objects))
        costs[name] = max(mean_ap(aps, objects * (left + tried)) - ap, 0.0)
    return costs


def find_suspects(matches: Matches, conf: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The false detections that the labels may be to blame for, the surest first.

    For each, also the object whose label is in doubt, or -1, and whether it fits that but for its class.
    """
    own, other, found_with = matches.of_own_class, matches.of_other_class, np.append(matches.found_with, np.inf)
    on_other = (other.objects >= 0) & (other.ious >= matches.rules.iou)
    is_duplicate = own.ious >= matches.rules.iou
    is_second_guess = on_other & (found_with[other.objects] >= matches.detections.scores)
    is_near_miss = ~on_other & (found_with[own.objects] < conf)
    unexplained = matches.false(min(conf, _SURE)) & ~(is_duplicate | is_second_guess | is_near_miss)
    rows = np.flatnonzero(unexplained)[: 4 * MOST_SUSPECTS]
    rows = rows[~_repeats(matches, rows)][:MOST_SUSPECTS]
    near_other = (own.objects < 0) & (other.ious >= _POOR_FIT_IOU) & (found_with[other.objects] < conf)
    doubted = np.select([on_other | near_other, own.ious >= _NEIGHBOUR_IOU], [other.objects, own.objects], -1)
    return rows, doubted[rows], on_other[rows]


def _repeats(matches: Matches, rows: np.ndarray) -> np.ndarray:
    """Which of these detections lie on an earlier one."""
    found, truth, none = matches.detections[rows].only_boxes(), matches.truth, np.zeros(len(rows), bool)
    boxes = Truth(truth.image_ids, truth.class_names, found.images, found.classes, found.boxes, none, none)
    later, earlier, _ = find_overlaps(boxes, found, _SAME_THING_IOU, voc=True)
    return np.isin(np.arange(len(rows)), later[earlier < later])
