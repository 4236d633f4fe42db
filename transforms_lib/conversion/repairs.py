"""Repair or drop a sample's objects: what needs no image before the plan, and the rest through the image's geometry."""

import math
import re
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from transforms_lib.conversion.fields import clean_fields
from transforms_lib.dataset.manifest import Contents
from transforms_lib.images import masks
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.masks import map_runs
from transforms_lib.records import FilteredObject, Note, Object, Sample, StoredObject

NO_OBJECTS = "no_objects", "it has no objects"
_BLANK = re.compile(r"[\s\0\u200b-\u200f\u2060\ufeff]*")  # with the spaces that have no width
_BLANK_CAPTION = Note("repaired", "empty_caption", "a caption with no text was left out")
_NUMBER = r"(-?[\d.]+(?:e[+-]\d+)?)"
_DESCRIBED = re.compile(rf"(.*) at \[{', '.join([_NUMBER] * 4)}\] ")
TOO_SMALL = "box_too_small"

_ROUNDING = 0.5  # a box that is past the edge by less than this many pixels is not worth a ledger line
_MOSTLY_INSIDE = 0.9
DECIMALS = 6  # which hides the dust of float arithmetic, and nothing else


def screen(
    sample: Sample, chosen_names: Collection[str] | None, drop_empty: bool, lists: Collection[str] = ()
) -> Sample:
    """Afterwards every object has a chosen name and a finite, ordered box with an area, and fields are clean."""
    sample = clean_fields(sample, lists)
    if sample.objects_read is None:
        unread = sum(note.action == "dropped_object" for note in sample.notes) if sample.notes else 0
        sample = replace(sample, objects_read=len(sample.objects) + unread)
    if not sample.listed:
        return replace(sample, objects=[], captions=[], notes=[*sample.notes, *_orphan_notes(sample)])
    if sample.dropped:
        return sample
    if chosen_names is not None and sample.classes:
        if not (chosen := [name for name in sample.classes if name in chosen_names]):
            return sample.with_drop("class_not_chosen", f"{sample.classes[0]!r} is not among --classes")
        sample = sample.with_classes(chosen)
    notes = list(sample.notes)
    objects = [kept for item in sample.objects if (kept := _screen_object(item, sample, chosen_names, notes))]
    captions = [text for text in sample.captions if not _BLANK.fullmatch(text)]
    notes += [_BLANK_CAPTION] * (len(sample.captions) - len(captions))
    sample = replace(sample, objects=objects, captions=captions, notes=notes)
    return sample.with_drop(*NO_OBJECTS) if drop_empty and is_empty(sample, objects) else sample


def is_empty(sample: Sample, objects: Collection[object]) -> bool:
    return not objects and not sample.classes


def describe(item: Object | StoredObject) -> str:
    corners = ", ".join(f"{value:g}" for value in item.box or ())
    return f"{'an object' if item.name is None else repr(item.name)}{f' at [{corners}]' if corners else ''}"


def described_in(detail: str) -> tuple[str, list[float]] | None:
    """The name and the box that `describe` put in a ledger's line. Stored ledgers have them only in these words."""
    return (found[1], list(map(float, found.groups()[1:]))) if (found := _DESCRIBED.match(detail)) else None


def _orphan_notes(sample: Sample) -> list[Note]:
    cause = f"belongs to image {sample.id}, which the source does not list"
    return [
        *(Note("dropped_object", "unknown_image", f"{describe(item)} {cause}") for item in sample.objects),
        *(Note("dropped_object", "caption_of_unknown_image", f"{text!r} {cause}") for text in sample.captions),
    ]


def _screen_object(
    item: Object, sample: Sample, chosen_names: Collection[str] | None, notes: list[Note]
) -> Object | None:
    box = item.box
    if item.name is None:
        fault = "unknown_category", "has no class that the source defines"
    elif chosen_names is not None and item.name not in chosen_names:
        fault = "class_not_chosen", "is not among --classes"
    elif item.corners and (len(item.corners) != 8 or not math.isfinite(sum(item.corners))):
        fault = "invalid_box", "does not have four finite corners"
    elif box is None and (bounded := _with_box_from_mask(item, sample.normalized)):
        notes.append(Note("repaired", "box_from_mask", f"{describe(bounded)} had a segmentation but no box"))
        return _screen_object(bounded, sample, chosen_names, notes)
    elif box is None or not math.isfinite(box[0] + box[1] + box[2] + box[3]):
        fault = "invalid_box", "does not have four finite coordinates"
    elif box[0] < box[2] and box[1] < box[3]:
        return _with_sound_keypoints(item, notes) if item.keypoints else item
    elif box[0] == box[2] or box[1] == box[3]:
        fault = "empty_box", "has no area"
    else:
        notes.append(Note("repaired", "corners_swapped", f"{describe(item)} had its corners swapped"))
        (x1, x2), (y1, y2) = sorted(box[0::2]), sorted(box[1::2])
        return _screen_object(replace(item, box=(x1, y1, x2, y2)), sample, chosen_names, notes)
    notes.append(Note("dropped_object", fault[0], f"{describe(item)} {fault[1]}"))
    return None


def _with_box_from_mask(item: Object, normalized: bool) -> Object | None:
    try:
        return replace(item, box=masks.bounds(item.outline or b"null", normalized))
    except masks.BadMaskError:
        return None


MAX_KEYPOINTS = 1000  # for each object; every object of a dataset is padded to the most that any has


def _with_sound_keypoints(item: Object, notes: list[Note]) -> Object:
    values = item.keypoints or []
    if len(values) % 3 == 0 and len(values) <= 3 * MAX_KEYPOINTS and math.isfinite(sum(values)):
        visibilities = values[2::3]
        if set(visibilities) <= {0, 1, 2}:
            return item
    detail = f"{describe(item)} has keypoints that are not up to {MAX_KEYPOINTS} triples of x, y and 0, 1 or 2"
    notes.append(Note("repaired", "keypoints_left_out", detail))
    return replace(item, keypoints=None)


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
    for item, box in zip(objects, geometry.clip_boxes(mapped).round(DECIMALS).tolist(), strict=True):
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
        if least_side and (side := round(min(box[2] - box[0], box[3] - box[1]), DECIMALS)) < least_side:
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
            box, item.label or 0, item.name or "", round(area, DECIMALS),
            bool(item.crowd), bool(item.difficult), bool(item.truncated), item.pose,
        )  # fmt: skip
        if item.fields:
            stored.fields = item.fields
        if contents.masks:
            stored.mask = masks.rle_of(_mask(item, geometry, notes), geometry.canvas)
        if contents.keypoints:
            stored.keypoints = _keypoints(item, geometry, contents.keypoints, notes)
        if contents.corners:
            points = np.reshape(item.corners or [x1, y1, x2, y1, x2, y2, x1, y2], (4, 2))
            stored.corners = geometry.map_points(points).round(DECIMALS).ravel().tolist()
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
        runs, left_out = masks.trace(item.outline or b"null", geometry.source)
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
        flat = geometry.map_keypoints(points).round(DECIMALS).ravel().tolist()
    return flat + [0.0] * (3 * count - len(flat))
