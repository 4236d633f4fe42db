"""Models that give each object once, and so need no NMS. Give `detect` an `iou` of 1 for them."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from transforms_lib.detection.models import shapes_of
from transforms_lib.detection.predictions import Predictions, Size


@dataclasses.dataclass(frozen=True)
class DetrModel:
    """N × Q × (C+1) logits for a softmax, the last for no object, and N × Q × 4 of centre and size as fractions."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        logits, boxes = logits_and_boxes(outputs)
        _expect_columns(logits, self.num_classes + 1, f"{self.num_classes} classes, and no object")
        return _queries(boxes, logits.float().softmax(2)[..., :-1], input_size)


@dataclasses.dataclass(frozen=True)
class RtDetrModel:
    """N × Q × C logits for a sigmoid, and DETR's boxes.

    Ultralytics exports one tensor of the boxes and either C probabilities or, since 8.4, a score and a class.
    """

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        if len(outputs) == 1 and ends_in_classes(outputs[0]):
            return _queries(outputs[0][..., :4], _by_class(outputs[0].float(), self.num_classes), input_size)
        if len(outputs) == 1:
            _expect_columns(outputs[0], 4 + self.num_classes, f"4 + {self.num_classes} classes")
            return _queries(outputs[0][..., :4], outputs[0][..., 4:].float(), input_size)
        logits, boxes = logits_and_boxes(outputs)
        _expect_columns(logits, self.num_classes, "one for each class")
        return _queries(boxes, logits.float().sigmoid(), input_size)


@dataclasses.dataclass(frozen=True)
class EndToEndModel:
    """N × K × 6: corners in network pixels, score and class. A row whose score is 0 or less is padding."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        if len(outputs) != 1 or outputs[0].ndim != 3 or outputs[0].shape[2] != 6:
            raise ValueError(f"expected one tensor of K × 6 for an image, but got {shapes_of(outputs)}")
        rows = outputs[0].float()
        rows = rows.masked_fill(rows[..., 4:5] <= 0, 0)
        if not ends_in_classes(rows):
            raise ValueError("its last column is not a class number, as in a one-class YOLOv5, which is `decoded`")
        low, high = rows[..., :2], rows[..., 2:4]
        columns = [(low + high) / 2, high - low, _by_class(rows, self.num_classes)]
        return Predictions(torch.cat(columns, 2).transpose(1, 2), has_objectness=False)


def ends_in_classes(rows: Tensor) -> bool:
    """Whether they are N × K × 6 with whole numbers last, as probabilities never all are."""
    return rows.ndim == 3 and rows.shape[2] == 6 and bool((rows[..., 5] == rows[..., 5].round()).all())


def _by_class(rows: Tensor, count: int) -> Tensor:
    """N × K × `count`, with each row's score in the column of its class."""
    scores, classes = rows[..., 4:5], rows[..., 5:]
    if classes.numel() and not 0 <= classes.min() <= classes.max() < count:
        stray = classes.min() if classes.min() < 0 else classes.max()
        raise ValueError(f"expected classes from 0 to {count - 1}, but got {stray:g}")
    return rows.new_zeros((*rows.shape[:2], count)).scatter_(2, classes.long(), scores)


def logits_and_boxes(outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """In either order. Where both have four columns, the boxes are those nearer to being fractions."""
    tables = [output for output in outputs if output.ndim == 3 and output.numel()]
    fours = [table for table in tables if table.shape[2] == 4]
    boxes = min(fours, key=lambda table: float((table - 0.5).abs().max()), default=None)
    for table in tables:
        if boxes is not None and table is not boxes and table.shape[1] == boxes.shape[1]:
            return table, boxes
    raise ValueError(f"expected logits of Q × C and boxes of Q × 4 for an image, but got {shapes_of(outputs)}")


def _expect_columns(table: Tensor, columns: int, meaning: str) -> None:
    if table.ndim != 3 or table.shape[2] != columns:
        raise ValueError(f"expected Q × {columns} for an image ({meaning}), but got {shapes_of([table])}")


def _queries(boxes: Tensor, probabilities: Tensor, input_size: Size) -> Predictions:
    pixels = boxes.float() * probabilities.new_tensor(input_size * 2)
    return Predictions(torch.cat([pixels, probabilities], dim=2).transpose(1, 2), has_objectness=False)
