"""An image's labels, moved with it.

A target is a dict of arrays, all optional: `boxes` (N, 4), `labels`, `area`, `iscrowd`, `masks` (N, H, W),
`keypoints` (N, K, 3), `class_mask` (H, W), `content` (the box that is not padding) and `geometry`
(from the source to the present image, as `Geometry.to_array` gives it).
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from transforms_lib.images.geometry import Geometry
from transforms_lib.images.resizing import VOID, map_mask

Target = dict[str, Any]

_PER_OBJECT = ("boxes", "labels", "area", "iscrowd", "masks", "keypoints")
_ARRAYS = (*_PER_OBJECT, "class_mask", "content", "geometry")
_SIDES = (r"left|right|(?<![a-z])[lr](?![a-z])", r"^[lr]", r"[lr]$")  # as in L_Paw, LShoulder and earL
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def select(target: Target, keep: np.ndarray) -> Target:
    """The objects for which `keep` is true."""
    return {key: value[keep] if key in _PER_OBJECT else value for key, value in target.items()}


def move(target: Target, geometry: Geometry) -> Target:
    """An object of whose box nothing is left is removed."""
    moved = _with_arrays(target)
    if "masks" in moved:
        masks = [map_mask(mask, geometry) for mask in moved["masks"]]
        moved["masks"] = np.array(masks, moved["masks"].dtype).reshape(-1, *geometry.canvas[::-1])
    if "class_mask" in moved:
        moved["class_mask"] = map_mask(moved["class_mask"], geometry, VOID)
    if "keypoints" in moved:
        moved["keypoints"] = geometry.map_keypoints(moved["keypoints"]).astype(np.float32)
    if "content" in moved:
        moved["content"] = geometry.clip_boxes(geometry.map_boxes(moved["content"]))[0]
    if "geometry" in moved:
        moved["geometry"] = Geometry.from_array(moved["geometry"]).then(geometry).to_array()
    return _move_boxes(moved, geometry) if "boxes" in moved else moved


def _move_boxes(target: Target, geometry: Geometry) -> Target:
    before = target["boxes"].reshape(-1, 4)
    boxes = geometry.clip_boxes(geometry.map_boxes(before)).astype(np.float32)
    keep = _areas(boxes) > 0
    kept = select({**target, "boxes": boxes}, keep)
    if "area" in kept:
        kept["area"] = (kept["area"] * _areas(boxes[keep]) / _areas(before[keep])).astype(np.float32)
    return kept


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)


def mirror(target: Target, width: int) -> Target:
    mirrored = _with_arrays(target)
    for key in mirrored.keys() & {"boxes", "content"}:
        corners = mirrored[key] if mirrored[key].size else mirrored[key].reshape(0, 4)
        mirrored[key] = (corners[..., [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)).astype(np.float32)
    for key in mirrored.keys() & {"masks", "class_mask"}:
        mirrored[key] = mirrored[key][..., ::-1].copy()
    if "geometry" in mirrored:
        mirrored["geometry"] = Geometry.from_array(mirrored["geometry"]).mirrored(width).to_array()
    if "keypoints" in mirrored:
        mirrored["keypoints"] = _mirror_keypoints(mirrored, width)
    return mirrored


def _mirror_keypoints(target: Target, width: int) -> np.ndarray:
    if "keypoint_names" not in target:
        raise ValueError(
            "A flip swaps left and right keypoints, and the target does not name them. "
            "Add `keypoint_names`: a list, or a list for each label as in the manifest."
        )
    names, points = target["keypoint_names"], target["keypoints"].astype(np.float32)
    points[..., 0] = np.where(points[..., 2] > 0, width - points[..., 0], 0)
    for number, of_object in enumerate(points):
        own = names.get(target["labels"][number], ()) if isinstance(names, Mapping) else names
        of_object[: len(own)] = of_object[mirrored_order(tuple(own))]
    return points


@functools.cache
def mirrored_order(names: tuple[str, ...]) -> list[int]:
    """For each keypoint, the position of its namesake on the other side, else its own."""
    positions = {name.lower(): position for position, name in enumerate(names)}
    partners = []
    for position, name in enumerate(map(str.lower, names)):
        others = (re.sub(pattern, lambda side: _OTHER_SIDE[side[0]], name) for pattern in _SIDES)
        partners.append(next((positions[other] for other in others if other != name and other in positions), position))
    return partners


def _with_arrays(target: Target) -> Target:
    return {key: np.asarray(value) if key in _ARRAYS else value for key, value in target.items()}
