"""Mask2Former and MaskFormer, whose queries have a mask and no box. They need no NMS."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from transforms_lib.detection.heads import Head, shapes_of
from transforms_lib.detection.heads.detr import expect_columns, queries
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class Mask2FormerModel(Head):
    """N × Q × (C+1) logits for a softmax, the last for no object, and N × Q × h × w logits of masks over the input."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        """The best Q pairs of a query and a class, each scored lower by how unsure its mask is."""
        logits, masks = _logits_and_masks(outputs)
        expect_columns(logits, self.num_classes + 1, f"{self.num_classes} classes, and no object")
        scores, inside = logits.float().softmax(2)[..., :-1], masks > 0
        least = scores.flatten(1).topk(scores.shape[1]).values[:, -1, None, None]
        sureness = torch.stack([(own.float().sigmoid() * (own > 0)).sum((1, 2)) for own in masks])
        sureness /= inside.sum((2, 3)) + 1e-6
        (x, width), (y, height) = _extent(inside.any(2)), _extent(inside.any(3))
        return queries(
            torch.stack([x, y, width, height], 2), scores * (scores >= least) * sureness[..., None], input_size
        )

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return _logits_and_masks(outputs)[0].shape[2] - 1

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        rows, columns = shapes.only
        has_masks = any(len(shape) == 3 and shape[0] == rows for shape in shapes.outputs)
        return has_masks and columns - 1 == shapes.classes


def _logits_and_masks(outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    logits, masks = (next((each for each in outputs if each.ndim == axes), None) for axes in (3, 4))
    if logits is None or masks is None or logits.shape[1] != masks.shape[1]:
        raise ValueError(f"expected logits of Q × C and masks of Q × h × w for an image, but got {shapes_of(outputs)}")
    return logits, masks


def _extent(filled: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the length, as fractions. A scaled mask may reach half a cell further each way."""
    cells = filled.shape[-1]
    first, end = filled.byte().argmax(-1) - 0.5, cells - filled.flip(-1).byte().argmax(-1) + 0.5
    return (first + end) / (2 * cells), (end - first) / cells
