"""What one table says of each image."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.records import Note, Object, Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.bases.joining import with_classes
from transforms_lib.sources.bases.table import stated_split
from transforms_lib.sources.catalog import Catalog, Category, some_of
from transforms_lib.sources.columns import cells
from transforms_lib.sources.columns.cells import class_names_in, is_empty, unpacked
from transforms_lib.sources.columns.roles import Columns, looks_like_labels, names_images
from transforms_lib.sources.files.listing import is_image
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.table.files import Head
from transforms_lib.sources.parsers.delimited import Entry, plain
from transforms_lib.sources.parsers.documents import as_list
from transforms_lib.sources.parsers.regions import UNNAMED, name_region
from transforms_lib.sources.parsers.shapes import drop_object
from transforms_lib.sources.parsers.values import to_flag, to_id, to_number, to_side, to_value

_LARGEST_FRACTION = 1.5  # with room for a box that is over the edge
_CLASS_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")

Values = Mapping[str, Any]


class SampleReader:
    def __init__(self, part: Part, head: Head, columns: Columns, class_names: Mapping[str, str], settings: Settings):
        self._part, self._columns, self._class_names, self._settings = part, columns, class_names, settings
        self._is_text = head.header is not None
        self._has_extensions = names_images(head.rows, columns.roles["image"])
        self._labels_images = columns.has_classes and not columns.box
        self._confidence = next((name for name in head.names if plain(name) == "confidence"), "")
        self._categories: set[Category] = set()
        self._unread = set(columns.unread_labels())
        self._has_unnamed = False
        self._keys = functools.cache(lambda names: Columns.of(list(names), [], settings.columns, nested=True))
        self._typed = _typed_columns(head) if settings.fields and head.header else set()
        boxes = [(own, self._box_cells(own, item)) for row in head.rows for own, item in self._objects_in(row)]
        self._decimal_commas = any(cells.has_decimal_comma(cell) for _, box in boxes for cell in box)
        self._normalized = _are_fractions([[cells.number_in(cell, True) for cell in box] for _, box in boxes])
        if self._normalized and not (boxes[0][0].box_format or settings.box_format):
            raise InputError(
                f"The boxes of {part.file.path} are fractions of the image, which may start with a corner or the "
                "centre. Say which with --box-format xywh|xyxy|cxcywh."
            )

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Catalog]:
        keys: set[str] = set()
        for place, values, fault in entries:
            keys.update(values)
            try:
                yield from self._samples(f"{self._part.name}, {place}", values, fault)
            except cells.AmbiguousNumberError as error:
                raise InputError(
                    f"{self._part.file.path}, {place}, has {error}, whose comma could mark decimals or thousands. "
                    "Save the numbers with decimal points, and without separators."
                ) from None
        self._unread.update(filter(looks_like_labels, keys.difference(self._columns.names)))  # only in later lines
        yield Catalog(categories=list(self._categories), notices=list(self._notices()))

    def _notices(self) -> Iterator[str]:
        carried = {plain(name) for name in self._settings.fields}
        if (unread := sorted(name for name in self._unread if plain(name) not in carried)) and "all" not in carried:
            yield (
                f"{self._part.name} has columns that look like labels and were not read: {some_of(unread, 12)}. "
                "Read one with --columns ROLE=NAME, as class or caption, or carry them with --fields."
            )
        if self._has_unnamed:
            yield f"{self._part.name} gives its boxes no class, so each is {UNNAMED!r}. See --columns class=NAME."

    def _samples(self, place: str, values: Values, fault: str) -> Iterator[Sample]:
        columns, roles = self._columns, self._columns.roles
        name = values.get(roles["image"])
        split = stated_split(to_id(values.get(roles["split"]) or "")) if "split" in roles else ""
        sample = Sample(split or self._part.split, "", "" if is_empty(name) else to_id(name), None)
        if "id" in roles and not is_empty(own_id := values.get(roles["id"])):
            sample.id = to_id(own_id)
        if not sample.file_name:
            fault = fault or "names no image"
        elif self._is_text and not fault and len(values) < len(columns.names):
            needed = (*columns.box, *columns.captions, *columns.one_hot, roles.get("class"), roles.get("objects"))
            fault = next((f"ends before its {name!r}" for name in needed if name and name not in values), "")
        if fault and not (is_image(sample.file_name) if self._has_extensions else sample.file_name):
            sample.id, sample.listed = place, False
        if fault and self._labels_images and sample.listed:
            sample.notes = [Note("dropped_image", "bad_line", f"{place} {fault}")]
        elif fault:
            drop_object(sample, "bad_line", f"{place} {fault}")
        else:
            self._fill(sample, values, place)
        if fault or not self._labels_images or to_number(values.get(self._confidence)) == 0:
            yield sample  # a confidence of 0 is how Open Images says that a class is absent
        elif columns.one_hot:
            yield from with_classes(
                sample, [n for n in columns.one_hot if to_flag(values.get(n))], place, self._settings
            )
        else:
            yield from with_classes(sample, self._classes(columns, values), place, self._settings)

    def _fill(self, sample: Sample, values: Values, place: str) -> None:
        columns, roles = self._columns, self._columns.roles
        if "width" in roles and "height" in roles:
            sides = (cells.number_in(values.get(roles[side]), self._decimal_commas) for side in ("width", "height"))
            sample.width, sample.height = map(to_side, sides)
        for name in columns.captions:
            if values.get(name) != "" or len(columns.captions) == 1:  # of several columns, some may be spare
                sample.captions += cells.captions_in(values.get(name))
        sample.normalized = self._normalized
        try:
            objects = list(self._objects_in(values, strict=True))
        except ValueError as error:
            drop_object(sample, "bad_line", f"{place} {error}")
            return
        if columns.box and not objects and "class" in roles and (names := class_names_in(values.get(roles["class"]))):
            drop_object(sample, "invalid_box", f"{place} has the class {names[0]!r}, but no box")
        for own, item in objects:
            self._add_object(sample, own, item, place)
        if self._settings.fields and not columns.box:  # else they are the object's
            sample.fields = self._fields(columns, values)

    def _classes(self, columns: Columns, values: Values) -> list[str]:
        """Where the table numbers its classes, they keep those numbers."""
        names = [self._class_names.get(name, name) for name in class_names_in(values.get(columns.roles["class"]))]
        numbers = class_names_in(values.get(columns.roles["class_id"])) if "class_id" in columns.roles else names
        for name, number in zip(names, numbers, strict=False):
            if _CLASS_NUMBER.fullmatch(number):
                self._categories.add(Category(name, int(number)))
        return names

    def _objects_in(self, values: Values, strict: bool = False) -> Iterator[tuple[Columns, Values]]:
        """The row itself, or those of its `objects` column, or those of its lists of boxes and classes."""
        columns = self._columns
        try:
            if "objects" in columns.roles:
                yield from self._nested(unpacked(values.get(columns.roles["objects"])))
            elif "bbox" in columns.roles:
                yield from self._listed(values)
            elif columns.box and not all(is_empty(values.get(name)) for name in columns.box):
                yield columns, values
        except ValueError:
            if strict:
                raise

    def _nested(self, stated: Any) -> Iterator[tuple[Columns, Values]]:
        items = _transposed(stated) if isinstance(stated, dict) else [] if is_empty(stated) else as_list(stated)
        for item in items:
            if not isinstance(item, dict):
                raise ValueError("has objects that are neither a dict of lists nor a list of dicts")
            own = self._keys(tuple(map(str, item)))
            self._unread.update(own.unread_labels())
            yield own, item

    def _listed(self, values: Values) -> Iterator[tuple[Columns, Values]]:
        columns, column = self._columns, self._columns.roles["bbox"]
        boxes = unpacked(values.get(column))
        if isinstance(boxes, list) and all(isinstance(box, list | tuple) for box in boxes):
            lists = {name: own for name, cell in values.items() if isinstance(own := unpacked(cell), list)}
            needed = {
                name: own for name, own in lists.items() if name in columns.roles.values() or len(own) == len(boxes)
            }
            yield from ((columns, {**values, **item}) for item in _transposed(needed))
        elif not is_empty(boxes):
            yield columns, {**values, column: boxes}

    def _box_cells(self, columns: Columns, values: Values) -> list[Any]:
        stated = [values.get(name) for name in columns.box]
        if len(stated) != 1:
            return stated
        return list(stated[0]) if isinstance(stated[0], tuple) else cells.coordinates_in(stated[0])

    def _add_object(self, sample: Sample, columns: Columns, values: Values, place: str) -> None:
        stated, roles = self._box_cells(columns, values), columns.roles
        numbers = [cells.number_in(cell, self._decimal_commas) for cell in stated]
        if len(numbers) != 4 or not math.isfinite(sum(numbers)):
            drop_object(sample, "bad_line", f"{place} has the box {str(stated)[:80]}, which is not four numbers")
            return
        if self._normalized and max(numbers) > _LARGEST_FRACTION:
            drop_object(sample, "bad_line", f"{place} has the box {numbers}, though the table's others are fractions")
            return
        item = Object(None, _corners(numbers, columns.box_format or self._settings.box_format))
        for flag in ("crowd", "difficult", "truncated"):
            if flag in roles:
                setattr(item, flag, to_flag(values.get(roles[flag])))
        if "area" in roles and not self._normalized:
            item.area = cells.number_in(values.get(roles["area"]), True)
        if "segmentation" in roles and isinstance(shape := unpacked(values.get(roles["segmentation"])), list | dict):
            item.segmentation = msgspec.json.encode(shape, enc_hook=str) if shape else None
        if "keypoints" in roles and isinstance(points := unpacked(values.get(roles["keypoints"])), list):
            item.keypoints = [to_number(value) for point in points for value in as_list(point)] or None
        if self._settings.fields:
            item.fields = self._fields(columns, values) or None
        self._has_unnamed |= "class" not in roles
        name_region(sample, item, self._classes(columns, values) if "class" in roles else [UNNAMED])
        if item.name is None:
            drop_object(sample, "unknown_category", f"{place} has a box with no class")
        else:
            sample.objects.append(item)

    def _fields(self, columns: Columns, values: Values) -> dict[str, Any]:
        stated = ((name, value) for name in columns.unread() if name and (value := values.get(name)) not in (None, ""))
        return {name: to_value(str(value)) if name in self._typed else value for name, value in stated}


def _are_fractions(boxes: list[list[float]]) -> bool:
    """Most of them. One such as 0, 0, 1, 1 could be either."""
    finite = [box for box in boxes if box and math.isfinite(sum(box))]
    in_pixels = sum(max(box) > _LARGEST_FRACTION for box in finite)
    in_fractions = sum(max(box) <= _LARGEST_FRACTION and not all(map(float.is_integer, box)) for box in finite)
    return in_fractions > in_pixels or (bool(finite) and not in_pixels and any(map(any, finite)))


def _typed_columns(head: Head) -> set[str]:
    """Those of delimited text that hold only numbers, or only true and false."""
    kinds = {name: {type(to_value(row[name])) for row in head.rows if row.get(name)} for name in head.names}
    return {name for name, own in kinds.items() if own <= {int, float} or own == {bool}}


def _transposed(lists: Values) -> list[dict[str, Any]]:
    """Hugging Face keeps objects as a list for each key."""
    columns = {name: as_list(own) for name, own in lists.items() if own is not None}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError(f"has lists of different lengths in {some_of(map(str, columns))}")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _corners(numbers: list[float], box_format: str | None) -> tuple[float, float, float, float]:
    x, y, third, fourth = numbers
    if box_format == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, third, fourth) if box_format == "xyxy" else (x, y, x + third, y + fourth)
