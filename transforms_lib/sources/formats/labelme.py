"""labelme: a JSON file for each image, with its shapes and perhaps the image itself."""

import base64
import json
import math
import posixpath
import re
from typing import Any

import msgspec

from transforms_lib.iterables import grouped
from transforms_lib.json_values import Fields, Json
from transforms_lib.records import Note, Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.catalog import Category
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.parsers import shapes
from transforms_lib.sources.parsers.class_names import read_class_names
from transforms_lib.sources.parsers.shapes import Keypoint, flat_keypoints
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.values import to_name, to_side
from transforms_lib.storage.base import File

_IGNORE = "__ignore__"
_SHAPES = re.compile(rb'"shapes"\s*:\s*\[')
_OWN_KEY = re.compile(rb'"(?:imagePath|imageData|shape_type)"')
_IMAGE_KEYS = ("version", "shapes", "imagePath", "imageData", "imageWidth", "imageHeight")
_SHAPE_KEYS = ("label", "points", "shape_type", "mask", "difficult")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_MAX_MASK_PIXELS = 1 << 28


class Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None  # a PNG of the part between the two points, in base64
    difficult: bool = False


Group = list[tuple[Shape, Json]]  # the shapes of one object, each with all that it states


class Labelme(Sidecar):
    title = "labelme's labels"
    outlines_are_labels = True
    suffixes = (".json",)
    fills_boxes = True
    max_label_bytes = 256 << 20

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_SHAPES.search(label.peek()) and _OWN_KEY.search(label.peek()))

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return posixpath.basename(part.name).lower() == "labels.txt"

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        listed = read_class_names(min(indexes, key=lambda part: len(part.name)))[0] if indexes else {}
        names = [name for name in dict.fromkeys(listed.values()) if name != _IGNORE]
        first = 0 if names[:1] == ["_background_"] else 1  # as labelme's own converters number them
        self.catalog.categories = [Category(name, label) for label, name in enumerate(names, first)]

    def read_label(self, label: Part, sample: Sample) -> None:
        try:
            document = json.loads(label.text())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
            raise ValueError("it has no list of shapes")
        sample.file_name = str(document.get("imagePath") or "")
        sample.width, sample.height = to_side(document.get("imageWidth")), to_side(document.get("imageHeight"))
        if isinstance(embedded := document.get("imageData"), str) and embedded:
            sample.image = File(label.file.path, len(embedded) * 3 // 4, label.file.stamp, json_key="imageData")
        sample.fields = self._own_fields(document, _IMAGE_KEYS)
        groups = _groups(document["shapes"], label, sample)
        points = _take_keypoints(groups)
        posed = [(self._add_object(group, label, sample), points.get(key)) for key, group in groups.items()]
        for item, own in posed:
            if item and item.name and own:
                sample.keypoint_names[item.name] = tuple(sorted({*sample.keypoint_names.get(item.name, ()), *own}))
        for item, own in posed:
            if item and item.name and own:
                item.keypoints = flat_keypoints([own.get(name, (0, 0, 0)) for name in sample.keypoint_names[item.name]])
        self._read_flags(document.get("flags"), label, sample)

    def survey(self, sample: Sample, survey: Survey) -> None:
        super().survey(sample, survey)
        survey.keypoints.update((name, point) for name, points in sample.keypoint_names.items() for point in points)

    def _add_object(self, group: Group, label: Part, sample: Sample) -> Object | None:
        (first, stated), members = group[0], [shape for shape, _ in group]
        name = to_name(first.label)
        if name == _IGNORE:
            shapes.drop_object(sample, "ignore_region", f"{label.name} marks a region to ignore")
            return None
        try:
            item = self._object(name or None, members, sample)
        except ValueError as error:
            shapes.drop_object(sample, "unsupported_shape", f"{label.name}: {name!r} {error}")
            return None
        item.difficult, item.fields = first.difficult, self._own_fields(stated, _SHAPE_KEYS)
        sample.objects.append(item)
        return item

    def _object(self, name: str | None, members: list[Shape], sample: Sample) -> Object:
        outlines = list(map(_outline, members))
        filled = [each for each, shape in zip(outlines, members, strict=True) if shape.shape_type not in _WITHOUT_AREA]
        is_box = all(shape.shape_type == "rectangle" and len(shape.points) == 2 for shape in members)
        is_box = is_box and not (self.stores_masks and len(members) > 1)
        item = shapes.outlined(name, filled) if filled and (self.settings.masks or not is_box) else Object(name, None)
        item.box = shapes.bounds([point for outline in outlines for point in outline])
        if not filled and self.settings.masks is None:  # with an area, a line is not taken for a rectangle to fill
            item.area = (item.box[2] - item.box[0]) * (item.box[3] - item.box[1]) or None
        if any(shape.mask for shape in members):
            item.area = None
            if self.stores_masks:
                item.segmentation = _drawn(members, (sample.width, sample.height))
        return item

    def _own_fields(self, stated: dict[str, object], known: tuple[str, ...]) -> Fields:
        wanted = stated.items() if self.settings.fields else ()
        return {key: value for key, value in wanted if key not in known and value not in (None, {}, [])}

    def _read_flags(self, flags: object, label: Part, sample: Sample) -> None:
        """labelme's way to give a whole image a class."""
        chosen = [name for name, value in flags.items() if value and name != _IGNORE] if isinstance(flags, dict) else []
        if len(chosen) == 1 and not sample.objects:
            sample.class_name = to_name(chosen[0])
        elif chosen and not self.settings.fields:
            sample.notes.append(Note("repaired", "field_left_out", f"{label.name} has the flags {', '.join(chosen)}"))


def _groups(stated: list[Any], label: Part, sample: Sample) -> dict[Any, Group]:
    """Shapes of one label and `group_id` are one object."""
    groups: dict[Any, Group] = {}
    for number, entry in enumerate(stated, start=1):
        try:
            shape = msgspec.convert(entry, Shape, strict=False)
        except msgspec.ValidationError as error:
            shapes.drop_object(sample, "bad_label", f"{label.name}, shape {number}: {error}")
            continue
        key = number if shape.group_id is None else (to_name(shape.label), str(shape.group_id))
        groups.setdefault(key, []).append((shape, entry))
    return groups


def _take_keypoints(groups: dict[object, Group]) -> dict[Any, dict[str, Keypoint]]:
    """Points that share a `group_id` with one object of another label are its keypoints, and leave the groups."""
    by_id = grouped((key[1], key) for key in groups if isinstance(key, tuple))
    keypoints = {}
    for keys in by_id.values():
        first = {key: groups[key][0][0] for key in keys}
        points = [
            key for key in keys if first[key].shape_type == "point" and len(groups[key]) == len(first[key].points) == 1
        ]
        if len(owners := [key for key in keys if key not in points]) == 1 and points:
            keypoints[owners[0]] = {key[0]: (*groups.pop(key)[0][0].points[0], 2) for key in points}
    return keypoints


def _outline(shape: Shape) -> shapes.Polygon:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind == "circle" and len(points) == 2:
        return shapes.ellipse(points[0], (math.dist(*points),) * 2)
    if kind == "mask" and len(points) == 2 and math.isfinite(sum(box := shapes.bounds(points))):
        left, top, right, bottom = (float(int(side)) for side in box)
        return shapes.corners((left, top, right + 1, bottom + 1))  # the second point is its last pixel
    if kind in ("rectangle", "mask") and len(points) == 2:
        return shapes.corners(shapes.bounds(points))
    if kind in ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral", *_WITHOUT_AREA):
        return points
    raise ValueError(f"is a {kind} of {len(points)} points, which can't be read")


def _drawn(members: list[Shape], size: tuple[int, int]) -> bytes:
    """The RLE of an object that has a bitmap among its shapes."""
    import numpy as np  # here, since every source is loaded to tell the format

    from transforms_lib.errors import UnusableImageError
    from transforms_lib.images import masks
    from transforms_lib.images.decoding import SourceImage
    from transforms_lib.images.geometry import Geometry

    if not 0 < size[0] * size[1] <= _MAX_MASK_PIXELS:
        raise ValueError("is a mask, and the file states no usable size for the image")
    whole = np.zeros(size[::-1], np.uint8)
    for shape in members:
        if shape.mask:
            try:
                bitmap = SourceImage(base64.b64decode(shape.mask), _MAX_MASK_PIXELS).decode(False)
            except UnusableImageError as error:
                raise ValueError(f"has a mask that {error.detail}") from None
            piece = np.asarray(bitmap).max(axis=2) > 0
            left, top, _, _ = shapes.bounds(shape.points)
            if not (-piece.shape[1] < left < size[0] and -piece.shape[0] < top < size[1]):
                raise ValueError("has a mask outside the image")
            sides = piece.shape[1], piece.shape[0]
            whole |= Geometry(sides, sides, (int(left), int(top)), size).place(piece, 0)
        elif shape.shape_type not in _WITHOUT_AREA:
            whole |= masks.draw(shapes.outlined(None, [_outline(shape)]).segmentation or b"null", size)
    return msgspec.json.encode(masks.encode_rle(whole))
