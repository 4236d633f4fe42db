"""NMS of oriented boxes, on the host. Candidates are as in `greedy`, with an angle in radians as an eighth column."""

import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection.greedy import Rules, packed
from transforms_lib.images.polygons import Polygons, corners_of

_PAIRS_AT_ONCE = 1 << 20
_EPSILON = 1e-7


def survivors(candidates: Tensor, rules: Rules) -> Tensor:
    images = candidates.numpy(force=True).astype(float)
    survives = np.zeros(images.shape[:2], bool)
    for rows, own in zip(images, survives, strict=True):
        groups = np.where(rows[:, 4] > 0, 0 if rules.agnostic else rows[:, 5], -1)
        for group in np.unique(groups[groups >= 0]):
            members = np.flatnonzero(groups == group)
            own[members] = (_by_gaussians if rules.probiou else _by_polygons)(rows[members], rules)
    return packed(candidates, torch.from_numpy(survives).to(candidates.device), rules.max_det)


def _by_polygons(rows: np.ndarray, rules: Rules) -> np.ndarray:
    polygons, left, survives = (
        Polygons(corners_of(rows[:, :4], rows[:, 7])),
        np.arange(len(rows)),
        np.zeros(len(rows), bool),
    )
    for _ in range(min(rules.max_det, len(rows))):
        best, left = left[:1], left[1:]
        survives[best] = True
        if not len(left):
            break
        left = left[polygons.ious(best, polygons, left, rules.iou)[0] <= rules.iou]
    return survives


def _by_gaussians(rows: np.ndarray, rules: Rules) -> np.ndarray:
    """A box is removed by any better one, even if that is removed too. The overlap is that of ProbIoU."""
    (x, y), variances = (rows[:, :2] + rows[:, 2:4]).T / 2, np.square(rows[:, 2:4] - rows[:, :2]).T / 12
    mean, skew = variances.mean(0), (variances[0] - variances[1]) / 2 * np.exp(2j * rows[:, 7])
    xx, yy, xy, spread = mean + skew.real, mean - skew.real, skew.imag, np.sqrt(variances.prod(0))
    survives, step = np.ones(len(rows), bool), max(1, _PAIRS_AT_ONCE // len(rows))
    for start in range(0, len(rows), step):
        own, better = np.s_[start : start + step, None], np.s_[: start + step]
        a, b, c, dx, dy = (
            xx[own] + xx[better],
            yy[own] + yy[better],
            xy[own] + xy[better],
            x[own] - x[better],
            y[own] - y[better],
        )
        determinant = (a * b - c * c).clip(0)
        distance = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * (determinant + _EPSILON))  # Bhattacharyya's
        distance += np.log(determinant / (4 * spread[own] * spread[better] + _EPSILON) + _EPSILON) / 2
        overlaps = 1 - np.sqrt(1 - np.exp(-distance.clip(_EPSILON, 100)) + _EPSILON)
        survives[start : start + step] = ~np.tril(overlaps > rules.iou, start - 1).any(1)
    return survives
