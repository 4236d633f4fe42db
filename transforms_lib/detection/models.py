"""What each family of YOLO models gives for a batch, checked and arranged as `Predictions`."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from transforms_lib.detection.predictions import BoxCoding, Predictions, Size, grid_table, unchanged
from transforms_lib.detection.yolo_layer import YoloHead

_YOLOX_STRIDES = (8, 16, 32)


class Model(Protocol):
    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        """Raises ValueError, with the expected and the actual shape, for outputs that do not fit."""


@dataclasses.dataclass(frozen=True)
class AnchorModel:
    """YOLOv3, v4 and v5: one raw tensor for each head, in any order."""

    heads: Sequence[YoloHead]

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        if len(outputs) != len(self.heads):
            raise ValueError(f"expected {len(self.heads)} tensors, one for each head, but got {shapes_of(outputs)}")
        heads = sorted(self.heads, key=_coarseness)
        by_size = sorted(outputs, key=lambda output: -math.prod(output.shape[1:]))
        scales = [_anchors_first(head, output) for head, output in zip(heads, by_size, strict=True)]
        grids = tuple((scale.shape[4], scale.shape[3]) for scale in scales)
        coding, column_of_row = _joint_coding(tuple(heads), grids, input_size, outputs[0].device)
        values = torch.cat([anchor for scale in scales for anchor in scale.flatten(3).unbind(1)], dim=2)
        return Predictions(values, coding, logits=True, column_of_row=column_of_row)


@dataclasses.dataclass(frozen=True)
class YoloxModel:
    """N × M × (5+C): raw boxes for strides 8, 16 and 32, then probabilities."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        values = _only_output(outputs, axis=2, leading=5, num_classes=self.num_classes).transpose(1, 2)
        return Predictions(values, _yolox_coding(values.shape[2], input_size, values.device))


@dataclasses.dataclass(frozen=True)
class Yolov8Model:
    """N × (4+C) × M: centre and size in network pixels, then probabilities."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        values = _only_output(outputs, axis=1, leading=4, num_classes=self.num_classes)
        return Predictions(values, has_objectness=False)


@dataclasses.dataclass(frozen=True)
class DecodedModel:
    """N × M × (5+C): centre and size in network pixels, then probabilities."""

    num_classes: int

    def predictions(self, outputs: Sequence[Tensor], input_size: Size) -> Predictions:
        return Predictions(_only_output(outputs, axis=2, leading=5, num_classes=self.num_classes).transpose(1, 2))


def shapes_of(outputs: Sequence[Tensor]) -> str:
    return ", ".join(" × ".join(map(str, output.shape[1:])) for output in outputs) or "none"


def _only_output(outputs: Sequence[Tensor], axis: int, leading: int, num_classes: int) -> Tensor:
    fields = leading + num_classes
    if len(outputs) != 1 or outputs[0].ndim != 3 or outputs[0].shape[axis] != fields:
        expected = f"M × {fields}" if axis == 2 else f"{fields} × M"
        raise ValueError(
            f"expected one tensor of {expected} for an image ({leading} + {num_classes} classes), "
            f"but got {shapes_of(outputs)}"
        )
    return outputs[0]


def _coarseness(head: YoloHead) -> float:
    """Without a known stride, the smallest anchors belong to the finest grid."""
    return head.stride or sum(math.prod(head.anchors[index]) for index in head.mask) / len(head.mask)


def _anchors_first(head: YoloHead, output: Tensor) -> Tensor:
    """A view as N × A × (5+C) × H × W."""
    anchors, fields = len(head.mask), 5 + head.num_classes
    if output.numel() and output.ndim == 5 and (output.shape[1], output.shape[4]) == (anchors, fields):
        return output.permute(0, 1, 4, 2, 3)
    if output.numel() and output.ndim == 4 and head.channels in (output.shape[1], output.shape[3]):
        channels_first = output if output.shape[1] == head.channels else output.permute(0, 3, 1, 2)
        return channels_first.unflatten(1, (anchors, fields))
    raise ValueError(
        f"expected {head.channels} × H × W, H × W × {head.channels} or {anchors} × H × W × {fields} for an "
        f"image ({anchors} anchors × (5 + {head.num_classes} classes)), but got {shapes_of([output])}"
    )


@functools.lru_cache(maxsize=64)
def _joint_coding(
    heads: tuple[YoloHead, ...], grids: tuple[Size, ...], input_size: Size, device: torch.device
) -> tuple[BoxCoding, Tensor]:
    if len({(head.new_coords, head.num_classes) for head in heads}) > 1:
        raise ValueError("expected all heads to agree on new_coords and on the number of classes")
    codings = [
        dataclasses.replace(head, stride=stride).coding(grid, input_size, device)
        for head, grid, stride in zip(heads, grids, _strides(heads, grids, input_size), strict=True)
    ]
    table = torch.cat([coding.table for coding in codings])
    columns = torch.arange(len(table), device=device).split([len(coding.table) for coding in codings])
    cells_first = [part.view(len(head.mask), -1).T.flatten() for head, part in zip(heads, columns, strict=True)]
    return dataclasses.replace(codings[0], table=table), torch.cat(cells_first)


def _strides(heads: Sequence[YoloHead], grids: Sequence[Size], input_size: Size) -> list[int]:
    """Each head's stride, after checking that the grids are those of such an input."""
    strides = [
        head.stride or 2 ** max(0, round(math.log2(max(input_size) / max(grid))))
        for head, grid in zip(heads, grids, strict=True)
    ]
    for grid, stride in zip(grids, strides, strict=True):
        # An input may have been padded, right and below, to a multiple of the coarsest stride.
        allowed = [_grid(input_size, stride, multiple) for multiple in (stride, max(strides))]
        if grid not in allowed:
            raise ValueError(
                f"expected a grid {allowed[0][0]} wide and {allowed[0][1]} high at stride {stride} for an input "
                f"of {input_size[0]}x{input_size[1]}, but got one {grid[0]} wide and {grid[1]} high"
            )
    return strides


def _grid(input_size: Size, stride: int, multiple: int) -> Size:
    width, height = (math.ceil(side / multiple) * multiple // stride for side in input_size)
    return width, height


@functools.lru_cache(maxsize=64)
def _yolox_coding(boxes: int, input_size: Size, device: torch.device) -> BoxCoding:
    grids = {stride: _grid(input_size, stride, max(_YOLOX_STRIDES)) for stride in _YOLOX_STRIDES}
    expected = sum(map(math.prod, grids.values()))
    if boxes != expected:
        raise ValueError(f"expected {expected} boxes for an input of {input_size[0]}x{input_size[1]}, but got {boxes}")
    tables = [grid_table(grid, (stride, stride), torch.full((1, 2), float(stride))) for stride, grid in grids.items()]
    return BoxCoding(torch.cat(tables).to(device), unchanged, torch.exp)
