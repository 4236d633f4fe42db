"""Outputs that have the shape of one head and the values of another, which would score low in silence."""

from collections.abc import Sequence

import torch
from torch import Tensor

from transforms_lib.detection.nms_free import logits_and_boxes

_LARGEST_RAW = 16  # of a likely box's offset in cells, and of the logarithm of its size
_SMALLEST_MEAN_RAW_SIZE = 0.5  # of logarithms of which none is negative


def refuse_misreading(head: str | None, outputs: Sequence[Tensor]) -> None:
    """Raises ValueError. `outputs` have the shape that the head expects."""
    rows = outputs[0]
    if head == "detr":
        logits = logits_and_boxes(outputs)[0]
        best, column = logits.max(2)
        if (best < 0).float().mean() > 0.5 > (column == logits.shape[2] - 1).float().mean():
            raise Misread("have no column for no object, so they are for a sigmoid, as RF-DETR's. Give --head rtdetr")
    if head == "end2end" and rows.numel():
        found = rows[rows[..., 4] > 0]
        if (found[:, 2:4] < found[:, :2]).any(1).float().mean() > 0.25 and found[:, :4].max() <= 1:
            raise Misread("have centres and sizes, and not corners. For Ultralytics' RT-DETR, give --head rtdetr")
    if head not in ("yolox", "decoded") or not rows.numel():
        return
    sizes = rows[..., 2:4].float()
    likeliest = rows[torch.arange(len(rows)), rows[..., 4].argmax(1)]
    if head == "yolox":
        as_fractions = sizes.min() > 0 and sizes.mean() < _SMALLEST_MEAN_RAW_SIZE
        if as_fractions or likeliest[:, :4].max() > _LARGEST_RAW:
            raise Misread("are already decoded, and not YOLOX's raw boxes. Give --head decoded")
    elif (sizes < 0).float().mean() > 0.001 and rows[..., :4].max() <= _LARGEST_RAW:
        raise Misread("are not decoded, since some sizes are negative. For YOLOX's raw boxes, give --head yolox")
    elif rows.shape[2] == 6 and likeliest[:, 4].max() > 0.5 and not rows[..., 5].any():
        raise Misread("end in a class number, and not in a probability. Give --head end2end")


class Misread(ValueError):
    """The cause and the remedy, to follow "the outputs"."""
