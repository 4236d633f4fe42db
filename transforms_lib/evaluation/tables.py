"""Ground truth and scores as parallel numpy arrays.

Images and classes are positions in `Truth.image_ids` and `Truth.class_names`, so no figure depends
on anybody's ids. Boxes are n × 4 of x1, y1, x2, y2.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import Rows, with_rows

RECALLS = np.linspace(0, 1, 101)
# How far COCO's annotators differed on each of a person's keypoints, as a share of the person's size.
PERSON_SIGMAS = tuple(np.divide([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89], 1000).tolist())


@dataclasses.dataclass(frozen=True)
class Truth:
    image_ids: list[str]  # of equal scores, the detection in the earlier image ranks first
    class_names: list[str]
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    ignored: np.ndarray  # crowds and difficult objects, which count neither as found nor as missed
    masks: np.ndarray | None = None  # COCO RLE dictionaries
    keypoints: np.ndarray | None = None  # n × k × 3 of x, y and visibility; only where they are scored
    sigmas: tuple[float, ...] = PERSON_SIGMAS
    # In a federated dataset such as LVIS: the `groups` in which every object is labelled, and each class's r, c or f.
    exhaustive: np.ndarray | None = None
    frequencies: tuple[str, ...] = ()
    corners: np.ndarray | None = None  # n × 4 × 2 of oriented boxes

    def objects(self, rows: Rows) -> "Truth":
        """The same images and classes with only these objects."""
        return with_rows(
            self, rows, ("images", "classes", "boxes", "areas", "ignored", "masks", "keypoints", "corners")
        )

    @property
    def counted(self) -> np.ndarray:
        """For each object, whether it is there to be found."""
        return ~self.ignored if self.keypoints is None else ~self.ignored & (self.keypoints[..., 2] > 0).any(1)

    def objects_per_class(self) -> np.ndarray:
        return np.bincount(self.classes[self.counted], minlength=len(self.class_names))


class ClassScore(NamedTuple):
    ap: float
    precisions: np.ndarray  # at each of RECALLS; for COCO, at IoU 0.5


class Scores(NamedTuple):
    figures: dict[str, float]
    per_class: dict[int, ClassScore]  # only the classes that have an object that counts


def rows_of_each(values: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number below `count`, the rows that hold it, in their order."""
    return np.split(stable_order(values), np.cumsum(np.bincount(values.astype(int), minlength=count)))[:count]


def stable_order(values: np.ndarray) -> np.ndarray:
    """Of images or classes. In the smallest signed type that holds them, numpy sorts ten times as fast."""
    return np.argsort(values.astype(np.min_scalar_type(-1 - int(values.max(initial=0)))), kind="stable")
