"""The loss of Darknet's YOLOv3 layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from transforms_lib.detection.predictions import BoxCoding, corners, pairwise_iou
from transforms_lib.images.geometry import Size


class YoloLoss(NamedTuple):
    loss: Tensor  # to back-propagate: its gradient is the negative of Darknet's deltas
    cost: Tensor  # what Darknet reports: the sum of the squared deltas, and of the four parts below
    xy: Tensor
    wh: Tensor
    objectness: Tensor
    classes: Tensor


def darknet_loss(
    rows: Tensor,
    targets: Sequence[object],
    *,
    coding: BoxCoding,
    grid: Size,
    input_size: Size,
    anchors: Sequence[object],
    mask: Sequence[int],
    ignore_thresh: float,
) -> YoloLoss:
    """The loss of one head's raw N × (H·W·A) × (5+C) `rows`. See `YoloHead.loss`."""
    objects = _padded_objects(targets, rows)
    boxes = objects[..., :4] * rows.new_tensor(input_size).repeat(2)
    place = _best_anchor(boxes[..., 2:], rows.new_tensor(anchors))[..., None] == rows.new_tensor(mask)
    image, number, anchor = (place & (boxes[..., 2:] > 0).all(-1, keepdim=True)).nonzero(as_tuple=True)
    cell = (objects[image, number, :2] * rows.new_tensor(grid)).long()
    row = (cell[:, 1].clamp(max=grid[1] - 1) * grid[0] + cell[:, 0].clamp(max=grid[0] - 1)) * len(mask) + anchor

    # Where objects share a cell and an anchor, the last gives the box and all give their classes.
    slots, slot_of = (image * rows.shape[1] + row).unique(return_inverse=True)
    order = torch.arange(len(row), device=rows.device)
    last = torch.zeros_like(slots).scatter_reduce(0, slot_of, order, "amax")
    assigned = rows.flatten(0, 1)[slots]
    classes = torch.zeros_like(assigned[:, 5:])
    classes[slot_of, objects[image, number, 4].long()] = 1

    owner = (image[last], number[last])
    gain, origin, prior = coding.table[row[last]].split(2, dim=-1)
    box_weight = 2 - objects[owner][:, 2:4].prod(-1, keepdim=True)
    present = torch.zeros_like(rows[..., 4]).flatten().index_fill(0, slots, 1).view(rows.shape[:2])
    counted = torch.maximum(present, ~_overlaps_an_object(rows, coding, boxes, ignore_thresh))

    losses, costs = zip(
        _sigmoid_term(assigned[:, :2], (boxes[owner][:, :2] - origin) / gain, box_weight),
        _linear_term(assigned[:, 2:4], (boxes[owner][:, 2:] / prior).log(), box_weight),
        _sigmoid_term(rows[..., 4], present, counted),
        _sigmoid_term(assigned[:, 5:], classes, 1),
        strict=True,
    )
    return YoloLoss(torch.stack(losses).sum(), torch.stack(costs).sum(), *costs)


def _padded_objects(targets: Sequence[object], rows: Tensor) -> Tensor:
    """N × T × 5, padded with empty boxes, which are assigned to no anchor and overlap nothing."""
    if len(targets) != len(rows):
        raise ValueError(f"expected targets for {len(rows)} images, but got {len(targets)}")
    arrays = [torch.as_tensor(target, dtype=torch.float32, device=rows.device).detach() for target in targets]
    for array in arrays:
        if array.numel() and (array.ndim != 2 or array.shape[1] != 5):
            raise ValueError(f"expected n × 5 targets (cx, cy, w, h, class), but got {tuple(array.shape)}")
    objects = pad_sequence([array.reshape(-1, 5) for array in arrays], batch_first=True)
    centres, classes, num_classes = objects[..., :2], objects[..., 4], rows.shape[2] - 5
    if not (objects.isfinite().all() & ((centres >= 0) & (centres <= 1)).all()):
        raise ValueError("expected target boxes as fractions of the network input, with centres from 0 to 1")
    unknown = classes[(classes < 0) | (classes >= num_classes)]
    if len(unknown):
        raise ValueError(f"expected class indexes from 0 to {num_classes - 1}, but got {int(unknown[0])}")
    return objects


def _best_anchor(sizes: Tensor, anchors: Tensor) -> Tensor:
    shared = torch.minimum(sizes[..., None, :], anchors).prod(-1)
    return (shared / (sizes.prod(-1, keepdim=True) + anchors.prod(-1) - shared)).argmax(-1)


@torch.no_grad()
def _overlaps_an_object(rows: Tensor, coding: BoxCoding, boxes: Tensor, threshold: float) -> Tensor:
    return (pairwise_iou(corners(coding.decode(rows[..., :4])), corners(boxes)) > threshold).any(-1)


def _sigmoid_term(logits: Tensor, target: Tensor, weight: Tensor | int) -> tuple[Tensor, Tensor]:
    loss = weight * binary_cross_entropy_with_logits(logits, target, reduction="none")
    return loss.sum(), (weight * (target - logits.detach().sigmoid())).square().sum()


def _linear_term(values: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    error = target - values
    return (weight * error.square()).sum() / 2, (weight * error.detach()).square().sum()
