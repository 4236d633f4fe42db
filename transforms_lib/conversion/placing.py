"""A sample's objects through the geometry: boxes, masks and keypoints together."""

import math

import numpy as np

from transforms_lib.conversion.repairs import describe
from transforms_lib.dataset.manifest import Contents
from transforms_lib.images import masks
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.runs import map_runs
from transforms_lib.records import FilteredObject, Note, Object, StoredObject

TOO_SMALL = "box_too_small"

_ROUNDING = 0.5  # a box that is past the edge by less than this many pixels is not worth a ledger line
_MOSTLY_INSIDE = 0.9
_DECIMALS = 6  # which hides the dust of float arithmetic, and nothing else


def place_objects(
    objects: list[Object], geometry: Geometry, contents: Contents, notes: list[Note], least_side: float | None = None
) -> list[StoredObject]:
    """`geometry.source` is the frame that the objects were drawn in. Repairs and drops are added to `notes`."""
    if not objects:
        return []
    width, height = geometry.source
    scale_x, scale_y = geometry.scale
    mapped = geometry.map_boxes(np.array([item.box for item in objects], np.float64))
    placed = []
    for item, box in zip(objects, geometry.clip_boxes(mapped).round(_DECIMALS).tolist(), strict=True):
        x1, y1, x2, y2 = item.box or (0, 0, 0, 0)
        inside_width, inside_height = min(x2, width) - max(x1, 0), min(y2, height) - max(y1, 0)
        if inside_width <= 0 or inside_height <= 0:
            notes.append(Note("dropped_object", "box_outside", f"{describe(item)} is outside {width}x{height}"))
            continue
        if box[0] >= box[2] or box[1] >= box[3]:
            cropped = geometry.content[2] - geometry.content[0], geometry.content[3] - geometry.content[1]
            reason = "empty_box" if cropped == geometry.scaled else "cropped_away"
            notes.append(Note("dropped_object", reason, f"{describe(item)} has no area in the stored image"))
            continue
        if least_side and (side := round(min(box[2] - box[0], box[3] - box[1]), _DECIMALS)) < least_side:
            stated = item.name or "", item.label, (x1, y1, x2, y2), item.area, bool(item.crowd), bool(item.difficult)
            detail = f"{describe(item)} has a stored side of {side:g}"
            notes.append(Note("dropped_object", TOO_SMALL, detail, FilteredObject(*stated)))
            continue
        if max(-x1, -y1, x2 - width, y2 - height) >= _ROUNDING:
            notes.append(Note("repaired", "box_clipped", f"{describe(item)} was clipped to {width}x{height}"))
        area = (box[2] - box[0]) * (box[3] - box[1])
        if item.area is not None and 0 < item.area < math.inf:
            shown = min(1.0, round(area / (inside_width * scale_x * inside_height * scale_y), 4))  # by a crop
            area = item.area * scale_x * scale_y * shown
        stored = StoredObject(
            box, item.label or 0, item.name or "", round(area, _DECIMALS),
            bool(item.crowd), bool(item.difficult), bool(item.truncated), item.pose,
        )  # fmt: skip
        if item.fields:
            stored.fields = item.fields
        if contents.masks:
            stored.mask = masks.rle_of(_mask(item, geometry, notes), geometry.canvas)
        if contents.keypoints:
            stored.keypoints = _keypoints(item, geometry, contents.keypoints, notes)
        placed.append(stored)
    return placed


def count_cut(objects: list[Object], frame: Size) -> int:
    """How many have a good part of their box outside the frame, and some of it inside."""
    boxes = np.array([item.box for item in objects], np.float64).reshape(-1, 2, 2)
    whole, inside = (np.diff(each, axis=1).prod(axis=2) for each in (boxes, boxes.clip(0, frame)))
    return int(((inside > 0) & (inside < _MOSTLY_INSIDE * whole)).sum())


def _mask(item: Object, geometry: Geometry, notes: list[Note]) -> np.ndarray:
    """As run lengths."""
    try:
        runs, left_out = masks.trace(item.segmentation or b"null", geometry.source)
    except masks.BadMaskError as error:
        notes.append(Note("repaired", "empty_mask", f"{describe(item)} has an empty mask: {error}"))
        return np.prod([geometry.canvas], axis=1)
    if left_out:
        notes.append(Note("repaired", "polygon_left_out", f"{describe(item)} had {left_out} without three points"))
    return map_runs(runs, geometry)


def _keypoints(item: Object, geometry: Geometry, count: int, notes: list[Note]) -> list[float]:
    """Padded with invisible ones, so that every object has the same number."""
    flat: list[float] = []
    if item.keypoints and any(item.keypoints):
        points = np.array(item.keypoints, np.float64).reshape(-1, 3)
        outside = ((points[:, :2] < 0) | (points[:, :2] > geometry.source)).any(axis=1) & (points[:, 2] > 0)
        if outside.any():
            detail = f"{describe(item)} has {outside.sum()} outside the image, which are now invisible"
            notes.append(Note("repaired", "keypoint_outside", detail))
        flat = geometry.map_keypoints(points).round(_DECIMALS).ravel().tolist()
    return flat + [0.0] * (3 * count - len(flat))
