"""Match detections to objects, by COCO's rules or by the VOC devkit's.

A match gives each detection the row of the object that it claims, NO_OBJECT or IGNORED. Detections come `ranked`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import CONFIDENT, Detections
from transforms_lib.evaluation.metrics.overlaps import Overlaps, find_overlaps
from transforms_lib.evaluation.tables import Truth

NO_OBJECT, IGNORED = -1, -2
_NEARLY_ONE = 1 - 1e-10  # which rounding lets equal boxes reach


def ranked(detections: Detections) -> Detections:
    """Best first. Of equal scores, the earlier image comes first, and then the earlier row."""
    return detections[np.lexsort((detections.images, -detections.scores))]


def groups(truth: Truth, table: Truth | Detections) -> np.ndarray:
    """A number for each row's image and class."""
    return table.images.astype(int) * len(truth.class_names) + table.classes


def places(truth: Truth, detections: Detections) -> np.ndarray:
    """For each detection, how many of its image and class rank above it."""
    group = groups(truth, detections)
    order, place = np.lexsort((-detections.scores, group)), np.empty(len(group), int)
    place[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return place


def capped(truth: Truth, detections: Detections, most: int | None) -> Detections:
    """The best `most` of each image and class, in the order given."""
    if most is None or np.bincount(detections.images.astype(int)).max(initial=0) <= most:
        return detections
    return detections[places(truth, detections) < most]


def best_of_each_image(detections: Detections, most: int) -> Detections:
    """In the order given."""
    order = np.lexsort((-detections.scores, detections.images))
    images = detections.images[order]
    return detections[np.sort(order[np.arange(len(order)) - np.searchsorted(images, images) < most])]


def excused(truth: Truth, detections: Detections) -> np.ndarray:
    """For each detection, whether it may lie on an object that no one labelled, and so is never false."""
    if truth.exhaustive is None:
        return np.zeros(len(detections), bool)
    return ~np.isin(groups(truth, detections), truth.exhaustive)


def match_coco(truth: Truth, count: int, overlaps: Overlaps, ious: Sequence[float], counted: np.ndarray) -> np.ndarray:
    """A row for each of `ious`. Each of `count` detections takes the free object that it overlaps most.

    One that is `counted` goes before any that is not, and a crowd is always free.
    """
    pairs = overlaps.where(overlaps.ious >= min(*ious, _NEARLY_ONE))
    pairs = pairs.where(np.lexsort((-pairs.objects, -pairs.ious, ~counted[pairs.objects], pairs.detections)))
    claimed = np.full((len(ious), count), NO_OBJECT, np.int32)
    for own, iou in zip(claimed, ious, strict=True):
        rows, objects, _ = pairs.where(pairs.ious >= min(iou, _NEARLY_ONE))
        chosen: dict[int, int] = {}
        taken = set()
        for row, item, is_crowd in zip(rows.tolist(), objects.tolist(), truth.ignored[objects].tolist(), strict=True):
            if row not in chosen and (is_crowd or item not in taken):
                chosen[row] = item
                taken.add(item)
        objects = np.array(list(chosen.values()), int)
        own[list(chosen)] = np.where(counted[objects], objects, IGNORED)
    return claimed


def match_voc(truth: Truth, count: int, overlaps: Overlaps, iou: float) -> np.ndarray:
    """Each of `count` detections tries only the object that it overlaps most."""
    nearest, ious = overlaps.nearest(count)
    hits = np.flatnonzero((nearest >= 0) & (ious >= min(iou, _NEARLY_ONE)))
    claimed = np.full(count, NO_OBJECT)
    objects, first = np.unique(nearest[hits], return_index=True)
    claimed[hits[first]] = objects
    claimed[hits[~truth.counted[nearest[hits]]]] = IGNORED
    return claimed


class Outcomes(NamedTuple):
    """One row for each matched pair, missed object and false detection. -1 stands for background."""

    images: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


def outcomes(truth: Truth, detections: Detections, iou: float) -> Outcomes:
    """Match the boxes that score CONFIDENT or more to objects, whatever their class."""
    confident = ranked(detections[detections.scores >= CONFIDENT])
    claimed = match_voc(truth, len(confident), find_overlaps(truth, confident, iou, voc=True), iou)
    confident, claimed = confident[claimed != IGNORED], claimed[claimed != IGNORED]
    missed = truth.counted
    missed[claimed[claimed >= 0]] = False
    return Outcomes(
        np.concatenate([confident.images, truth.images[missed]]),
        np.concatenate([np.append(truth.classes, -1)[claimed], truth.classes[missed]]),
        np.concatenate([confident.classes, np.full(missed.sum(), -1)]),
    )
