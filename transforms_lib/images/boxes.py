"""The areas and overlaps of boxes (..., 4) of x1, y1, x2, y2. The leading axes broadcast."""

import numpy as np

TINY = 1e-9  # stands for an area of 0, where that would divide


def box_sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return box_sides(boxes).clip(0).prod(-1)


def shared_boxes(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Those that do not meet share one of no area."""
    return np.concatenate([np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:])], -1)


def box_ious(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    shared = box_areas(shared_boxes(one, other))
    return shared / np.maximum(box_areas(one) + box_areas(other) - shared, TINY)
