"""YOLOv3, v4 and v5, whose raw tensors are decoded with anchors."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from transforms_lib.detection.darknet import read_darknet_cfg
from transforms_lib.detection.heads import Head, grid_of, shapes_of
from transforms_lib.detection.predictions import BoxCoding, Predictions
from transforms_lib.detection.yolo_layer import YoloHead
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Size
from transforms_lib.settings.prediction import PredictionSettings


@dataclasses.dataclass(frozen=True)
class AnchorModel(Head):
    """YOLOv3, v4 and v5: one raw tensor for each head, in any order."""

    heads: Sequence[YoloHead]

    @property
    def num_classes(self) -> int:  # type: ignore[override]
        return self.heads[0].num_classes

    @classmethod
    def chooser(cls, settings: PredictionSettings, classes: int | None) -> Callable[[Sequence[Tensor]], Self]:
        if not settings.cfg:
            return lambda outputs: cls(_with_anchors(settings, classes, outputs[0]))
        of_cfg = cls(read_darknet_cfg(settings.cfg).heads)
        if classes not in (None, of_cfg.num_classes):
            raise InputError(
                f"{settings.cfg} has {of_cfg.num_classes} classes, but {settings.names or 'the truth'} has "
                f"{classes}. List the model's classes in channel order with --names."
            )
        return lambda _: of_cfg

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


def _with_anchors(settings: PredictionSettings, classes: int | None, output: Tensor) -> list[YoloHead]:
    anchors = settings.anchors or ()
    count = len(anchors) // 2
    masks = settings.anchor_masks or [range(count)[start : start + 3] for start in range(0, count, 3)]
    fields = output.shape[4] if output.ndim == 5 else output.shape[1] // len(masks[0])
    classes = classes or max(1, fields - 5)
    scale_x_y, new_coords = (2, True) if settings.head == "yolov5" else (1, False)
    try:
        return [YoloHead(anchors, mask, classes, scale_x_y=scale_x_y, new_coords=new_coords) for mask in masks]
    except ValueError as error:
        raise InputError(f"--anchor-masks does not fit --anchors: {error}. Correct one of them.") from None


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
        allowed = [grid_of(input_size, stride, multiple) for multiple in (stride, max(strides))]
        if grid not in allowed:
            raise ValueError(
                f"expected a grid {allowed[0][0]} wide and {allowed[0][1]} high at stride {stride} for an input "
                f"of {input_size[0]}x{input_size[1]}, but got one {grid[0]} wide and {grid[1]} high"
            )
    return strides
