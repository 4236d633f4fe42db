"""Truth, detections and scores as parallel numpy arrays.

Images and classes are positions in `Truth.image_ids` and `Truth.class_names`, so no figure depends
on anybody's ids. Boxes are n × 4 of x1, y1, x2, y2.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

RECALLS = np.linspace(0, 1, 101)


@dataclasses.dataclass(frozen=True)
class Detections:
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    masks: np.ndarray | None = None  # COCO RLE dictionaries

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Detections":
        masks = None if self.masks is None else self.masks[rows]
        return Detections(self.images[rows], self.classes[rows], self.boxes[rows], self.scores[rows], masks)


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

    def objects(self, rows: Any) -> "Truth":
        """The same images and classes with only these objects."""
        columns = ("images", "classes", "boxes", "areas", "ignored", "masks")
        present = {name: column for name in columns if (column := getattr(self, name)) is not None}
        return dataclasses.replace(self, **{name: column[rows] for name, column in present.items()})

    def objects_per_class(self) -> np.ndarray:
        return np.bincount(self.classes[~self.ignored], minlength=len(self.class_names))


class ClassScore(NamedTuple):
    ap: float
    precisions: np.ndarray  # at each of RECALLS; for COCO, at IoU 0.5


class Scores(NamedTuple):
    figures: dict[str, float]
    per_class: dict[int, ClassScore]  # only the classes that have an object that counts


def as_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)
