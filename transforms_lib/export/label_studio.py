"""Label Studio: tasks.json, images/ for its local files, and label_config.xml for the project's interface."""

import urllib.parse
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from lxml import etree

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.export.coco import json_array
from transforms_lib.export.labelling import LabellingTool, Rectangle, color_of, in_xml, point_names
from transforms_lib.export.target import Entry, Indexes, Lines, Name
from transforms_lib.images.masks import decode_rle, row_runs
from transforms_lib.json_values import Json
from transforms_lib.records import StoredObject
from transforms_lib.settings.export import ExportSettings

_IMAGE = "image"
_CONTROLS = {  # by tag, the name that it has here
    "Choices": "class",
    "RectangleLabels": "box",
    "PolygonLabels": "polygon",
    "BrushLabels": "mask",
    "KeyPointLabels": "keypoint",
}
_COUNT_BITS = (3, 4, 8, 16)  # the widths that a run's count may have

Result = Json


class LabelStudio(LabellingTool):
    title = "Label Studio"
    holds = frozenset(("image_labels", "masks", "keypoints", "corners"))

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        super().__init__(manifest, splits, settings)
        self._are_predictions = bool(settings.predictions)

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        objects = record.annotation.objects
        results = [_result("Choices", "class", names) for names in [self.classes_of(record)] if names]
        for number, item in enumerate(objects, 1):
            own = [_region(item, f"object{number}", record.size), *self._points(item, f"object{number}", record.size)]
            sizes = {"original_width": record.size[0], "original_height": record.size[1], "image_rotation": 0}
            results += (
                each | sizes | ({"score": item.fields["score"]} if self._are_predictions else {}) for each in own
            )
        url = f"/data/local-files/?d=images/{urllib.parse.quote(image_file)}"
        task: Json = {"data": {_IMAGE: url, "split": name.split}}
        if self._are_predictions:
            task["predictions"] = [{"model_version": "shardwright", "result": results}]
        elif results or self.manifest.splits[name.split].objects:
            task["annotations"] = [{"result": results}]
        entry = Entry(lines={"tasks": [msgspec.json.encode(task)]})
        entry.losses["masks"] = sum(bool(item.mask and item.corners) for item in objects)
        entry.losses["crowds_as_objects"] = sum(item.crowd for item in objects)
        return entry

    def _points(self, item: StoredObject, parent: str, size: tuple[int, int]) -> Iterator[Result]:
        points = np.reshape(item.keypoints or [], (-1, 3))
        for number, (name, (x, y, visibility)) in enumerate(
            zip(point_names(self.manifest, item.label), points, strict=False)
        ):
            if visibility:
                place = dict(zip("xy", _percent([x, y], size), strict=True))
                yield _result("KeyPointLabels", f"{parent}-{number}", [name], **place, width=0.5) | {"parentID": parent}

    def indexes(self, lines: Lines) -> Indexes:
        tasks = (line for split in self.splits for line in lines(split, "tasks"))
        return {"label_config.xml": [self._configuration()], "tasks.json": json_array(tasks)}

    def _configuration(self) -> bytes:
        contents, view = self.manifest.contents, etree.Element("View")
        etree.SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true", zoomControl="true")
        points = dict.fromkeys(
            name for item in self.manifest.classes for name in point_names(self.manifest, item.label)
        )
        has_objects = not contents.image_labels or any(split.objects for split in self.manifest.splits.values())
        wanted = [contents.image_labels, has_objects, contents.corners, contents.masks, points]
        for tag in (tag for tag, is_wanted in zip(_CONTROLS, wanted, strict=True) if is_wanted):
            control = etree.SubElement(view, tag, name=_CONTROLS[tag], toName=_IMAGE)
            for number, name in enumerate(points if tag == "KeyPointLabels" else self.class_names):
                if tag == "Choices":
                    control.set("choice", "multiple" if contents.multi_label else "single")
                    etree.SubElement(control, "Choice", value=name)
                else:
                    etree.SubElement(control, "Label", value=name, background=color_of(number))
        return etree.tostring(view, encoding="utf-8", pretty_print=True)


def _result(tag: str, own_id: str, names: list[str], **value: object) -> Result:
    kind = tag.lower()
    return {"id": own_id, "type": kind, "from_name": _CONTROLS[tag], "to_name": _IMAGE, "value": value | {kind: names}}


def _percent(points: object, size: tuple[int, int]) -> Any:
    return (np.asarray(points) * 100 / size).tolist()


def _region(item: StoredObject, own_id: str, size: tuple[int, int]) -> Result:
    """One shape for each object, since nothing in Label Studio groups a box with a mask."""
    names = [in_xml(item.name)]
    if item.mask and not item.corners and (pixels := decode_rle(item.mask)).any():
        return _result("BrushLabels", own_id, names, format="rle", rle=_brush(pixels))
    if not (box := Rectangle.of(item)):
        return _result(
            "PolygonLabels", own_id, names, points=_percent(np.array(item.corners).reshape(4, 2), size), closed=True
        )
    (x, y), (width, height) = _percent([box[:2], box[2:4]], size)
    return _result("RectangleLabels", own_id, names, x=x, y=y, width=width, height=height, rotation=box.degrees)


def _brush(pixels: np.ndarray) -> list[int]:
    """As an RGBA image, in the stream of bits that `sources.formats.label_studio.objects` describes."""
    longest = 1 << _COUNT_BITS[-1]
    bits = [f"{4 * pixels.size:032b}{8 - 1:05b}", *(f"{width - 1:04b}" for width in _COUNT_BITS)]
    for number, run in enumerate((4 * row_runs(pixels)).tolist()):
        for count in (min(longest, run - done) for done in range(0, run, longest)):
            kind = next(kind for kind, width in enumerate(_COUNT_BITS) if count <= 1 << width)
            bits.append(f"1{kind:02b}{count - 1:0{_COUNT_BITS[kind]}b}{255 * (number % 2):08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) & 1).tolist()
