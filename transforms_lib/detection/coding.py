"""How a detector's four box outputs stand for a box. Every supported head is one case of this."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

Activation = Callable[[Tensor], Tensor]
Size = tuple[int, int]  # width, height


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
