"""Models that give finished detections, as YOLOv10 and torchvision do. They need no NMS."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from transforms_lib.detection.heads import Head, MisreadError, shapes_of
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes
from transforms_lib.images.geometry import Size

_MOST_CLASSES = 100_000  # where only a column of class numbers says how many there are


@dataclasses.dataclass(frozen=True)
class EndToEndModel(Head):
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
        columns = [(low + high) / 2, high - low, by_class(rows, self.num_classes)]
        return Predictions(torch.cat(columns, 2).transpose(1, 2), has_objectness=False)

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return min(int(outputs[0][..., 5].nan_to_num().max()) + 1, _MOST_CLASSES) if outputs[0].numel() else 1

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        """Several names tell a class number from the probability of an only class."""
        return shapes.is_named and shapes.only[1] == 6

    def refuse_misreading(self, outputs: Sequence[Tensor]) -> None:
        found = outputs[0][outputs[0][..., 4] > 0]
        if (found[:, 2:4] < found[:, :2]).any(1).float().mean() > 0.25 and found[:, :4].max() <= 1:
            raise MisreadError("have centres and sizes, and not corners. For Ultralytics' RT-DETR, give --head rtdetr")


def ends_in_classes(rows: Tensor) -> bool:
    """Whether they are N × K × 6 with whole numbers last, as probabilities never all are."""
    return rows.ndim == 3 and rows.shape[2] == 6 and bool((rows[..., 5] == rows[..., 5].round()).all())


def by_class(rows: Tensor, count: int) -> Tensor:
    """N × K × `count`, with each row's score in the column of its class."""
    scores, classes = rows[..., 4:5], rows[..., 5:]
    if classes.numel() and not 0 <= classes.min() <= classes.max() < count:
        stray = classes.min() if classes.min() < 0 else classes.max()
        raise ValueError(f"expected classes from 0 to {count - 1}, but got {stray:g}")
    return rows.new_zeros((*rows.shape[:2], count)).scatter_(2, classes.long(), scores)
