"""What one table says of each image."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.json_values import Fields
from transforms_lib.records import Note, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.image_rows import with_classes
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.columns import cells
from transforms_lib.sources.columns.cells import is_empty
from transforms_lib.sources.columns.class_names import ClassNames
from transforms_lib.sources.columns.roles import Columns, names_images
from transforms_lib.sources.columns.rows import RowReader, Values
from transforms_lib.sources.files.listing import Part, is_image
from transforms_lib.sources.formats.table.files import Head
from transforms_lib.sources.parsers.delimited import Entry, plain
from transforms_lib.sources.parsers.shapes import drop_object
from transforms_lib.sources.values import to_id, to_number, to_value

_PLURALS = ("labels", "tags", "classes", "categories", "genres", "findinglabels", "attributeids")


class TableReader(RowReader):
    def __init__(self, part: Part, head: Head, columns: Columns, names: ClassNames, settings: Settings) -> None:
        super().__init__(part.name, settings, names)
        self.part, self.columns = part, columns
        self._is_text = head.header is not None
        self._has_extensions = names_images(head.rows, columns.roles["image"])
        self._labels_images = columns.has_classes and not columns.box
        self._may_list_classes = self._is_text and plain(columns.roles.get("class", "")) in _PLURALS
        self._confidence = next((name for name in head.names if plain(name) == "confidence"), "")
        self._typed = _typed_columns(head) if settings.fields and head.header else set()
        self.decimal_commas = any(cells.has_decimal_comma(cell) for row in head.rows for cell in self._box_cells(row))

    def _box_cells(self, row: Values) -> Iterator[Any]:
        with contextlib.suppress(ValueError):  # which reading will report
            for columns, item, _ in self.objects_in(self.columns, row):
                yield from self.box_cells(columns, item)

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Catalog]:
        known = set(self.columns.names)
        for place, values, fault in entries:
            if not values.keys() <= known:  # a key that only later lines have
                added, others = sorted(values.keys() - known), self.columns.others
                self.columns = dataclasses.replace(self.columns, names=[*self.columns.names, *added])
                self.columns.others = [*others, *added]
                known.update(values)
            try:
                yield from self.samples(f"{self.part.name}, {place}", values, fault)
            except cells.AmbiguousNumberError as error:
                raise InputError(
                    f"{self.part.file.path}, {place}, has {error}, whose comma could mark decimals or thousands. "
                    "Save the numbers with decimal points, and without separators."
                ) from None
        yield self.catalog()

    def samples(self, place: str, values: Values, fault: str) -> Iterator[Sample]:
        columns, roles = self.columns, self.columns.roles
        name = values.get(roles["image"])
        sample = Sample(
            self.split_of(columns, values) or self.part.split, "", "" if is_empty(name) else to_id(name), None
        )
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
        else:
            names = [name for name, _ in self.classes_of(columns, values)]
            self._survey.class_lists.update(names if self._may_list_classes else ())
            yield with_classes(sample, names, place, self.settings)

    def _fill(self, sample: Sample, values: Values, place: str) -> None:
        sample.width, sample.height = self.size_of(self.columns, values)
        try:
            self.fill(sample, self.columns, values, place)
        except InputError:
            raise
        except ValueError as error:
            drop_object(sample, "bad_line", f"{place} {error}")
        for item in sample.objects:
            item.label = None  # the catalog has it, and stored fingerprints rest on its absence here

    def fields_of(self, columns: Columns, values: Values) -> Fields:
        stated = (
            (name, value)
            for name, value in super().fields_of(columns, values).items()
            if name and value not in (None, "")
        )
        return {name: to_value(str(value)) if name in self._typed else value for name, value in stated}


def _typed_columns(head: Head) -> set[str]:
    """Those of delimited text that hold only numbers, or only true and false."""
    kinds = {name: {type(to_value(row[name])) for row in head.rows if row.get(name)} for name in head.names}
    return {name for name, own in kinds.items() if own <= {int, float} or own == {bool}}
