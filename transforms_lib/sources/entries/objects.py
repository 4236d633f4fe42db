"""The objects of a record, which come as a list of structs, a struct of lists, or lists at its top."""

import dataclasses
import math
import re
from typing import Any

import msgspec

from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.records import Object, Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.columns.class_names import ClassNames
from transforms_lib.sources.entries.roles import Entry, Roles, plain
from transforms_lib.sources.parsers.shapes import Box
from transforms_lib.sources.parsers.values import to_flag, to_number, to_side

CORNERS = "corners"  # for a box that its format defines as x1, y1, x2, y2
FRACTIONS = "fractions"  # and the same as fractions of the image's sides
_NUMBERS = (
    "label",
    "labels",
    "category",
    "categories",
    "category_id",
    "category_ids",
    "class",
    "classes",
    "class_id",
    "cls",
)
_TEXTS = ("name", "category_name", "class_name", "label_name")
_MASKS = ("segmentation", "mask")
_FLAGS = {
    "crowd": ("crowd", "iscrowd", "is_crowd", "group_of", "is_group_of"),
    "difficult": ("difficult", "is_difficult"),
    "truncated": ("truncated", "is_truncated"),
}
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_LABEL_LIKE = re.compile(r"label|class|categor|caption|box|mask|seg|polygon|keypoint", re.IGNORECASE)
_ENOUGH_TO_TELL, _ENOUGH_WITHOUT_SIZES = 3, 50  # boxes


@dataclasses.dataclass
class _Boxes:
    """Of those whose form nothing states."""

    count: int = 0
    within_one: int = 0
    ordered: int = 0  # as corners would be
    sized: int = 0  # in an image of a stated size
    overflowing: int = 0  # as x, y, width, height


class ObjectReader:
    def __init__(self, shard_name: str, settings: Settings, roles: Roles, names: ClassNames) -> None:
        self._shard_name, self._settings, self._roles, self._names = shard_name, settings, roles, names
        self._boxes = _Boxes()
        self.found = self.has_masks = False
        self.unread: set[str] = set()

    def read(self, entry: Entry, sample: Sample) -> None:
        """Takes them out of the record. Raises ValueError where their lists differ in length."""
        name, rows = self._take(entry)
        size = to_side(entry.get("width")), to_side(entry.get("height"))
        form = "xyxy" if "content_width" in entry else self._settings.box_format  # a shard of our own, by itself
        fractions = any(FRACTIONS in row for row in rows)
        boxes = [self._box(row, form, size) for row in rows]
        stated = [value for box in boxes if box for value in box if math.isfinite(value)]
        sample.normalized = fractions or bool((form or not self._boxes.count) and stated and max(stated) <= 1.01)
        for row, box in zip(rows, boxes, strict=True):
            sample.objects.append(item := self._object(name, row, box))
            if sample.normalized and item.area:  # which is in pixels all the same
                item.area = item.area / math.prod(size) if all(size) else None

    def _take(self, entry: Entry) -> tuple[str, list[Entry]]:
        name = self._roles.find(entry, "objects", list | dict)
        name = name or next((name for name, value in entry.items() if self._has_boxes(value)), "")
        if name and (self._has_boxes(entry[name]) or not entry[name]):
            self.found = True
            return f"{name}.", _rows(entry.pop(name))
        boxes = FRACTIONS if FRACTIONS in entry else self._roles.find(entry, "bbox", list)
        if not isinstance(entry.get(boxes), list):
            return "", []
        self.found, label = True, self._roles.given("class")
        names = [boxes, *(name for name in (label, *_NUMBERS, *_TEXTS, *_MASKS, "area", "iscrowd") if name in entry)]
        if entry[boxes] and not isinstance(entry[boxes][0], list | dict):  # one box, of the image's own class
            return "", [{name: entry.pop(name) if name == boxes else entry[name] for name in names}]
        count = len(entry[boxes])
        lists = {
            name: entry.pop(name) if isinstance(entry[name], list) else [entry[name]] * count
            for name in dict.fromkeys(names)
        }
        return "", _rows(lists)

    def _has_boxes(self, value: Any) -> bool:
        first = value[0] if isinstance(value, list) and value else value
        return isinstance(first, dict) and bool(
            self._roles.find(first, "bbox", object) or first.keys() & {CORNERS, FRACTIONS, "xmin", "segmentation"}
        )

    def _box(self, row: Entry, form: str | None, size: tuple[int, int]) -> Box | None:
        if corners := row.pop(CORNERS, None) or row.pop(FRACTIONS, None):
            return _four(corners)
        _, value = self._roles.take(row, "bbox", object)
        sides = value if isinstance(value, dict) else row
        if value is None or isinstance(value, dict):
            if "xmin" in sides:
                return _four([sides.pop(name, None) for name in _SIDES])
            return None if value is None else _four(value)
        a, b, c, d = _four(value)
        if form is None:
            self._count(a, b, c, d, size)
        if form == "cxcywh":
            return a - c / 2, b - d / 2, a + c / 2, b + d / 2
        return (a, b, c, d) if form == "xyxy" else (a, b, a + c, b + d)

    def _object(self, prefix: str, row: Entry, box: Box | None) -> Object:
        column = self._roles.find(row, "class", int | float | str, _NUMBERS)
        column = column or next((name for name in _NUMBERS if isinstance(row.get(name), int | float | str)), "")
        stated, text = row.pop(column, None), _first(row, _TEXTS)
        name, label = self._names.of(prefix + column, stated, text)
        item = Object(name if column or text else prefix.rstrip(".").removesuffix("s") or "object", box, label)
        for flag, names in _FLAGS.items():
            setattr(item, flag, to_flag(_first(row, names)))
        item.area = area if (area := to_number(row.pop("area", None))) > 0 else None
        pose = _first(row, ("pose", "view"))
        pose = self._names.declared.get(f"{prefix}pose", {}).get(pose) if isinstance(pose, int) else pose
        item.pose = pose if pose and isinstance(pose, str) else item.pose
        if isinstance(points := row.pop("keypoints", None), list):
            item.keypoints = [
                to_number(value) for point in points for value in (point if isinstance(point, list) else [point])
            ]
        self._read_mask(row, item)
        fields = self._settings.fields
        if fields != ("all",):
            self.unread.update(prefix + name for name in row if _LABEL_LIKE.search(name) and name not in fields)
        item.fields = plain(row.pop("fields") if isinstance(row.get("fields"), dict) else row) if fields else None
        return item

    def _read_mask(self, row: Entry, item: Object) -> None:
        if not (mask := _first(row, _MASKS)):
            return
        self.has_masks = True
        png = mask.get("bytes") if isinstance(mask, dict) else mask
        if self._settings.masks or item.box is None:
            item.segmentation = msgspec.json.encode(
                _rle(png, self._settings) if isinstance(png, bytes) else plain(mask)
            )

    def _count(self, a: float, b: float, c: float, d: float, size: tuple[int, int]) -> None:
        boxes = self._boxes
        boxes.count += 1
        boxes.within_one += max(a, b, c, d) <= 1.01 and any(value % 1 for value in (a, b, c, d))
        boxes.ordered += a <= c and b <= d
        boxes.sized += all(size)
        boxes.overflowing += all(size) and (a + c > size[0] + 2 or b + d > size[1] + 2)

    def check_box_format(self) -> None:
        """A `bbox` is x, y, width and height, unless a shard's boxes speak against that."""
        boxes = self._boxes
        overflow = 4 * boxes.overflowing >= max(boxes.sized, 4 * _ENOUGH_TO_TELL) or 2 * boxes.overflowing > boxes.sized
        if 2 * boxes.within_one > boxes.count:
            sign = "are fractions, which writers give in several forms"
        elif boxes.ordered == boxes.count and (overflow or boxes.count >= _ENOUGH_WITHOUT_SIZES > boxes.sized):
            sign = "look like two corners, and a bbox is taken for x, y, width, height"
        else:
            return
        raise InputError(f"The boxes of {self._shard_name} {sign}. Say which with --box-format xywh|xyxy|cxcywh.")


def _rows(value: Any) -> list[Entry]:
    if not isinstance(value, dict):
        if not all(isinstance(row, dict) for row in value or ()):
            raise ValueError("some of its objects have no named values")
        return list(value or ())
    if _is_one_box(value):
        return [value]
    lists = {name: items for name, items in value.items() if isinstance(items, list) and items}
    if len(set(map(len, lists.values()))) > 1:
        raise ValueError(f"its objects have {', '.join(f'{len(items)} of {name}' for name, items in lists.items())}")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _is_one_box(values: Entry) -> bool:
    box = next((values[name] for name in ("bbox", "box") if name in values), None)
    return isinstance(values.get("xmin"), int | float) or (
        isinstance(box, list) and any(isinstance(side, int | float) for side in box)
    )


def _first(row: Entry, names: tuple[str, ...]) -> Any:
    return next((row.pop(name) for name in names if name in row), None)


def _four(values: Any) -> Box:
    a, b, c, d = map(to_number, values if isinstance(values, list | tuple) and len(values) == 4 else [None] * 4)
    return a, b, c, d


def _rle(png: bytes, settings: Settings) -> Any:
    """Of a mask that is an image. One that can't be read gives what the ledger reports as an empty mask."""
    import numpy as np

    from transforms_lib.images import decoding, masks  # the codecs are slow to load, and seldom needed

    try:
        pixels = np.asarray(decoding.SourceImage(png, settings.max_pixels).as_stored())
        return masks.encode_rle(np.atleast_3d(pixels)[..., :3].max(axis=2) > 0)
    except UnusableImageError:
        return "unreadable"
