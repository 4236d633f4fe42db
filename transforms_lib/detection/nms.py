"""Exact greedy NMS for a whole batch, on the batch's device.

Greedy NMS settles a candidate from those ranked above it alone, so a pass over the best few hundred
is exact as soon as it yields `max_det` survivors or runs out of candidates. On an accelerator a pass has
fixed shapes and reads nothing back. The host then asks once which images it left unsettled, and only
those get a wider pass.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection import greedy, rotated
from transforms_lib.detection.greedy import Rules
from transforms_lib.detection.heads import Head
from transforms_lib.detection.heads.decoded import DecodedModel
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.yolo_layer import as_size
from transforms_lib.images.geometry import Size

_FIRST_CANDIDATES_PER_SURVIVOR = 3
_FIRST_ROUNDS = 8  # real detections seldom form a longer chain of boxes that suppress one another
_WIDENING = 4
_RANKS = 1 << 32
_WRITTEN_ROUNDING = 5e-10  # so that a score of detections.json, given back as `conf`, keeps its own detection


class Kept(NamedTuple):
    """The survivors of each image, best first. Entries past an image's `counts` are zero."""

    boxes: Tensor  # N x max_det x 4: x1, y1, x2, y2 in network pixels
    scores: Tensor  # N x max_det
    classes: Tensor  # N x max_det
    counts: Tensor  # N


class UnusableValues(ValueError):
    def __init__(self, image: int) -> None:
        super().__init__(f"image {image} of the batch has NaN, an infinite box or a probability outside 0 to 1")
        self.image = image


def nms(decoded: Tensor, **rules: float) -> Kept:
    """NMS over N × M × (5+C) rows as `YoloHead.decode` gives them. Keywords are the fields of `Rules`.

    Every box and class whose objectness × probability is `conf` or more is a candidate (with
    `single_label`, only a box's best class). A candidate is removed if its IoU with a better survivor
    of its class (of any class, with `agnostic`) is above `iou`. Of equal scores, the earlier row is
    the better, and then the lower class, on every device.
    """
    if decoded.ndim != 3 or decoded.shape[2] < 6:
        raise ValueError(f"expected N × M × (5+C), but got {tuple(decoded.shape)}")
    return detect(DecodedModel(decoded.shape[2] - 5), [decoded], 0, **rules)


@torch.no_grad()
def detect(model: Head, outputs: Sequence[Tensor], input_size: int | Size, **rules: float) -> Kept:
    """Decoding and `nms` in one, and faster: only the boxes that can matter are decoded."""
    rows = suppress(model.predictions(outputs, as_size(input_size)), Rules(**rules))  # type: ignore[arg-type]
    return Kept(rows[..., :4], rows[..., 4], rows[..., 5].long(), (rows[..., 4] > 0).sum(1))


@torch.no_grad()
def suppress(predictions: Predictions, rules: Rules) -> Tensor:
    """N × max_det × 7: corners, score, class, and the row of the head's output that each comes from."""
    if not predictions.values.numel():
        return predictions.values.new_zeros((len(predictions.values), rules.max_det, 7), dtype=torch.float32)
    best, usable = predictions.best_scores()
    width = greedy.BLOCK * math.ceil(_FIRST_CANDIDATES_PER_SURVIVOR * rules.max_det / greedy.BLOCK)
    rounds = _FIRST_ROUNDS
    kept, settled = _one_pass(predictions, best, rules, width, rounds)
    pending = (~(settled & usable)).nonzero()[:, 0]
    if len(pending) and not usable.all():
        raise UnusableValues(int((~usable).nonzero()[0]))
    while len(pending):
        width, rounds = width * _WIDENING, min(rounds * 2, greedy.BLOCK)
        kept[pending], settled = _one_pass(predictions.select(pending), best[pending], rules, width, rounds)
        pending = pending[~settled]
    return kept


def _one_pass(predictions: Predictions, best: Tensor, rules: Rules, width: int, rounds: int) -> tuple[Tensor, Tensor]:
    """The survivors (N × max_det × 7) among the best `width` candidates, and whether they are final."""
    candidates = _best_candidates(predictions, best, rules, width)
    settled = torch.ones(len(candidates), dtype=torch.bool, device=candidates.device)
    if predictions.angles is not None:
        angles = predictions.angles.gather(1, candidates[..., 6].long()).float()
        kept = rotated.survivors(torch.cat([candidates, angles[..., None]], dim=2), rules)[..., :7]
    elif _on_host(candidates):
        kept = greedy.by_shrinking(candidates, rules)
    else:
        kept, settled = greedy.with_fixed_shapes(candidates, rules, rounds)
    kept = torch.nn.functional.pad(kept, (0, 0, 0, rules.max_det - kept.shape[1]))
    if candidates.shape[1] == width:
        settled &= (kept[:, -1, 4] > 0) | (candidates[:, -1, 4] == 0)
    return kept, settled


def _best_candidates(predictions: Predictions, best: Tensor, rules: Rules, width: int) -> Tensor:
    """Up to `width` rows of corners, score, class and row, best first. The score is 0 below `conf`."""
    # The best `width` candidates all belong to the `width` boxes with the best scores.
    rows = _top(best, torch.arange(best.shape[1], device=best.device), width)[1].sort().values
    boxes, scores = predictions.decode(rows)  # N x K x 4, N x C x K
    num_classes, num_boxes = scores.shape[1:]
    if rules.single_label:
        scores, classes = scores.max(1)
        scores, box = scores.sort(descending=True, stable=True)
        classes = classes.gather(1, box)
    else:
        ranks = torch.arange(num_boxes * num_classes, device=best.device).view(num_boxes, -1).T.flatten()
        scores, ranks = _top(scores.flatten(1), ranks, width)
        box, classes = ranks // num_classes, ranks % num_classes
    scores = scores.where(scores >= rules.conf - _WRITTEN_ROUNDING, 0)
    labelled = torch.stack([scores, classes.float(), rows.gather(1, box).float()], dim=2)
    return torch.cat([boxes.gather(1, box[..., None].expand(-1, -1, 4)), labelled], dim=2)


def _top(scores: Tensor, ranks: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest scores of each row, and their ranks. Of equal scores, the lower rank is the higher."""
    # `topk` leaves ties open, so the rank goes into the key. Floats above 0 sort as their bits do.
    inverted, count = ~scores.view(torch.int32), min(count, scores.shape[1])
    if _on_host(scores):
        keys = torch.from_numpy(np.stack([_lowest_keys(row, ranks.numpy(), count) for row in inverted.numpy()]))
    else:
        keys = torch.add(ranks, inverted, alpha=_RANKS).topk(count, largest=False).values
    return (~(keys >> 32).int()).view(torch.float32), keys & (_RANKS - 1)


def _lowest_keys(inverted: np.ndarray, ranks: np.ndarray, count: int) -> np.ndarray:
    """numpy selects with SIMD, as torch does not, and one image at a time stays in the cache."""
    low = np.flatnonzero(inverted <= np.partition(inverted, count - 1)[count - 1])
    return np.sort(inverted[low].astype(np.int64) * _RANKS + ranks[low])[:count]


def _on_host(values: Tensor) -> bool:
    return values.device.type == "cpu"
