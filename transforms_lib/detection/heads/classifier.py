"""Classifiers, with a value for each class of a whole image."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection.detections import Detections
from transforms_lib.detection.heads import Head, shapes_of
from transforms_lib.detection.shapes import Shapes

TOP = 5


@dataclasses.dataclass(frozen=True)
class ClassifierModel(Head):
    """N × C logits or probabilities. For two classes it may be N × 1, which is for the second."""

    num_classes: int

    def classify(self, outputs: Sequence[Tensor], single_label: bool, most: int | None = None) -> Detections:
        """The likeliest classes, with probabilities. With several labels it is all, with their values as they are."""
        values = outputs[0].flatten(1).float() if outputs[0].ndim > 1 else outputs[0][:, None].float()
        if not values.isfinite().all():
            raise ValueError("it has NaN or an infinity")
        is_fraction = ((values >= 0) & (values <= 1)).all(1, keepdim=True)
        if single_label and values.shape[1] == 1 and self.num_classes == 2:
            second = torch.where(is_fraction.all(), values, values.sigmoid())
            values, is_fraction = torch.cat([1 - second, second], 1), torch.ones_like(is_fraction)
        if values.shape[1] != self.num_classes:
            raise ValueError(f"expected {self.num_classes} values for an image, but got {shapes_of(outputs)}")
        order = values.argsort(dim=1, descending=True, stable=True)[:, : most or (TOP if single_label else None)]
        if single_label:
            values = torch.where(
                is_fraction & ((values.sum(1, keepdim=True) - 1).abs() < 0.02), values, values.softmax(1)
            )
        scores, classes = values.gather(1, order).numpy(force=True).astype(float), order.numpy(force=True)
        images = np.arange(len(order)).repeat(order.shape[1])
        return Detections(images, classes.ravel(), np.zeros((len(images), 4)), scores.ravel())

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return outputs[0][0].numel()

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        return list(map(len, shapes.outputs)) == [1]
