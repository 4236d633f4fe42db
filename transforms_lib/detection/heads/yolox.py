"""YOLOX, whose boxes are still to be decoded."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from transforms_lib.detection.heads import Head, MisreadError, grid_of, only_output
from transforms_lib.detection.predictions import BoxCoding, Predictions, grid_table, unchanged
from transforms_lib.images.geometry import Size

_YOLOX_STRIDES = (8, 16, 32)
LARGEST_RAW = 16  # of a likely box's offset in cells, and of the logarithm of its size
_SMALLEST_MEAN_RAW_SIZE = 0.5  # of logarithms of which none is negative


@dataclasses.dataclass(frozen=True)
class YoloxModel(Head):
    """N × M × (5+C): raw boxes for strides 8, 16 and 32, then probabilities."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        values = only_output(outputs, axis=2, leading=5, num_classes=self.num_classes).transpose(1, 2)
        return Predictions(values, _yolox_coding(values.shape[2], input_size, values.device))

    @staticmethod
    def classes_in(outputs: Sequence[Tensor]) -> int:
        return outputs[0].shape[2] - 5

    def refuse_misreading(self, outputs: Sequence[Tensor]) -> None:
        if not outputs[0].numel():
            return
        sizes = outputs[0][..., 2:4].float()
        as_fractions = sizes.min() > 0 and sizes.mean() < _SMALLEST_MEAN_RAW_SIZE
        if as_fractions or likeliest(outputs[0])[:, :4].max() > LARGEST_RAW:
            raise MisreadError("are already decoded, and not YOLOX's raw boxes. Give --head decoded")


@functools.lru_cache(maxsize=64)
def _yolox_coding(boxes: int, input_size: Size, device: torch.device) -> BoxCoding:
    grids = {stride: grid_of(input_size, stride, max(_YOLOX_STRIDES)) for stride in _YOLOX_STRIDES}
    expected = sum(map(math.prod, grids.values()))
    if boxes != expected:
        raise ValueError(f"expected {expected} boxes for an input of {input_size[0]}x{input_size[1]}, but got {boxes}")
    tables = [grid_table(grid, (stride, stride), torch.full((1, 2), float(stride))) for stride, grid in grids.items()]
    return BoxCoding(torch.cat(tables).to(device), unchanged, torch.exp)


def likeliest(rows: Tensor) -> Tensor:
    """Each image's row of the highest objectness."""
    return rows[torch.arange(len(rows)), rows[..., 4].argmax(1)]
