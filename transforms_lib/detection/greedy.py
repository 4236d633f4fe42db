"""Greedy NMS over ranked candidates, once for accelerators and once for the CPU, with equal results.

Candidates are N × K × 7 (x1, y1, x2, y2, score, class, row), best first, with a score of 0 for padding.
Both return the first `max_det` survivors in the same form.
"""

import dataclasses
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection.predictions import pairwise_iou

BLOCK = 128  # candidates compared at once, which keeps the cost linear in their number


@dataclasses.dataclass(frozen=True)
class Rules:
    conf: float = 0.001
    iou: float = 0.6
    max_det: int = 100
    single_label: bool = False
    agnostic: bool = False
    diou: float = 0  # above 0, an overlap is IoU - (distance of centres / diagonal around both)^(2 × this)
    probiou: bool = (
        False  # for oriented boxes: Ultralytics' Fast NMS of Gaussians, in the place of greedy NMS of polygons
    )

    def __post_init__(self) -> None:
        if not (0 <= self.conf <= 1 and 0 <= self.iou <= 1 and self.max_det >= 1):
            raise ValueError(f"expected conf and iou from 0 to 1 and max_det of 1 or more, but got {self}")


def with_fixed_shapes(candidates: Tensor, rules: Rules, rounds: int) -> tuple[Tensor, Tensor]:
    """Few, dense steps, none of which waits for the device.

    Also says for each image whether `rounds` were enough to be sure. BLOCK rounds always are.
    """
    sure = torch.ones(len(candidates), dtype=torch.bool, device=candidates.device)
    kept = candidates[:, :0]
    for block in candidates.split(BLOCK, dim=1):
        rivals = torch.cat([kept, block], dim=1)
        survives, converged = _survivors(rivals, kept.shape[1], rules, rounds)
        kept, sure = packed(rivals, survives, rules.max_det), sure & converged
    return kept, sure


def _survivors(rivals: Tensor, known: int, rules: Rules, rounds: int) -> tuple[Tensor, Tensor]:
    """Which rivals survive, given that the first `known` do, and whether `rounds` were enough to tell."""
    overlaps = pairwise_iou(rivals[..., :4], rivals[:, known:, :4])
    if rules.diou:
        columns = rivals.permute(2, 0, 1)
        overlaps -= _distance(columns[..., None], columns[:, :, None, known:], torch) ** rules.diou
    removes = overlaps.gt_(rules.iou)  # 0 or 1
    if not rules.agnostic:
        removes *= rivals[:, :, None, 5] == rivals[:, None, known:, 5]
    real = (rivals[:, None, :, 4] > 0).float()
    eligible = real[..., known:] * (real[..., :known] @ removes[:, :known] == 0)
    within = removes[:, known:].triu(1)
    # Greedy NMS is the one fixed point of "alive unless a living, better box removes it".
    alive = previous = eligible
    for _ in range(rounds):
        previous, alive = alive, torch.baddbmm(eligible, alive, within, alpha=-1).clamp_(min=0)
    return torch.cat([real[..., :known], alive], dim=2)[:, 0].bool(), (alive == previous).flatten(1).all(1)


def by_shrinking(candidates: Tensor, rules: Rules) -> Tensor:
    """A tenth of the arithmetic, in many small steps: each takes the best box of every image and class."""
    rows = candidates.numpy().reshape(-1, candidates.shape[2])
    left = np.flatnonzero(rows[:, 4])
    groups = left // candidates.shape[1]
    if not rules.agnostic:
        groups += rows[left, 5].astype(int) * len(candidates)
    order = np.argsort(groups, kind="stable")
    left, groups = left[order], groups[order]
    x1, y1, x2, y2 = rows[left, :4].T
    survives = np.zeros(len(rows), bool)
    with np.errstate(all="ignore"):  # an empty or endless box has an IoU of NaN, and removes nothing
        boxes = np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1)])
        for _ in range(rules.max_det):
            if not len(left):
                break
            edges = np.concatenate([[True], groups[1:] != groups[:-1], [True]]).nonzero()[0]
            leaders = edges[:-1]
            survives[left[leaders]] = True
            best = boxes[:, leaders].repeat(edges[1:] - leaders, axis=1)
            removed = _iou(boxes, best) - (rules.diou and _distance(boxes, best, np) ** rules.diou) > rules.iou
            removed[leaders] = True
            stay = (~removed).nonzero()[0]
            left, groups, boxes = left[stay], groups[stay], boxes.take(stay, axis=1)
    return packed(candidates, torch.from_numpy(survives).view(candidates.shape[:2]), rules.max_det)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Column by column, of 5 × n corners and areas."""
    sides = np.maximum(np.minimum(first[2:4], second[2:4]) - np.maximum(first[:2], second[:2]), 0)
    shared = sides[0] * sides[1]
    return shared / (first[4] + second[4] - shared)


def _distance(first: Any, second: Any, library: ModuleType) -> Any:
    """What DIoU subtracts, of corners along the first axis: the centres' distance over the diagonal, squared."""
    span = library.maximum(first[2:4], second[2:4]) - library.minimum(first[:2], second[:2])
    apart = (first[:2] + first[2:4] - second[:2] - second[2:4]) / 2
    return (apart * apart).sum(0) / (span * span).sum(0)


def packed(rows: Tensor, survives: Tensor, max_det: int) -> Tensor:
    order = survives.argsort(dim=1, descending=True, stable=True)[:, :max_det, None]
    return rows.gather(1, order.expand(-1, -1, rows.shape[2])).where(survives[..., None].gather(1, order), 0)
