"""A target through a step of another library, which does not say what it did.

So the step also moves two tracers. A grid of points gives the geometry, and tells a mirror image. A plane of numbered
pixels, which it takes for a mask, moves any number of masks at the cost of one.
"""

from typing import NamedTuple

import numpy as np

from transforms_lib.augment import targets
from transforms_lib.augment.targets import Target
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.lazy_masks import gathered, numbered_pixels
from transforms_lib.images.polygons import enclosing_boxes

_GRID = np.array([(x, y) for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)])
_FILLS = 256  # numbers start above any value that a user pads masks with
_EXACT = 0.02  # pixels


class Traced(NamedTuple):
    """What the step is to move, or has moved."""

    size: Size
    boxes: np.ndarray  # (N, 4)
    rows: np.ndarray  # the object that each box is of
    points: np.ndarray  # (M, 2): the grid, then all corners, then all keypoints, with NaN for one that is gone
    numbers: np.ndarray | None  # (H, W), where there are masks


def tracers(target: Target, size: Size) -> Traced:
    boxes = np.array(target.get("boxes", ()), np.float32).reshape(-1, 4)
    keypoints = np.asarray(target.get("keypoints", np.zeros((0, 3))))[..., :2].reshape(-1, 2)
    corners = np.reshape(target.get("corners", ()), (-1, 2))
    numbers = numbered_pixels(size) + _FILLS if target.keys() & {"masks", "class_mask"} else None
    return Traced(
        size, boxes, np.arange(len(boxes)), np.vstack([_GRID * size, corners, keypoints], dtype=np.float32), numbers
    )


def followed(target: Target, before: Traced, after: Traced) -> Target:
    """An object of whose box nothing is left is removed."""
    moved, points = targets.with_arrays(target), after.points.astype(float)
    matrix, shift, is_exact = _affine(before.points[: len(_GRID)], points[: len(_GRID)])
    # Both libraries mirror a point as the number of a pixel, and ours are measured from the image's edge.
    if is_exact and np.allclose(np.abs(matrix), np.abs(matrix).round(), atol=1e-4):
        correction = (matrix.sum(axis=0) < -0.5).astype(float)
        points, shift = points + correction, shift + correction
    if is_exact and np.allclose(matrix * (1 - np.eye(2)), 0, atol=1e-5):
        scaled, offset = (np.diag(matrix) * before.size).round(2), shift.round(2)
        moved = targets.traced(moved, Geometry(before.size, tuple(scaled), tuple(offset), after.size))
    else:
        moved = targets.untraced(moved, after.size)
    if after.numbers is not None:
        numbers = np.rint(after.numbers).astype(np.intp) - _FILLS
        moved |= targets.moved_masks(moved, after.size, lambda plane, fill: gathered(plane, numbers, fill))
    corners = slice(len(_GRID), len(_GRID) + 4 * len(moved.get("corners", ())))
    if "corners" in moved:  # a library may clamp or drop one that lies outside, where the map of the grid holds
        mapped = before.points[corners] @ matrix + shift
        traced = mapped if is_exact else np.where(np.isfinite(points[corners]), points[corners], mapped)
        moved["corners"] = traced.reshape(-1, 4, 2).astype(np.float32)
    if "keypoints" in moved:
        moved["keypoints"] = _keypoints(moved["keypoints"], points[corners.stop :], after.size)
        if np.linalg.det(matrix) < 0:
            moved["keypoints"] = targets.sides_swapped(moved["keypoints"], moved)
    return _with_boxes(moved, before, after, matrix) if "boxes" in moved else moved


def _affine(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The nearest map of the form point @ matrix + shift, and whether it is the whole truth."""
    known = np.isfinite(after).all(axis=1)
    terms = np.column_stack([before, np.ones(len(before))])[known]
    solution, _, rank, _ = np.linalg.lstsq(terms, after[known])
    if rank < 3:
        return np.eye(2), np.zeros(2), False
    return solution[:2], solution[2], bool(np.abs(terms @ solution - after[known]).max() < _EXACT)


def _keypoints(before: np.ndarray, points: np.ndarray, size: Size) -> np.ndarray:
    points = points.reshape(*before.shape[:-1], 2)
    shown = ((points >= 0) & (points <= size)).all(axis=-1) & (before[..., 2] > 0)
    return np.where(shown[..., None], np.concatenate([points, before[..., 2:]], axis=-1), 0).astype(np.float32)


def _with_boxes(target: Target, before: Traced, after: Traced, matrix: np.ndarray) -> Target:
    boxes = after.boxes
    if "corners" in target and not np.allclose(matrix * (1 - np.eye(2)), 0, atol=1e-5):  # a turned box would grow
        boxes = enclosing_boxes(target["corners"])[after.rows]
    boxes = boxes.clip(0, after.size * 2).astype(np.float32)
    keep = targets.areas(boxes) > 0
    moved = targets.select(target, after.rows[keep]) | {"boxes": boxes[keep]}
    if "area" in moved:  # a turn makes a box larger, and not its object
        whole = (before.boxes[:, 2:] - before.boxes[:, :2])[after.rows[keep]] @ np.abs(matrix)
        shown = np.minimum(targets.areas(boxes[keep]) / whole.prod(axis=1).clip(1e-9), 1)
        moved["area"] = (moved["area"] * abs(np.linalg.det(matrix)) * shown).astype(np.float32)
    return moved
