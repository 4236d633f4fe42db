"""RT-DETR, RF-DETR and the other transformers with a sigmoid for each class. They need no NMS."""

import dataclasses
from collections.abc import Sequence

from torch import Tensor

from transforms_lib.detection.coco_classes import COCO_IDS
from transforms_lib.detection.heads import Head
from transforms_lib.detection.heads.detr import expect_columns, logit_columns, logits_and_boxes, queries
from transforms_lib.detection.heads.end2end import EndToEndModel, by_class, ends_in_classes
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class RtDetrModel(Head):
    """N × Q × C logits for a sigmoid, and DETR's boxes.

    Ultralytics exports one tensor of the boxes and either C probabilities or, since 8.4, a score and a class.
    """

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        if len(outputs) == 1 and ends_in_classes(outputs[0]):
            return queries(outputs[0][..., :4], by_class(outputs[0].float(), self.num_classes), input_size)
        if len(outputs) == 1:
            expect_columns(outputs[0], 4 + self.num_classes, f"4 + {self.num_classes} classes")
            return queries(outputs[0][..., :4], outputs[0][..., 4:].float(), input_size)
        logits, boxes = logits_and_boxes(outputs)
        expect_columns(logits, self.num_classes, "one for each class")
        return queries(boxes, logits.float().sigmoid(), input_size)

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        if len(outputs) > 1:
            return logits_and_boxes(outputs)[0].shape[2]
        return EndToEndModel.classes_in(outputs) if ends_in_classes(outputs[0]) else outputs[0].shape[2] - 4

    @staticmethod
    def has_spare_class(outputs: Sequence[Tensor]) -> bool:
        return len(outputs) > 1  # as RF-DETR does

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        return logit_columns(shapes) in (shapes.classes, COCO_IDS)
