"""The labels in a row of named values, be it a line of a table or a record of a shard."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from transforms_lib.errors import UnusableImageError
from transforms_lib.json_values import Fields
from transforms_lib.records import Object, Rle, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.columns import cells
from transforms_lib.sources.columns.cells import Unread, as_field, is_empty, unpacked
from transforms_lib.sources.columns.class_names import ClassNames
from transforms_lib.sources.columns.roles import ROLES, Columns, Whole, is_split, looks_like_labels, split_in
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.parsers.documents import as_list
from transforms_lib.sources.parsers.shapes import UNNAMED, drop_object, name_region, to_corners
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.values import to_flag, to_number, to_side

Values = Mapping[str, Any]
_MOST_COLUMNS = 1000  # that are named as unread, or whose roles are remembered


class RowReader:
    """Reads the rows of one file, and tells of the columns that it leaves."""

    decimal_commas = False
    box_format: str | None = None  # where the file's writer is known to use it

    def __init__(self, file_name: str, settings: Settings, names: ClassNames) -> None:
        self.file_name, self.settings, self.names = file_name, settings, names
        self._catalog, self._survey = Catalog(), Survey()
        self._known: dict[object, Columns] = {}
        self._no_splits: set[str] = set()

    def catalog(self) -> Catalog:
        own = self._catalog
        return replace(
            self.names.catalog(),
            has_masks=own.has_masks,
            notices=own.notices[:1],
            unread_columns=own.unread_columns,
            survey=self._survey,
        )

    def columns_of(self, values: Values, of: Whole, prefix: str = "") -> Columns:
        """For values that have no header. Those of the same names and types have the same roles."""
        key = prefix, *values, *map(_kind, values.values())
        if key not in self._known:
            named = [(role, name.removeprefix(prefix)) for role, name in self.settings.columns if role in ROLES]
            declared = [name.removeprefix(prefix) for name in self.names.declared if name.startswith(prefix)]
            self._known = self._known if len(self._known) < _MOST_COLUMNS else {}
            self._known[key] = Columns.of(list(values), [values], named, of, declared)
        return self._known[key]

    def split_of(self, columns: Columns, values: Values) -> str:
        column = columns.roles.get("split")
        return split_in(column, values.get(column)) if column else ""

    def size_of(self, columns: Columns, values: Values) -> tuple[int, int]:
        if "width" not in columns.roles or "height" not in columns.roles:
            return 0, 0
        width, height = (self._number(values.get(columns.roles[side])) for side in ("width", "height"))
        return to_side(width), to_side(height)

    def classes_of(self, columns: Columns, values: Values, prefix: str = "") -> list[tuple[str, int | None]]:
        """Each with its number, where the rows number their classes."""
        if columns.one_hot or "class" not in columns.roles:
            return [(name, None) for name in columns.one_hot if to_flag(values.get(name))]
        column, numbered = columns.roles["class"], columns.roles.get("class_id", columns.roles["class"])
        stated = cells.classes_in(values.get(column))
        if numbered == column:
            found = [self.names.of(prefix + column, each) for each in stated]
        else:
            pairs = itertools.zip_longest(cells.classes_in(values.get(numbered)), map(str, stated), fillvalue="")
            found = [self.names.of(prefix + numbered, number, cells.class_name(text)) for number, text in pairs]
        return [(name, number) for name, number in found if name]

    def fill(self, sample: Sample, columns: Columns, values: Values, place: str) -> None:
        """With the row's captions, objects and fields. Raises ValueError where its lists differ in length."""
        for name in columns.captions:
            if values.get(name) != "" or len(columns.captions) == 1:  # of several columns, some may be spare
                sample.captions += cells.captions_in(values.get(name))
        objects = list(self.objects_in(columns, values))
        if columns.box and not (objects or sample.classes) and (classes := self.classes_of(columns, values)):
            drop_object(sample, "invalid_box", f"{place} has the class {classes[0][0]!r}, but no box")
        for own, item, prefix in objects:
            self._add_object(sample, own, item, prefix, place)
        if self.settings.fields and not columns.box:  # else they are the object's
            sample.fields = self.fields_of(columns, values)
        if self.settings.where and not columns.box:  # which may also name those that have a role
            whole_row = copy.copy(columns)
            whole_row.others = [name for name in columns.names if name != columns.roles.get("objects")]
            sample.columns = self.fields_of(whole_row, values)
        stated = [values.get(columns.roles[role]) for role in ("class", "class_id") if role in columns.roles]
        self._note_unread(columns, values, "", [sample.captions, *sample.captions, *sample.classes, *stated])

    def objects_in(self, columns: Columns, values: Values) -> Iterator[tuple[Columns, Values, str]]:
        """The row itself, or those of its `objects` column, or those of its lists of boxes and classes."""
        roles = columns.roles
        if "objects" in roles:
            prefix = f"{roles['objects']}."
            for item in _objects(unpacked(values.get(roles["objects"]))):
                yield self.columns_of(item := _with_box_spread(item), "object", prefix), item, prefix
        elif len(columns.box) == 1:
            boxes = unpacked(values.get(columns.box[0]))
            if isinstance(boxes, list) and all(isinstance(box, list | tuple | dict) for box in boxes):
                lists = {name: own for name, cell in values.items() if isinstance(own := unpacked(cell), list)}
                needed = {name: own for name, own in lists.items() if name in roles.values() or len(own) == len(boxes)}
                items = [{**values, **item} for item in _transposed(needed)] if boxes else []
            else:
                items = [] if is_empty(boxes) else [{**values, columns.box[0]: boxes}]
            for item in items:
                spread = _with_box_spread(item)
                yield columns if spread is item else self.columns_of(spread, "object"), spread, ""
        elif columns.box and not all(is_empty(values.get(name)) for name in columns.box):
            yield columns, values, ""

    def box_cells(self, columns: Columns, values: Values) -> list[Any]:
        stated = [values.get(name) for name in columns.box]
        if len(stated) != 1:
            return stated
        return list(stated[0]) if isinstance(stated[0], tuple) else cells.coordinates_in(stated[0])

    def _number(self, cell: object) -> float:
        return cells.number_in(cell, self.decimal_commas)

    def _add_object(self, sample: Sample, columns: Columns, values: Values, prefix: str, place: str) -> None:
        stated, item = self.box_cells(columns, values), Object(None, None)
        numbers, outline = list(map(self._number, stated)), unpacked(values.get(columns.roles.get("segmentation", "")))
        outline = outline if isinstance(outline, list | dict | bytes) else None
        if len(numbers) == 4 and math.isfinite(sum(numbers)):
            box_format = columns.box_format or self.box_format or self.settings.box_format
            self._survey.assumes_box_format |= not box_format
            item.box = to_corners(numbers, box_format)
        elif stated or not outline:
            drop_object(sample, "bad_line", f"{place} has the box {str(stated)[:80]}, which is not four numbers")
            return
        self._describe(item, columns, values, prefix)
        self._catalog.has_masks |= bool(outline)
        if outline and (self.settings.masks or item.box is None):
            png = outline.get("bytes") if isinstance(outline, dict) else outline
            item.segmentation = msgspec.json.encode(self._rle(png) if isinstance(png, bytes) else as_field(outline))
        if "class" in columns.roles:
            classes = self.classes_of(columns, values, prefix)
        else:
            classes = [(prefix.rstrip(".").removesuffix("s") or UNNAMED, None)]
            notice = f"Some boxes have no class, so each is {classes[0][0]!r}. See --columns class=NAME."
            self._catalog.notices = [notice]
        name_region(sample, item, [name for name, _ in classes])
        if not classes:
            drop_object(sample, "unknown_category", f"{place} has a box with no class")
            return
        item.label = classes[0][1]
        sample.objects.append(item)
        if prefix:
            self._note_unread(columns, values, prefix, [])

    def _describe(self, item: Object, columns: Columns, values: Values, prefix: str) -> None:
        roles = columns.roles
        for flag in ("crowd", "difficult", "truncated"):
            if flag in roles:
                setattr(item, flag, to_flag(values.get(roles[flag])))
        if "area" in roles and (area := cells.number_in(values.get(roles["area"]), True)) > 0:
            item.area = area
        if "pose" in roles and (pose := values.get(roles["pose"])) not in (None, ""):
            pose = self.names.declared.get(f"{prefix}pose", {}).get(pose) if isinstance(pose, int) else pose
            item.pose = pose if isinstance(pose, str) else item.pose
        for role, label in (("keypoints", "keypoints"), ("oriented", "corners")):
            if role in roles and isinstance(points := unpacked(values.get(roles[role])), list):
                setattr(item, label, [to_number(value) for point in points for value in as_list(point)] or None)
        if columns.score and math.isfinite(score := cells.number_in(values.get(columns.score), True)):
            item.score = score
        if self.settings.fields:
            own = values.get("fields")  # in a shard that we wrote
            item.fields = (as_field(own) if isinstance(own, dict) else self.fields_of(columns, values)) or None

    def fields_of(self, columns: Columns, values: Values) -> Fields:
        return as_field({name: values.get(name) for name in columns.others})

    def _note_unread(self, columns: Columns, values: Values, prefix: str, read: list[object]) -> None:
        """Of the values that neither repeat what was `read` nor are carried as fields."""
        unread, fields = self._catalog.unread_columns, self.settings.fields
        for name in columns.others:
            value, column = values.get(name), prefix + name
            if not prefix and column not in self._no_splits and value is not None and value != "":
                split = value.strip() if isinstance(value, str) and is_split(value.strip()) else ""
                self._survey.split_values.add((column, split))
                self._no_splits.update(() if split else [column])
            if column in unread or len(unread) >= _MOST_COLUMNS or value in (None, "", [], {}) or value in read:
                continue
            is_stored = fields == ("all",) or not {name, name.partition(".")[0]}.isdisjoint(fields)
            if isinstance(value, Unread) or cells.is_binary(value.get("bytes") if isinstance(value, dict) else value):
                unread[column] = True
            elif not is_stored and not (name == columns.score and self.settings.conf is not None):
                unread[column] = looks_like_labels(name) and plain(name) not in ("classtext", "classsynset")

    def _rle(self, png: bytes) -> Rle | str:
        """Of a mask that is an image. One that can't be read gives what the ledger reports as an empty mask."""
        import numpy as np

        from transforms_lib.images import decoding, masks  # the codecs are slow to load, and seldom needed

        try:
            pixels = np.asarray(decoding.SourceImage(png, self.settings.max_pixels).as_stored())
            return masks.encode_rle(np.atleast_3d(pixels)[..., :3].max(axis=2) > 0)
        except UnusableImageError:
            return "unreadable"


def _kind(value: object) -> object:
    """All that a value's role depends on."""
    if isinstance(value, list):
        return list, (value and _kind(value[0])) or None
    return type(value), value.is_integer() if isinstance(value, float) else value == "" or value == {}


def _objects(stated: object) -> list[Fields]:
    if isinstance(stated, dict):
        box = next((stated[name] for name in ("bbox", "box", "xmin") if name in stated), None)
        is_one = isinstance(box, int | float) or ("xmin" not in stated and any(map(_is_number, as_list(box))))
        return [stated] if is_one else _transposed(stated)
    items = [] if is_empty(stated) else as_list(stated)
    if not all(isinstance(item, dict) for item in items):
        raise ValueError("has objects that are neither a dict of lists nor a list of dicts")
    return items


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _with_box_spread(item: Fields) -> Fields:
    """Where the box is a struct, with its sides as the object's own values."""
    for name in ROLES["bbox"]:
        if isinstance(item.get(name), dict):
            return {key: value for key, value in item.items() if key != name} | item[name]
    return item


def _transposed(lists: Values) -> list[Fields]:
    """Hugging Face and TFRecord keep objects as a list for each key."""
    columns = {str(name): own for name, own in lists.items() if isinstance(own, list) and own}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError(
            f"has lists of different lengths: {', '.join(f'{len(own)} of {name}' for name, own in columns.items())}"
        )
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
