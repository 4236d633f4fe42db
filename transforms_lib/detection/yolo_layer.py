"""One anchor-based YOLO head: a `[yolo]` layer of Darknet, or one scale of YOLOv5."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from transforms_lib.detection.loss import YoloLoss, darknet_loss
from transforms_lib.detection.predictions import BoxCoding, doubled_sigmoid_squared, grid_table
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class YoloHead:
    """Decodes, and gives the training loss of, the raw N × A(5+C) × H × W output of one scale.

    `anchors` are those of all heads, in network pixels, as pairs or flat; `mask` picks this head's.
    `scale_x_y` and `new_coords` are Darknet's; YOLOv5 is `scale_x_y=2, new_coords=True`.
    `stride` is taken as input size / grid size unless it is given.
    """

    anchors: Sequence[Any]
    mask: Sequence[int]
    num_classes: int
    ignore_thresh: float = 0.7
    scale_x_y: float = 1.0
    new_coords: bool = False
    stride: int | None = None

    def __post_init__(self) -> None:
        # Tuples make a head hashable, so that its grid is built once for each size and device.
        object.__setattr__(self, "anchors", _anchor_pairs(self.anchors))
        object.__setattr__(self, "mask", tuple(int(index) for index in self.mask))
        if not self.mask or not all(0 <= index < len(self.anchors) for index in self.mask):
            raise ValueError(
                f"expected mask values from 0 to {len(self.anchors) - 1}, "
                f"for {len(self.anchors)} anchors, but got {list(self.mask)}"
            )
        if self.num_classes < 1:
            raise ValueError(f"expected at least 1 class, but got {self.num_classes}")

    @property
    def channels(self) -> int:
        return len(self.mask) * (5 + self.num_classes)

    def decode(self, raw: Tensor, input_size: int | Size) -> Tensor:
        """N × (H·W·A) × (5+C) in float32: cells in row order, and anchors within a cell.

        Columns are centre x, centre y, width and height in network pixels, objectness, and class
        probabilities. `input_size` is the network's: one side, or (width, height).
        """
        rows = self._rows(raw)
        coding = self.coding((raw.shape[3], raw.shape[2]), as_size(input_size), raw.device)
        return torch.cat([coding.decode(rows[..., :4]), rows[..., 4:].sigmoid()], dim=-1)

    def loss(self, raw: Tensor, targets: Sequence[object], input_size: int | Size) -> YoloLoss:
        """Darknet's YOLOv3 loss for this head, summed over the batch. Add up the heads' losses.

        `targets` has an n × 5 array for each image: centre x, centre y, width and height as
        fractions of the network input, then the class index.
        """
        if self.new_coords:
            raise ValueError("the YOLOv3 loss is defined for exp × anchor sizes, not for new_coords heads")
        rows = self._rows(raw)
        grid, size = (raw.shape[3], raw.shape[2]), as_size(input_size)
        return darknet_loss(
            rows,
            targets,
            coding=self.coding(grid, size, raw.device),
            grid=grid,
            input_size=size,
            anchors=self.anchors,
            mask=self.mask,
            ignore_thresh=self.ignore_thresh,
        )

    def coding(self, grid: Size, input_size: Size, device: torch.device) -> BoxCoding:
        return _coding(self, grid, input_size, device)

    def _rows(self, raw: Tensor) -> Tensor:
        if raw.ndim != 4:
            raise ValueError(f"expected 4 axes (N × A(5+C) × H × W), but got {raw.ndim}: {tuple(raw.shape)}")
        if raw.shape[1] != self.channels:
            raise ValueError(
                f"expected {self.channels} channels ({len(self.mask)} anchors × (5 + {self.num_classes} "
                f"classes)), but got {raw.shape[1]}"
            )
        boxes = raw.shape[2] * raw.shape[3] * len(self.mask)
        return raw.permute(0, 2, 3, 1).reshape(len(raw), boxes, 5 + self.num_classes).float()


def as_size(size: int | Sequence[int]) -> Size:
    width, height = (size, size) if isinstance(size, int) else size
    return int(width), int(height)


def _anchor_pairs(anchors: Sequence[object]) -> tuple[tuple[float, float], ...]:
    sides = torch.as_tensor(anchors, dtype=torch.float64).flatten().tolist()
    if not sides or len(sides) % 2 or not all(0 < side < float("inf") for side in sides):
        raise ValueError(f"expected anchors as pairs of positive width and height, but got {sides}")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


@functools.lru_cache(maxsize=64)
@torch.inference_mode(False)  # a table built during validation must still serve in training
def _coding(head: YoloHead, grid: Size, input_size: Size, device: torch.device) -> BoxCoding:
    stride = (head.stride or input_size[0] / grid[0], head.stride or input_size[1] / grid[1])
    priors = torch.tensor([head.anchors[index] for index in head.mask], dtype=torch.float32)
    table = grid_table(grid, stride, priors, head.scale_x_y).to(device)
    return BoxCoding(table, torch.sigmoid, doubled_sigmoid_squared if head.new_coords else torch.exp)
