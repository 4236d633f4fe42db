"""Which detections overlap which objects. Only the pairs that do are kept, so a dense scene stays small."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError
from transforms_lib.evaluation.tables import Truth, rows_of_each
from transforms_lib.evaluation.tasks import task_of

FREE_PAIRS, PAIRS_A_BOX = 2_000_000, 10  # that may overlap in all, which keeps the work in step with the input
_PAIRS_AT_ONCE = 50_000


class Overlaps(NamedTuple):
    detections: np.ndarray
    objects: np.ndarray
    ious: np.ndarray

    def where(self, pairs: np.ndarray) -> "Overlaps":
        return Overlaps(*(column[pairs] for column in self))

    def of_same_class(self, truth: Truth, detections: Detections) -> np.ndarray:
        return truth.classes[self.objects] == detections.classes[self.detections]

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of `count` detections, the first of the objects that it overlaps most and the IoU; or -1 and 0."""
        ious, none = np.zeros(count), np.iinfo(int).max
        np.maximum.at(ious, self.detections, self.ious)
        best, objects = self.where(self.ious == ious[self.detections]), np.full(count, none)
        np.minimum.at(objects, best.detections, best.objects)
        return np.where(objects == none, -1, objects), ious


def find_overlaps(truth: Truth, detections: Detections, least: float, *, voc: bool = False) -> Overlaps:
    """The pairs of one image, whatever their classes, with an overlap of `least` or more.

    It is the task's own overlap: that for COCO's rules, or with `voc` that for VOC's.
    """
    task = task_of(detections.iou_type)
    measure = (task.voc_measure if voc else task.measure)(truth, detections)
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    pairs, limit = 0, FREE_PAIRS + PAIRS_A_BOX * (len(detections) + len(truth.images))
    by_image = (rows_of_each(table.images, len(truth.image_ids)) for table in (detections, truth))
    for image_id, in_image, all_objects in zip(truth.image_ids, *by_image, strict=True):
        for rows, objects in _blocks(truth, detections, in_image, all_objects, task.overlaps_within_boxes):
            ious = measure(rows, objects)
            row, column = np.nonzero(ious >= least)
            found.append((rows[row], objects[column], ious[row, column]))
            if (pairs := pairs + len(row)) > limit:
                raise InputError(
                    f"Over {limit:,} pairs of a detection and an object overlap, and that is the limit. Image "
                    f"{image_id} has {len(in_image):,} detections and {len(all_objects):,} objects. "
                    "Remove repeated boxes with NMS, or keep fewer with --max-det."
                )
    return Overlaps(*map(np.concatenate, zip(*found, strict=True)))


def _blocks(
    truth: Truth, detections: Detections, rows: np.ndarray, objects: np.ndarray, by_boxes: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """An image's matrix, whole if it is small. Otherwise each half of its detections, with the objects within reach."""
    if len(rows) * len(objects) > _PAIRS_AT_ONCE and len(rows) > 1:
        corners, known = detections.boxes[rows, :2], truth.boxes[objects]
        for half in np.array_split(rows[np.argsort(corners[:, np.ptp(corners, axis=0).argmax()])], 2):
            low, high = detections.boxes[half, :2].min(0) - 1, detections.boxes[half, 2:].max(0) + 1
            near = ((known[:, :2] <= high) & (known[:, 2:] >= low)).all(1)
            yield from _blocks(truth, detections, half, objects[near] if by_boxes else objects, by_boxes)
    elif len(rows) and len(objects):
        yield rows, objects
