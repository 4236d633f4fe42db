"""A module for each layout of a detector's outputs. `settings.registry.HEADS` lists them, and this is their base."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

from torch import Tensor

from transforms_lib.detection.coco_classes import COCO_IDS
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.shapes import Shapes
from transforms_lib.images.geometry import Size
from transforms_lib.settings.prediction import PredictionSettings


class MisreadError(ValueError):
    """Outputs that have the shape of one head and the values of another. Its text follows "the outputs"."""


class Head:
    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        """Raises ValueError, with the expected and the actual shape, for outputs that do not fit."""
        raise NotImplementedError

    def refuse_misreading(self, outputs: Sequence[Tensor]) -> None:
        """Raises MisreadError for outputs that fit, and would score low in silence."""

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        """Only where no other head has the same."""
        return False

    @classmethod
    def chooser(cls, settings: PredictionSettings, classes: int | None) -> Callable[[Sequence[Tensor]], Self]:
        """From a batch's outputs to their head. Without `classes`, the outputs say how many there are."""
        return functools.partial(cls._for_outputs, settings, classes)

    @classmethod
    def _for_outputs(cls, settings: PredictionSettings, classes: int | None, outputs: Sequence[Tensor]) -> Self:
        found = 1
        with contextlib.suppress(IndexError):  # `predictions` will say what shape it expects
            found = max(1, cls.classes_in(outputs))
        by_coco_id = settings.has_fractions and found == COCO_IDS and not settings.names
        is_own = by_coco_id or not classes or (cls.has_spare_class(outputs) and found == classes + 1)
        return cls(found if is_own else classes)  # type: ignore[call-arg]

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        raise NotImplementedError

    @staticmethod
    def has_spare_class(outputs: Sequence[Tensor]) -> bool:
        """Whether one column more than there are classes is in order."""
        return False


def shapes_of(outputs: Sequence[Tensor]) -> str:
    return ", ".join(" × ".join(map(str, output.shape[1:])) for output in outputs) or "none"


def only_output(outputs: Sequence[Tensor], axis: int, leading: int, num_classes: int) -> Tensor:
    fields = leading + num_classes
    if len(outputs) != 1 or outputs[0].ndim != 3 or outputs[0].shape[axis] != fields:
        expected = f"M × {fields}" if axis == 2 else f"{fields} × M"
        raise ValueError(
            f"expected one tensor of {expected} for an image ({leading} + {num_classes} classes), "
            f"but got {shapes_of(outputs)}"
        )
    return outputs[0]


def grid_of(input_size: Size, stride: int, multiple: int) -> Size:
    width, height = (math.ceil(side / multiple) * multiple // stride for side in input_size)
    return width, height
