"""YOLOv8 and Ultralytics' later models, which have no objectness."""

import dataclasses
from collections.abc import Sequence

from torch import Tensor

from transforms_lib.detection.heads import Head, only_output
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes, anchors_for
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class Yolov8Model(Head):
    """N × (4+C) × M: centre and size in network pixels, then probabilities."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        values = only_output(outputs, axis=1, leading=4, num_classes=self.num_classes)
        return Predictions(values, has_objectness=False)

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return outputs[0].shape[1] - 4

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        (rows, columns), size = shapes.only, shapes.input_size
        fits_grids = size and 0 < rows < columns and anchors_for(columns, size)
        return bool(fits_grids or (shapes.classes and rows == shapes.classes + 4))
