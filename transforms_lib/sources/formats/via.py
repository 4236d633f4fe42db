"""The VGG Image Annotator's exports and project files, of versions 1 and 2, in JSON or CSV."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from transforms_lib.errors import InputError, some_of
from transforms_lib.json_values import Fields, Json
from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.image_rows import with_classes
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.files.listing import Part, extension, is_image
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.parsers.documents import as_dict, as_list, decode_json, load_json
from transforms_lib.sources.parsers.shapes import Point, drop_object, ellipse, outlined, turned
from transforms_lib.sources.values import to_flag, to_name, to_number

_SIGN = re.compile(rb'region[_ ]?shape[_ ]?attributes|"(?:(?:shape|file)_attributes|_via_\w+|vid_list)"\s*:', re.I)
_UNDEFINED = re.compile(r'("(?:[^"\\]|\\.)*")|\bundefined\b')  # which VIA writes into the JSON of its CSV
_COLUMNS = ("filename", "fileattributes", "regionshapeattributes", "regionattributes")
_CLASSES = frozenset("class classes classname label labels category name names type object objects objecttype".split())  # noqa: SIM905


class _Region(NamedTuple):
    place: str
    shape: Json
    attributes: Json
    fault: str = ""


class _Image(NamedTuple):
    place: str
    name: Any
    attributes: Json
    regions: list[_Region]


class Via(Table):
    title = "VIA annotations"
    outlines_are_labels = True
    suffixes = (".json", ".csv", ".tsv")

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return bool(_SIGN.search(table.peek()))

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        if len(splits := {table.split for table in self.tables}) == 2 and "" in splits:
            # A project file beside its export has the project's name, which need not be a split's.
            folders = (table.name.rpartition("/")[0] + "/" for table in self.tables)
            self.tables = [t._replace(split=self.split_of(f)) for t, f in zip(self.tables, folders, strict=True)]

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        images = list(_from_json(part) if extension(part.name) == ".json" else _from_csv(part))
        of_regions = _in_use(region.attributes for image in images for region in image.regions)
        of_files = _in_use(image.attributes for image in images)
        named = dict(self.settings.columns)
        if missing := [name for name in named.values() if not _among(of_regions + of_files, {plain(name)})]:
            present = some_of(of_regions + of_files, 12) or "none"
            raise InputError(f"{part.file.path} has no attribute {missing[0]!r}. It has {present}. Check --columns.")
        classes = {plain(named["class"])} if "class" in named else _CLASSES
        region_class = _one(_among(of_regions, classes) or ([] if "class" in named else of_regions), part)
        has_regions = any(image.regions for image in images)
        is_of_files = not (has_regions and (region_class or "class" not in named))
        file_class = _one(_among(of_files, classes), part) if is_of_files else None
        caption = _one(_among(of_files, {plain(named.get("caption", "caption"))}), part)
        unread = [name for name in of_regions + of_files if name not in (region_class, file_class, caption)]
        if unread and not self.settings.fields:
            flags = "Carry them with --fields, or read one with --columns class=NAME."
            yield Catalog(notices=[f"{part.name} has attributes that were not read: {some_of(unread)}. {flags}"])
        captioned = set()
        for image in images:
            sample = Sample(part.split, "", image.name, None)
            if not isinstance(image.name, str) or not image.name:
                sample = Sample(part.split, f"{part.name}, {image.place}", "", None, listed=False)
            if sample.file_name not in captioned:  # each row of a CSV repeats it
                captioned.add(sample.file_name)
                sample.captions = _values(image.attributes.get(caption or ""))
            sample.fields = self._fields(image.attributes, file_class, caption)
            for region in image.regions:
                self._add(region, sample, region_class, f"{part.name}, {region.place}")
            if file_class:
                names = _values(image.attributes.get(file_class))
                yield with_classes(sample, names, f"{part.name}, {image.place}", self.settings)
            else:
                yield sample

    def _add(self, region: _Region, sample: Sample, class_key: str | None, place: str) -> None:
        from transforms_lib.sources.parsers.shapes import UNNAMED, name_region

        if region.fault:
            drop_object(sample, "bad_line", f"{place} {region.fault}")
        elif (item := _object(region.shape)) is None:
            drop_object(sample, "unsupported_shape", f"{place} is a {region.shape.get('name')!r}")
        elif not math.isfinite(sum(item.box or ())):
            drop_object(sample, "bad_label", f"{place} lacks a number of its {region.shape['name']}")
        else:
            item.fields = self._fields(region.attributes, class_key) or None
            name_region(sample, item, _values(region.attributes.get(class_key)) if class_key else [UNNAMED])
            sample.objects.append(item)

    def _fields(self, attributes: dict[str, object], *read: str | None) -> Fields:
        own = attributes.items() if self.settings.fields else ()
        return {name: value for name, value in own if name and name not in read and value not in (None, "")}


def _in_use(several: Iterable[dict[str, object]]) -> list[str]:
    return sorted({name for attributes in several for name, value in attributes.items() if _values(value)})


def _among(names: list[str], wanted: Iterable[str]) -> list[str]:
    return [name for name in names if plain(name) in wanted]


def _one(names: list[str], part: Part) -> str | None:
    if len(names) > 1:
        raise InputError(
            f"{part.file.path} has the attributes {some_of(names, 12)}, and any could be the class. "
            f"Choose one, as with --columns class={names[0]}."
        )
    return names[0] if names else None


def _values(value: object) -> list[str]:
    """Checkboxes come as a dict."""
    stated = [name for name, ticked in value.items() if to_flag(ticked)] if isinstance(value, dict) else as_list(value)
    return list(filter(None, map(to_name, stated)))


def _object(shape: dict[str, object]) -> Object | None:
    from transforms_lib.sources.parsers.shapes import posed, traced

    x, y, width, height, cx, cy, r, rx, ry = (
        to_number(shape.get(key)) for key in ("x", "y", "width", "height", "cx", "cy", "r", "rx", "ry")
    )
    match plain(str(shape.get("name"))):
        case "rect":
            return Object(None, (x, y, x + width, y + height))
        case "circle":
            return outlined(None, [ellipse((cx, cy), (r, r))])
        case "ellipse":
            degrees = math.degrees(to_number(shape.get("theta") or 0)) % 360
            return outlined(None, [turned(ellipse((cx, cy), (rx, ry)), degrees, (cx, cy))])
        case "polygon":
            return outlined(None, [_points(shape)])
        case "polyline":
            return traced(None, _points(shape))
        case "point":
            return posed(None, [(cx, cy, 2)])
    return None


def _points(shape: dict[str, object]) -> list[Point]:
    xs, ys = (list(map(to_number, as_list(shape.get(key)))) for key in ("all_points_x", "all_points_y"))
    return list(zip(xs, ys, strict=True)) if len(xs) == len(ys) else []


def _from_json(part: Part) -> Iterator[_Image]:
    document = load_json(part)
    if "vid_list" in as_dict(as_dict(document).get("project")):
        raise InputError(f"{part.file.path} is a project of VIA 3, for video and audio. Only VIA 1 and 2 can be read.")
    for key, image in _items(as_dict(document).get("_via_img_metadata", document)):
        image = as_dict(image)
        stated = ((f"{key}, region {number}", as_dict(region)) for number, region in _items(image.get("regions")))
        regions = [
            _Region(place, as_dict(region.get("shape_attributes")), as_dict(region.get("region_attributes")))
            for place, region in stated
        ]
        if not (image.get("filename") or regions):
            regions = [_Region(str(key), {}, {}, "has no filename")]
        yield _Image(str(key), image.get("filename"), as_dict(image.get("file_attributes")), regions)


def _items(value: object) -> Iterable[tuple[object, object]]:
    """Version 1 has a dict where version 2 has a list."""
    return value.items() if isinstance(value, dict) else enumerate(as_list(value))


def _from_csv(part: Part) -> Iterator[_Image]:
    header = delimited.find_header(delimited.lines_of(part), lambda name: plain(name) in _COLUMNS)
    names = {plain(name): name for name in header.names} if header else {}
    if not header or not names.keys() >= set(_COLUMNS):
        raise InputError(f"{part.file.path} does not have the columns of VIA's CSV. Export it again.")
    for place, values, fault in delimited.entries(delimited.lines_of(part), header):
        name, *cells = (values.get(names[column]) for column in _COLUMNS)
        try:
            of_file, shape, of_region = map(_embedded, cells)
        except InputError as error:
            of_file, shape, of_region, fault = {}, {}, {}, fault or str(error)
        fault = fault or ("" if name else "names no image")
        name = None if fault and not is_image(name or "") else name
        yield _Image(place, name, of_file, [_Region(place, shape, of_region, fault)] if shape or fault else [])


def _embedded(cell: str | None) -> Json:
    if cell is None:
        raise InputError("has too few cells")
    text = _UNDEFINED.sub(lambda match: match[1] or "null", cell) if "undefined" in cell else cell or "{}"
    return as_dict(decode_json(text.encode(), "has a cell that"))
