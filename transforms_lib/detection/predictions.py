"""A batch of a model's outputs, whose boxes and scores are decoded only where NMS asks for them."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from transforms_lib.images.geometry import Size

Activation = Callable[[Tensor], Tensor]
# Half precision and quantised exports overshoot the range of a probability a little.
_PROBABILITY_SLACK = 0.01


def unchanged(values: Tensor) -> Tensor:
    return values


def doubled_sigmoid_squared(values: Tensor) -> Tensor:
    return (2 * values.sigmoid()).square()


@dataclasses.dataclass(frozen=True)
class BoxCoding:
    """centre = `centre_activation`(xy) × gain + origin, and size = `size_activation`(wh) × prior."""

    table: Tensor  # M x 6: gain, origin and prior of each box, as x and y
    centre_activation: Activation
    size_activation: Activation

    def decode(self, values: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Centre and size in network pixels, from the ... × 4 outputs of the boxes numbered `rows`."""
        gain, origin, prior = self.table[rows].split(2, dim=-1)
        centre = self.centre_activation(values[..., :2]) * gain + origin
        return torch.cat([centre, self.size_activation(values[..., 2:]) * prior], dim=-1)


def grid_table(grid: Size, stride: tuple[float, float], priors: Tensor, scale_x_y: float = 1.0) -> Tensor:
    """The `BoxCoding` table of one grid: cells in row order, and `priors` (A × 2) within a cell."""
    cells = torch.cartesian_prod(torch.arange(grid[1]), torch.arange(grid[0])).flip(1)
    step = torch.tensor(stride, dtype=torch.float32)
    origin = (cells[:, None] - (scale_x_y - 1) / 2) * step
    return torch.cat(torch.broadcast_tensors(step * scale_x_y, origin, priors), dim=-1).reshape(-1, 6)


def corners(boxes: Tensor) -> Tensor:
    """x1, y1, x2, y2 from centre and size."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centre - half, centre + half], dim=-1)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of N × I × 4 with N × J × 4 corner boxes, as N × I × J. Two empty boxes give NaN."""
    # Each coordinate is made contiguous and the rest is done in place: this is the hot spot of NMS.
    ax1, ay1, ax2, ay2 = first.permute(2, 0, 1).contiguous()[..., None]
    bx1, by1, bx2, by2 = second.permute(2, 0, 1).contiguous()[:, :, None]
    shared = torch.minimum(ax2, bx2)
    scratch = torch.maximum(ax1, bx1)
    shared.sub_(scratch).clamp_(min=0)
    shared.mul_(torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1, out=scratch)).clamp_(min=0))
    torch.add((ax2 - ax1) * (ay2 - ay1), (bx2 - bx1) * (by2 - by1), out=scratch)
    return shared.div_(scratch.sub_(shared))


@dataclasses.dataclass(frozen=True)
class Predictions:
    values: Tensor  # N x fields x M as the model gave them: box, objectness if any, classes
    coding: BoxCoding | None = None  # None where boxes are already centre and size
    logits: bool = False
    has_objectness: bool = True
    column_of_row: Tensor | None = None  # where `values` are not in the order that decoding gives
    angles: Tensor | None = None  # N x M, in radians, by which the boxes are turned

    def select(self, images: Tensor) -> "Predictions":
        return dataclasses.replace(
            self, values=self.values[images], angles=None if self.angles is None else self.angles[images]
        )

    def best_scores(self) -> tuple[Tensor, Tensor]:
        """Each box's highest score (N × M), and whether each image's values are usable (N)."""
        # The sigmoid is monotonic, so only the largest class value needs it. `amax` passes NaN on.
        best_class = self._probability(self._class_values(self.values).amax(1))
        factors = [best_class, self._probability(self.values[:, 4])] if self.has_objectness else [best_class]
        stacked = torch.stack(factors, dim=1)
        usable = (stacked - 0.5).abs().amax((1, 2)) <= 0.5 + _PROBABILITY_SLACK
        usable &= self.values[:, :4].abs().amax((1, 2)).isfinite()
        if self.angles is not None:
            usable &= self.angles.isfinite().all(1)
        best = stacked.prod(1)
        return best if self.column_of_row is None else best.index_select(1, self.column_of_row), usable

    def decode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Corner boxes (N × K × 4) and scores (N × C × K) of the N × K boxes numbered `rows`."""
        columns = rows if self.column_of_row is None else self.column_of_row[rows]
        values = self.values.gather(2, columns[:, None].expand(-1, self.values.shape[1], -1)).float()
        boxes = values[:, :4].transpose(1, 2)
        scores = self._probability(self._class_values(values))
        if self.has_objectness:
            scores = scores.mul_(self._probability(values[:, 4:5]))
        return corners(self.coding.decode(boxes, rows) if self.coding else boxes), scores

    def _class_values(self, values: Tensor) -> Tensor:
        return values[:, 4 + self.has_objectness :]

    def _probability(self, values: Tensor) -> Tensor:
        return values.float().sigmoid() if self.logits else values.float()
