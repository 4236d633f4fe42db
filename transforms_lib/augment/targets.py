"""An image's labels, moved with it.

A target is a dict of arrays, all optional: `boxes` (N, 4), `labels`, `area`, `iscrowd`, `masks` (N, H, W),
`keypoints` (N, K, 3), `corners` (N, 4, 2), `class_mask` (H, W), `content` (the box that is not padding) and `geometry`
(from the source to the present image, as `Geometry.to_array` gives it). `per_object` names further keys that have a
row for each object.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.lazy_masks import LazyMasks
from transforms_lib.images.resizing import map_mask, void_of

Target = dict[str, Any]

BOX_FORMAT = "box_format"  # present once the boxes are no longer corners
BOOKKEEPING = ("content", "geometry", "keypoint_names", "per_object")
PER_OBJECT = ("boxes", "labels", "area", "iscrowd", "masks", "keypoints", "corners")
ARRAYS = (*PER_OBJECT, "class_mask", "content", "geometry")
_SIDES = (r"left|right|(?<![a-z])[lr](?![a-z])", r"^[lr]", r"[lr]$")  # as in L_Paw, LShoulder and earL
_NUMBERED = re.compile(r"(?i)(?:k?pt?|keypoint|point|joint|landmark|k)?[ -]?\d+|(?:k?pt?|keypoint|joint|landmark)_\d+")
UNKNOWN_PAIRS = (
    "A flip must swap left and right keypoints, and nothing says which those are. Convert again with names such as "
    "left_eye in the source, or with flip_idx in its YAML; or leave the flip out."
)
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def per_object(target: Target) -> list[str]:
    return [key for key in (*PER_OBJECT, *target.get("per_object", ())) if key in target]


def select(target: Target, rows: np.ndarray) -> Target:
    """The objects of these numbers, or for which `rows` is true."""
    return target | {key: rows_of(target[key], rows) for key in per_object(target)}


def rows_of(values: Any, rows: np.ndarray) -> Any:
    return [values[row] for row in np.arange(len(values))[rows]] if isinstance(values, list | tuple) else values[rows]


def in_step(target: Target, size: Size, step: object) -> Target:
    """Raises ValueError unless all arrays are of the same objects, and masks are of the image's size."""
    counts = {key: len(target[key]) for key in per_object(target)}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"{step!r} returned a target with {', '.join(f'{count} of {key}' for key, count in counts.items())}, "
            "so objects would get each other's labels. Keep the same rows of each, or leave a key out."
        )
    for key in ("masks", "class_mask"):
        if len(target.get(key, ())) and (shape := np.shape(target[key])[-2:]) != size[::-1]:
            raise ValueError(
                f"{step!r} returned an image of {size[0]}x{size[1]} with {key} of {shape[1]}x{shape[0]}, "
                "which no longer cover their objects. Move them with the image, or leave the key out."
            )
    return target


def drawn(target: Target) -> Target:
    """With its masks as an array."""
    return {key: np.asarray(value) if isinstance(value, LazyMasks) else value for key, value in target.items()}


def move(target: Target, geometry: Geometry) -> Target:
    """An object of whose box nothing is left is removed."""
    moved = traced(with_arrays(target), geometry)
    moved |= moved_masks(moved, geometry.canvas, lambda plane, fill: map_mask(plane, geometry, fill))
    if "keypoints" in moved:
        moved["keypoints"] = geometry.map_keypoints(moved["keypoints"]).astype(np.float32)
    if "corners" in moved:
        moved["corners"] = geometry.map_points(moved["corners"].reshape(-1, 4, 2)).astype(np.float32)
    return _move_boxes(moved, geometry) if "boxes" in moved else moved


def traced(target: Target, step: Geometry) -> Target:
    """With its content and geometry taken one step further."""
    moved = dict(target)
    if "content" in moved:
        corners = np.sort(step.map_boxes(moved["content"]).reshape(2, 2), axis=0)
        moved["content"] = corners.clip(0, step.canvas).ravel()
    if "geometry" in moved:
        moved["geometry"] = Geometry.from_array(moved["geometry"]).then(step).to_array()
    return moved


def untraced(target: Target, size: Size) -> Target:
    """After a step that no geometry describes, such as a turn. The offset is NaN, as there is no way back."""
    canvas = Geometry.from_array(target["geometry"]).canvas if "geometry" in target else size
    moved = traced(with_arrays(target), Geometry(canvas, size, (0, 0), size))
    if "geometry" in moved:
        moved["geometry"][2:4] = np.nan
    return moved


def moved_masks(target: Target, canvas: Size, move_plane: Callable[[np.ndarray, int], np.ndarray]) -> Target:
    moved: Target = {}
    if isinstance(masks := target.get("masks"), LazyMasks):
        moved["masks"] = masks.with_origins(move_plane(masks.origins, 0))
    elif masks is not None:
        moved["masks"] = np.array([move_plane(mask, 0) for mask in masks], masks.dtype).reshape(-1, *canvas[::-1])
    if "class_mask" in target:
        moved["class_mask"] = move_plane(target["class_mask"], void_of(target["class_mask"]))
    return moved


def _move_boxes(target: Target, geometry: Geometry) -> Target:
    before = target["boxes"].reshape(-1, 4)
    boxes = geometry.clip_boxes(geometry.map_boxes(before)).astype(np.float32)
    keep = areas(boxes) > 0
    kept = select({**target, "boxes": boxes}, keep)
    if "area" in kept:
        kept["area"] = (kept["area"] * areas(boxes[keep]) / areas(before[keep])).astype(np.float32)
    return kept


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)


def mirror(target: Target, size: Size) -> Target:
    mirrored, width = with_arrays(target), size[0]
    for key in mirrored.keys() & {"boxes", "content"}:
        corners = mirrored[key] if mirrored[key].size else mirrored[key].reshape(0, 4)
        mirrored[key] = (corners[..., [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)).astype(np.float32)
    mirrored |= moved_masks(mirrored, size, lambda plane, _: plane[..., ::-1].copy())
    if "geometry" in mirrored:
        mirrored["geometry"] = Geometry.from_array(mirrored["geometry"]).mirrored(width).to_array()
    if "corners" in mirrored:
        mirrored["corners"] = (mirrored["corners"].reshape(-1, 4, 2) * (-1, 1) + (width, 0)).astype(np.float32)
    if "keypoints" in mirrored:
        points = mirrored["keypoints"].astype(np.float32)
        points[..., 0] = np.where(points[..., 2] > 0, width - points[..., 0], 0)
        mirrored["keypoints"] = sides_swapped(points, mirrored)
    return mirrored


def sides_swapped(points: np.ndarray, target: Target) -> np.ndarray:
    if "keypoint_names" not in target:
        raise ValueError(
            "A flip swaps left and right keypoints, and the target does not name them. "
            "Add `keypoint_names`: a list, or a list for each label as in the manifest."
        )
    names, swapped = target["keypoint_names"], points.copy()
    for number, of_object in enumerate(swapped):
        own = names.get(target["labels"][number], ()) if isinstance(names, Mapping) else names
        if of_object[1:, 2:].any() and not tell_sides(own):
            raise InputError(UNKNOWN_PAIRS)
        of_object[: len(own)] = of_object[mirrored_order(tuple(own))]
    return swapped


def tell_sides(names: Sequence[str]) -> bool:
    """Whether names would show a pair if there were one, which none do, or mere numbers such as `kp3`."""
    return not all(map(_NUMBERED.fullmatch, names))


@functools.cache
def mirrored_order(names: tuple[str, ...]) -> list[int]:
    """For each keypoint, the position of its namesake on the other side, else its own."""
    positions = {name.lower(): position for position, name in enumerate(names)}
    partners = []
    for position, name in enumerate(map(str.lower, names)):
        others = (re.sub(pattern, lambda side: _OTHER_SIDE[side[0]], name) for pattern in _SIDES)
        partners.append(next((positions[other] for other in others if other != name and other in positions), position))
    return partners


def with_arrays(target: Target) -> Target:
    """Ready to be moved."""
    if BOX_FORMAT in target:
        raise ValueError(
            f"The boxes are already {target[BOX_FORMAT]}, and only corners can be moved. "
            "Put ConvertBoundingBoxFormat after every step that moves or drops boxes."
        )
    arrays = {key: target[key] for key in ARRAYS if key in target and not isinstance(target[key], LazyMasks)}
    return target | {key: np.asarray(value) for key, value in arrays.items()}
