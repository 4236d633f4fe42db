"""Scoring boxes. Every kind of detection has a box, so the other tasks start from this one."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from transforms_lib.detection.detections import Detections, as_xywh
from transforms_lib.evaluation.tables import Truth
from transforms_lib.evaluation.tasks.base import Task
from transforms_lib.images.geometry import Geometry
from transforms_lib.records import Sample

if TYPE_CHECKING:
    from transforms_lib.sources.parsers.predictions import Result

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from rows of detections and of objects to their overlaps
IOU_ROWS: dict[str, slice | int] = {"": slice(None), "50": 0, "75": 5}
SIZES = {"s": 1, "m": 2, "l": 3}  # places in COCO's areas, after that of all


class Accumulated(NamedTuple):
    """With -1 where a class has no object of a size."""

    aps: np.ndarray  # area × IoU × class, at the highest cap
    recalls: np.ndarray  # area × cap × IoU × class
    curves: np.ndarray  # class × recall, for any area at IoU 0.5


class Boxes(Task):
    title = "boxes"
    metrics: tuple[str, ...] = ("coco", "lvis", "voc", "voc07")
    scored_det = 100  # the detections that count for an image and class
    overlaps_within_boxes = True  # so that distant pairs need not be measured

    # The detections

    def from_results(
        self, results: Sequence["Result"], images: Sequence[Sample | None], truth: Truth, path: str
    ) -> dict[str, np.ndarray]:
        """Its columns of `Detections`. It may also set a result's box. None stands for an image that is left out."""
        return {}

    def from_prediction(
        self, found: Detections, own: np.ndarray, geometry: Geometry, keypoint_names: Mapping[int, Sequence[str]]
    ) -> Detections:
        """With a model's `own` label for each, from the pixels of its input. Raises ValueError if that is unfit."""
        return found

    # The figures

    def measure(self, truth: Truth, detections: Detections) -> Measure:
        return box_overlaps(truth, detections, truth.ignored.astype(bool))

    def voc_measure(self, truth: Truth, detections: Detections) -> Measure:
        """The overlap where VOC's rules of matching hold."""
        return box_overlaps(truth, detections, np.zeros(len(truth.ignored), bool), is_inclusive=True)

    def areas(self, detections: Detections) -> np.ndarray:
        return as_xywh(detections.boxes)[:, 2:].prod(1)

    def caps(self, most: int) -> list[int]:
        return [*(cap for cap in (1, 10, 100) if cap < most), most]

    def figures(self, table: Accumulated, caps: Sequence[int]) -> dict[str, np.ndarray]:
        """The cells of which each figure is the mean."""
        return {
            **{f"AP{iou}": table.aps[0, rows] for iou, rows in IOU_ROWS.items()},
            **{f"AP{size}": table.aps[area] for size, area in SIZES.items()},
            **{f"AR{cap}": table.recalls[0, place] for place, cap in enumerate(caps)},
            **{f"AR{size}": table.recalls[area, -1] for size, area in SIZES.items()},
        }

    # The drawing

    def lines(self, table: Detections, row: int) -> list[np.ndarray]:
        """The points (N, 2) of each line that shows a row in the place of its box."""
        return []


def box_overlaps(truth: Truth, detections: Detections, crowds: np.ndarray, is_inclusive: bool = False) -> Measure:
    """The overlap with a crowd is the share of the detection that lies in it. An inclusive width counts both edges."""
    from hotcoco import mask

    more = np.array([0.0, 0.0, is_inclusive, is_inclusive])
    found, known = as_xywh(detections.boxes) + more, as_xywh(truth.boxes) + more
    return lambda rows, objects: mask.bbox_iou(found[rows], known[objects], crowds[objects])
