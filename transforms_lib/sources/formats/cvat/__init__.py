"""CVAT's own XML, as "CVAT for images" exports it from a job, a task or a project."""

import re
from collections.abc import Iterator
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.sources.bases.image_rows import CLASSES_FIELD, with_classes
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.parsers.documents import refuse_if_larger
from transforms_lib.sources.parsers.values import to_name, to_side
from transforms_lib.sources.splits import stated_split

_LARGEST_FILE = 1 << 30  # its tree takes ten times as much memory
_ROOT_ELEMENT = re.compile(rb"<annotations\s*>")
_CONTENT = re.compile(rb"<(?:meta\s*>|(?:image|track)\s)")


class Cvat(Table):
    title = "CVAT annotations"
    outlines_are_labels = True
    suffixes = (".xml",)

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return bool(_ROOT_ELEMENT.search(table.peek()) and _CONTENT.search(table.peek()))

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        from transforms_lib.sources.formats.cvat.objects import ShapeReader
        from transforms_lib.sources.parsers.markup import parse_xml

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


def _categories(root: Any, numbered: bool) -> list[Category]:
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
