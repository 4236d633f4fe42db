"""Detections as parallel numpy arrays, which needs no torch. Boxes are n × 4 of x1, y1, x2, y2."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

CONFIDENT = 0.25  # a score that is seldom given by chance
LABELS = {"segm": "masks", "keypoints": "keypoints", "obb": "corners"}  # the column of each --iou-type
OF_INPUT = "of_input"  # a further key of an RLE that is still in the pixels of the model's input

T = TypeVar("T")
Rows = np.ndarray | slice | list[int]


@dataclasses.dataclass(frozen=True)
class Detections:
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    masks: np.ndarray | None = None  # COCO RLE dictionaries
    keypoints: np.ndarray | None = None  # n × k × 3 of x, y and a value that is not used
    corners: np.ndarray | None = None  # n × 4 × 2 of oriented boxes, which `boxes` enclose

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Rows) -> "Detections":
        return with_rows(self, rows, vars(self))

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        filled = [part for part in parts if len(part)] or parts[:1]  # an empty one may not know its arrays' shapes
        present = (name for name, column in vars(filled[0]).items() if column is not None)
        return cls(**{name: np.concatenate([getattr(part, name) for part in filled]) for name in present})

    def rounded(self) -> "Detections":
        """As a results file has them, so that the file gives the same figures again."""
        points = {
            name: column.round(4) for name in ("keypoints", "corners") if (column := getattr(self, name)) is not None
        }
        return dataclasses.replace(self, boxes=self.boxes.round(4), scores=self.scores.round(9), **points)

    def only_boxes(self) -> "Detections":
        return Detections(self.images, self.classes, self.boxes, self.scores)

    @property
    def iou_type(self) -> str:
        return next((name for name, label in LABELS.items() if getattr(self, label) is not None), "bbox")


NOTHING = Detections(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 4)), np.zeros(0))


def with_rows(table: T, rows: Rows, columns: Iterable[str]) -> T:
    chosen = {name: column[rows] for name in columns if (column := getattr(table, name)) is not None}
    return dataclasses.replace(table, **chosen)  # type: ignore[type-var]


def as_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)
