"""CVAT's own XML, as "CVAT for images" exports it from a job, a task or a project."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator

import msgspec
import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.images import masks
from transforms_lib.iterables import grouped
from transforms_lib.json_values import Fields
from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.image_rows import CLASSES_FIELD, with_classes
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.documents import Element, refuse_if_larger
from transforms_lib.sources.parsers.shapes import (
    Keypoint,
    Point,
    bounds,
    corners,
    drop_object,
    ellipse,
    outlined,
    painted,
    posed,
    rotate_box,
    traced,
    turned,
)
from transforms_lib.sources.splits import stated_split
from transforms_lib.sources.values import to_flag, to_name, to_side, to_value

_SHAPES = frozenset(("box", "polygon", "polyline", "points", "ellipse", "mask", "skeleton"))
_LARGEST_FILE = 1 << 30  # its tree takes ten times as much memory
_ROOT_ELEMENT = re.compile(rb"<annotations\s*>")
_CONTENT = re.compile(rb"<(?:meta\s*>|(?:image|track)\s)")


@dataclasses.dataclass
class ShapeReader:
    file_name: str
    keypoint_names: dict[str, tuple[str, ...]]  # by class, in their declared order
    settings: Settings

    def add_objects(self, image: Element, sample: Sample) -> None:
        groups: dict[object, list[tuple[str, Object]]] = collections.defaultdict(list)
        for number, shape in enumerate(image.iterchildren("*")):
            place = f"{self.file_name}, line {shape.sourceline}: <{shape.tag}>"
            if shape.tag in _SHAPES:
                try:
                    item = self._object(shape, sample)
                except ValueError as error:
                    drop_object(sample, "bad_label", f"{place} {error}")
                    continue
                group = shape.get("group_id", "0")
                groups[number if group in ("", "0") else (group, item.name)].append((shape.tag, item))
            elif shape.tag != "tag":
                drop_object(sample, "unsupported_shape", f"{place} is no region of the image")
        _join_skeletons(groups, sample)
        sample.objects = [item for group in groups.values() for item in self._joined(group, sample)]

    def tags_of(self, image: Element, sample: Sample) -> list[str]:
        """Their attributes become the image's fields."""
        names = []
        for tag in image.iterfind("tag"):
            if name := to_name(tag.get("label", "")):
                names.append(name)
                sample.fields |= _attributes_of(tag) if self.settings.fields else {}
            else:
                drop_object(sample, "bad_label", f"{self.file_name}, line {tag.sourceline}: <tag> has no label")
        return names

    def _object(self, shape: Element, sample: Sample) -> Object:
        name = to_name(shape.get("label", "")) or None
        [degrees] = _numbers(shape, "rotation") if shape.get("rotation") else [0.0]
        match shape.tag:
            case "box":
                x1, y1, x2, y2 = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
                item = Object(name, (x1, y1, x2, y2))
                rotate_box(item, degrees)
            case "ellipse":
                x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
                item = outlined(name, [turned(ellipse((x, y), (across, down)), degrees, (x, y))])
            case "polygon":
                item = outlined(name, [_points(shape)])
            case "polyline":
                item = traced(name, _points(shape))
            case "points":
                item = posed(name, [(x, y, _visibility(shape)) for x, y in _points(shape)])
            case "skeleton":
                item = self._skeleton(name or "", shape, sample)
            case _:
                item = self._mask(name, shape, sample)
        if self.settings.fields:
            stated = {key: to_value(shape.get(key, "")) for key in ("z_order", "group_id", "source") if shape.get(key)}
            item.fields = {"occluded": to_flag(shape.get("occluded")), **stated, **_attributes_of(shape)}
        return item

    def _skeleton(self, name: str, shape: Element, sample: Sample) -> Object:
        stated: dict[str, Keypoint] = {
            to_name(point.get("label", "")): (*_points(point)[0], _visibility(point))
            for point in shape.iterfind("points")
        }
        names = self.keypoint_names[name] = self.keypoint_names.get(name) or tuple(stated)
        if strangers := stated.keys() - set(names):
            raise ValueError(f"has a point {min(strangers)!r}, which {name!r} does not declare")
        sample.keypoint_names[name] = names
        return posed(name or None, [stated.get(point, (0, 0, 0)) for point in names])

    def _mask(self, name: str | None, shape: Element, sample: Sample) -> Object:
        """Its runs go along the rows of its own box, and start with unset pixels."""
        left, top, width, height = map(int, _numbers(shape, "left", "top", "width", "height"))
        runs = [int(run) if run.strip().isdecimal() else -1 for run in shape.get("rle", "").split(",")]
        if min(width, height) < 1 or min(runs) < 0 or sum(runs) != width * height:
            raise ValueError(f"has runs that do not add up to {width}x{height}")
        if not sample.width * sample.height or max(sample.width * sample.height, sum(runs)) > self.settings.max_pixels:
            raise ValueError("needs the image's width and height, within --max-pixels")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        return painted(name, patch, (sample.width, sample.height), (left, top))

    def _joined(self, group: list[tuple[str, Object]], sample: Sample) -> list[Object]:
        """Shapes of one label and group are parts of one object, unless two could each be a whole one."""
        items = [item for _, item in group]
        boxes, poses = [item for tag, item in group if tag == "box"], [item for item in items if item.keypoints]
        if len(items) == 1 or len(boxes) > 1 or len(poses) > 1:
            return items
        drawn = [item for tag, item in group if item.segmentation and tag != "box"] or boxes
        whole = self._union(drawn, sample) if drawn else Object(items[0].name, None)
        extent = boxes or [item for item in items if not item.keypoints]
        whole.box = bounds([point for item in extent if item.box for point in corners(item.box)])
        whole.keypoints = poses[0].keypoints if poses else None
        whole.fields = {key: value for item in reversed(items) for key, value in (item.fields or {}).items()} or None
        return [whole]

    def _union(self, items: list[Object], sample: Sample) -> Object:
        if len(items) == 1:
            return items[0]
        drawings, size = [item.segmentation or b"" for item in items], (sample.width, sample.height)
        if any(drawing.startswith(b"{") for drawing in drawings):
            return painted(items[0].name, _pixels(drawings, size), size)
        polygons = [polygon for drawing in drawings for polygon in msgspec.json.decode(drawing)]
        return outlined(items[0].name, [list(zip(flat[::2], flat[1::2], strict=True)) for flat in polygons])


def _join_skeletons(groups: dict[object, list[tuple[str, Object]]], sample: Sample) -> None:
    """A skeleton has a label of its own. Where it is grouped with one other object, it gives that its keypoints."""
    by_id = grouped((key[0], key) for key in groups if isinstance(key, tuple))
    for keys in by_id.values():
        skeletons = [key for key in keys if [tag for tag, _ in groups[key]] == ["skeleton"]]
        if len(keys) == 2 and len(skeletons) == 1:
            [owner], names = [key for key in keys if key not in skeletons], sample.keypoint_names[skeletons[0][1] or ""]
            if owner[1] and sample.keypoint_names.setdefault(owner[1], names) == names:
                groups[owner] += groups.pop(skeletons[0])


def _attributes_of(shape: Element) -> Fields:
    stated = shape.iterfind("attribute")
    return {f"attributes.{item.get('name', '')}": to_value((item.text or "").strip()) for item in stated}


def _pixels(drawings: list[bytes], size: tuple[int, int]) -> np.ndarray:
    union = np.zeros(size[::-1], bool)
    for drawing in drawings:
        try:
            union |= masks.draw(drawing, size) > 0
        except masks.BadMaskError:  # a polygon of under three points, which has no pixels
            continue
    return union


def _numbers(shape: Element, *names: str) -> list[float]:
    return [_number(shape.get(name), name) for name in names]


def _number(text: str | None, name: str) -> float:
    try:
        if math.isfinite(number := float((text or "").replace(",", "."))):
            return number
    except ValueError:
        pass
    raise ValueError(f"has {text!r} in {name}, which is not a number" if text else f"has no {name}")


def _points(shape: Element) -> list[Point]:
    pairs = [pair.split(",") for pair in shape.get("points", "").strip("; ").split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("has points that are not as x,y;x,y")
    return [(_number(x, "points"), _number(y, "points")) for x, y in pairs]


def _visibility(shape: Element) -> int:
    return 0 if to_flag(shape.get("outside")) else 1 if to_flag(shape.get("occluded")) else 2


class Cvat(Table):
    title = "CVAT annotations"
    outlines_are_labels = True
    suffixes = (".xml",)

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return bool(_ROOT_ELEMENT.search(table.peek()) and _CONTENT.search(table.peek()))

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        from transforms_lib.sources.parsers.documents import parse_xml

        refuse_if_larger(part, _LARGEST_FILE)
        root = parse_xml(part, "annotations")
        if (track := root.find("track")) is not None:
            raise InputError(
                f"{part.file.path}, line {track.sourceline}, has a video track, and only images can be read. "
                'Export it as "CVAT for images", with its images.'
            )
        categories = _categories(root, numbered=len(self.tables) == 1)
        yield Catalog(categories=categories)
        shapes = ShapeReader(part.name, {item.name: item.keypoints for item in categories}, self.settings)
        own_subset = root.findtext("meta/*/subset") or ""
        is_divided = any(image.get("subset") not in (None, "", "default") for image in root.iterfind("image"))
        has_tags = root.find("image/tag") is not None
        has_shapes = any(shape.tag != "tag" for shape in root.iterfind("image/*"))
        if has_tags and has_shapes and not {CLASSES_FIELD, "all"} & set(self.settings.fields):
            notice = f"{part.name} has tags beside its shapes, which were not read. Add --fields {CLASSES_FIELD}."
            yield Catalog(notices=[notice])
        for image in root.iterfind("image"):
            subset, place = image.get("subset") or own_subset, f"{part.name}, line {image.sourceline}"
            split = stated_split(subset) if is_divided or subset != "default" else ""
            sides = to_side(image.get("width")), to_side(image.get("height"))
            sample = Sample(split or part.split, "", image.get("name", ""), None, *sides)
            if not sample.file_name:
                sample.id, sample.listed = place, False
            shapes.add_objects(image, sample)
            tags = shapes.tags_of(image, sample)
            if has_tags and not has_shapes:
                yield with_classes(sample, tags, place, self.settings)
            else:
                sample.fields |= {CLASSES_FIELD: tags} if tags else {}
                yield sample


def _categories(root: Element, numbered: bool) -> list[Category]:
    """From 1 in the order of the file, as CVAT numbers them for COCO. A skeleton's points are labels with a parent."""
    labels = [
        (to_name(label.findtext("name") or ""), to_name(label.findtext("parent") or ""))
        for label in root.iterfind("meta/*/labels/label")
    ]
    points: dict[str, list[str]] = {name: [] for name, parent in labels if name and not parent}
    for name, parent in labels:
        if parent in points:
            points[parent].append(name)
    return [
        Category(name, number if numbered else None, keypoints=tuple(own))
        for number, (name, own) in enumerate(points.items(), 1)
    ]
