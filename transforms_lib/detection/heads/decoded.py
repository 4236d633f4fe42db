"""Any model that decodes its own boxes and has an objectness, as YOLOv5's exports do."""

import dataclasses
from collections.abc import Sequence

from torch import Tensor

from transforms_lib.detection.heads import Head, MisreadError, only_output
from transforms_lib.detection.heads.yolox import LARGEST_RAW, likeliest
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes, anchors_for
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class DecodedModel(Head):
    """N × M × (5+C): centre and size in network pixels, then probabilities."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        return Predictions(only_output(outputs, axis=2, leading=5, num_classes=self.num_classes).transpose(1, 2))

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return outputs[0].shape[2] - 5

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        """With one anchor to a cell, it could as well be YOLOX's raw boxes."""
        (rows, columns), size = shapes.only, shapes.input_size
        has_three = size and rows and anchors_for(rows, size) == 3
        return bool(has_three or (shapes.is_named and columns - 5 == shapes.classes))

    def refuse_misreading(self, outputs: Sequence[Tensor]) -> None:
        if not (rows := outputs[0]).numel():
            return
        if (rows[..., 2:4] < 0).float().mean() > 0.001 and rows[..., :4].max() <= LARGEST_RAW:
            raise MisreadError(
                "are not decoded, since some sizes are negative. For YOLOX's raw boxes, give --head yolox"
            )
        if rows.shape[2] == 6 and likeliest(rows)[:, 4].max() > 0.5 and not rows[..., 5].any():
            raise MisreadError("end in a class number, and not in a probability. Give --head end2end")
