"""DETR, with a softmax over its classes. It needs no NMS, so give `detect` an `iou` of 1."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from transforms_lib.detection.coco_classes import COCO_IDS
from transforms_lib.detection.heads import Head, MisreadError, shapes_of
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class DetrModel(Head):
    """N × Q × (C+1) logits for a softmax, the last for no object, and N × Q × 4 of centre and size as fractions."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        logits, boxes = logits_and_boxes(outputs)
        expect_columns(logits, self.num_classes + 1, f"{self.num_classes} classes, and no object")
        return queries(boxes, logits.float().softmax(2)[..., :-1], input_size)

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return logits_and_boxes(outputs)[0].shape[2] - 1

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        return logit_columns(shapes) - 1 in (shapes.classes, COCO_IDS)

    def refuse_misreading(self, outputs: Sequence[Tensor]) -> None:
        logits = logits_and_boxes(outputs)[0]
        best, column = logits.max(2)
        if (best < 0).float().mean() > 0.5 > (column == logits.shape[2] - 1).float().mean():
            raise MisreadError(
                "have no column for no object, so they are for a sigmoid, as RF-DETR's. Give --head rtdetr"
            )


def logit_columns(shapes: Shapes) -> int:
    """0 unless the first two tables are logits and boxes."""
    tables = shapes.tables
    if len(tables) < 2 or tables[0][0] != tables[1][0] or 4 not in (tables[0][1], tables[1][1]):
        return 0
    return (tables[0][1] if tables[1][1] == 4 else tables[1][1]) or 0


def logits_and_boxes(outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """In either order. Where both have four columns, the boxes are those nearer to being fractions."""
    tables = [output for output in outputs if output.ndim == 3 and output.numel()]
    fours = [table for table in tables if table.shape[2] == 4]
    boxes = min(fours, key=lambda table: float((table - 0.5).abs().max()), default=None)
    for table in tables:
        if boxes is not None and table is not boxes and table.shape[1] == boxes.shape[1]:
            return table, boxes
    raise ValueError(f"expected logits of Q × C and boxes of Q × 4 for an image, but got {shapes_of(outputs)}")


def expect_columns(table: Tensor, columns: int, meaning: str) -> None:
    if table.ndim != 3 or table.shape[2] != columns:
        raise ValueError(f"expected Q × {columns} for an image ({meaning}), but got {shapes_of([table])}")


def queries(boxes: Tensor, probabilities: Tensor, input_size: Size) -> Predictions:
    pixels = boxes.float() * probabilities.new_tensor(input_size * 2)
    return Predictions(torch.cat([pixels, probabilities], dim=2).transpose(1, 2), has_objectness=False)
