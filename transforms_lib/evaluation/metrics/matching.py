"""Match detections to objects as the VOC devkit does: each tries only the object it overlaps most."""

from typing import NamedTuple

import numpy as np

from transforms_lib.evaluation.metrics.tables import Detections, Truth

NO_OBJECT, IGNORED = -1, -2
CONFIDENT = 0.25
_PAIRS_AT_ONCE = 250_000


def ranked(detections: Detections) -> Detections:
    """Best first. Of equal scores, the earlier image comes first, and then the earlier row."""
    return detections[np.lexsort((detections.images, -detections.scores))]


def match(truth: Truth, detections: Detections, iou: float, *, any_class: bool = False) -> np.ndarray:
    """For each of the `ranked` detections, the row of the object that it claims, NO_OBJECT or IGNORED."""
    nearest, overlaps = _nearest_objects(truth, detections, any_class)
    hits = np.flatnonzero((nearest >= 0) & (overlaps >= iou))
    claimed = np.full(len(detections), NO_OBJECT)
    objects, first = np.unique(nearest[hits], return_index=True)
    claimed[hits[first]] = objects
    claimed[hits[truth.ignored[nearest[hits]]]] = IGNORED
    return claimed


class Outcomes(NamedTuple):
    """One row for each matched pair, missed object and false detection. -1 stands for background."""

    images: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


def outcomes(truth: Truth, detections: Detections, iou: float) -> Outcomes:
    """Match the detections that score CONFIDENT or more to objects, whatever their class."""
    confident = ranked(detections[detections.scores >= CONFIDENT])
    claimed = match(truth, confident, iou, any_class=True)
    confident, claimed = confident[claimed != IGNORED], claimed[claimed != IGNORED]
    missed = ~truth.ignored
    missed[claimed[claimed >= 0]] = False
    return Outcomes(
        np.concatenate([confident.images, truth.images[missed]]),
        np.concatenate([np.append(truth.classes, -1)[claimed], truth.classes[missed]]),
        np.concatenate([confident.classes, np.full(missed.sum(), -1)]),
    )


def _nearest_objects(truth: Truth, detections: Detections, any_class: bool) -> tuple[np.ndarray, np.ndarray]:
    object_groups, groups = (
        table.images if any_class else table.images * len(truth.class_names) + table.classes
        for table in (truth, detections)
    )
    by_group = np.argsort(object_groups, kind="stable")
    starts = np.searchsorted(object_groups[by_group], groups)
    counts = np.searchsorted(object_groups[by_group], groups, side="right") - starts
    nearest, overlaps = np.full(len(detections), NO_OBJECT), np.zeros(len(detections))
    # Detections with equally many objects to try make a rectangle, which numpy takes whole.
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, min(len(alike), len(alike) * count // _PAIRS_AT_ONCE + 1)):
            tried = by_group[starts[rows, None] + np.arange(count)]
            ious = _inclusive_iou(detections.boxes[rows, None], truth.boxes[tried])
            nearest[rows], overlaps[rows] = tried[np.arange(len(rows)), ious.argmax(1)], ious.max(1)
    return nearest, overlaps


def _inclusive_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = _pixels(np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:]))
    union = _pixels(first[..., :2], first[..., 2:]) + _pixels(second[..., :2], second[..., 2:]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def _pixels(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    sides = np.maximum(high - low + 1.0, 0)
    return sides[..., 0] * sides[..., 1]
