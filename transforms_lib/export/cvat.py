"""CVAT for images 1.1: annotations.xml and images/, with labels.json for the raw label editor of a new task."""

import math
from collections.abc import Iterator

import cv2
import msgspec
import numpy as np
from lxml import etree

from transforms_lib.dataset.record import Record
from transforms_lib.export.labelling import LabellingTool, Rectangle, color_of, in_xml, point_names
from transforms_lib.export.target import Entry, Indexes, Lines, Name
from transforms_lib.images.masks import decode_rle, row_runs
from transforms_lib.json_values import Json
from transforms_lib.records import StoredObject
from transforms_lib.sources.parsers.documents import Element

NO_OBJECTS = "no objects"  # a tag, since an image with no shapes may be one that no one has looked at
FLAGS = {"iscrowd": "crowd", "difficult": "difficult", "truncated": "truncated"}  # CVAT's attributes, and ours
_SKELETON = "{} keypoints"  # a skeleton's label can have no other shape

Label = Json


class Cvat(LabellingTool):
    title = "CVAT"
    holds = frozenset(("image_labels", "masks", "keypoints", "corners", "flags"))

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        width, height = map(str, record.size)
        image = etree.Element("image", name=image_file, width=width, height=height)
        for class_name in self.classes_of(record):
            etree.SubElement(image, "tag", label=class_name, source="file")
        for group, item in enumerate(record.annotation.objects, 1):
            shapes = [_outline(item), *_mask(item), *self._skeleton(item)]
            for shape in shapes if len(shapes) > 1 else ():
                shape.set("group_id", str(group))
            image.extend(shapes)
        etree.indent(image, level=1)
        entry = Entry(lines={"images": [etree.tostring(image, encoding="utf-8")]})
        entry.losses["masks"] = sum(bool(item.mask and item.corners) for item in record.annotation.objects)
        entry.losses["flags"] = sum(item.pose != "Unspecified" for item in record.annotation.objects)
        return entry

    def _skeleton(self, item: StoredObject) -> Iterator[Element]:
        if any(item.keypoints or ()) and (names := point_names(self.manifest, item.label)):
            skeleton = _shape("skeleton", _SKELETON.format(item.name))
            for name, (x, y, visibility) in zip(names, np.reshape(item.keypoints or [], (-1, 3)), strict=False):
                state = {"outside": str(int(visibility == 0)), "occluded": str(int(visibility == 1))}
                skeleton.append(_shape("points", name, points=_text(x, y), **state))
            yield skeleton

    def indexes(self, lines: Lines) -> Indexes:
        labels = list(self._labels())
        return {
            "labels.json": [msgspec.json.format(msgspec.json.encode(labels), indent=1), b"\n"],
            "annotations.xml": self._document(labels, lines),
        }

    def _labels(self) -> Iterator[Label]:
        names, are_tags = self.class_names, self.manifest.contents.image_labels
        flags = [
            {"name": name, "mutable": False, "input_type": "checkbox", "default_value": "false", "values": ["false"]}
            for name in FLAGS
        ]
        for number, name in enumerate(names):
            yield {"name": name, "color": color_of(number), "type": "any", "attributes": [] if are_tags else flags}
        for number, item in enumerate(self.manifest.classes, len(names)):
            if points := point_names(self.manifest, item.label):
                yield _skeleton_label(in_xml(_SKELETON.format(item.name)), color_of(number), points)
        if NO_OBJECTS not in names and not are_tags:
            yield {"name": NO_OBJECTS, "color": "#808080", "type": "tag", "attributes": []}

    def _document(self, labels: list[Label], lines: Lines) -> Iterator[bytes]:
        """No image states its subset, since Datumaro would then read none of them."""
        meta = etree.Element("meta")
        task = _with_texts(etree.SubElement(meta, "task"), {"mode": "annotation"})
        _with_texts(task, {"subset": self.splits[0]} if len(self.splits) == 1 else {})
        etree.SubElement(task, "labels").extend(element for label in labels for element in _label_elements(label))
        etree.indent(meta, level=1)
        yield b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  '
        yield etree.tostring(meta, encoding="utf-8")
        images = (line for split in self.splits for line in lines(split, "images"))
        yield from (b'\n  <image id="%d"%s' % (at, line.removeprefix(b"<image")) for at, line in enumerate(images))
        yield b"\n</annotations>\n"


def _shape(tag: str, label: str, **values: str) -> Element:
    return etree.Element(tag, {"label": in_xml(label), "source": "file", "occluded": "0", **values, "z_order": "0"})


def _text(*numbers: float) -> str:
    return ",".join(np.format_float_positional(number, 4, trim="-") for number in numbers)


def _outline(item: StoredObject) -> Element:
    if box := Rectangle.of(item):
        (x, y), across, down = box.centre, box.width / 2, box.height / 2
        sides = {"xtl": x - across, "ytl": y - down, "xbr": x + across, "ybr": y + down}
        sides |= {"rotation": box.degrees} if box.degrees else {}
        shape = _shape("box", item.name, **{name: _text(value) for name, value in sides.items()})
    else:
        points = np.array(item.corners).reshape(4, 2)
        shape = _shape("polygon", item.name, points=";".join(_text(*each) for each in points))
    for name, own in FLAGS.items():
        etree.SubElement(shape, "attribute", name=name).text = str(getattr(item, own)).lower()
    return shape


def _mask(item: StoredObject) -> Iterator[Element]:
    """Its runs go along the rows of its own box, and start with unset pixels."""
    if item.mask and not item.corners and (pixels := decode_rle(item.mask)).any():
        left, top, width, height = cv2.boundingRect(pixels)
        runs = row_runs(pixels[top : top + height, left : left + width])
        place = {"left": left, "top": top, "width": width, "height": height}
        yield _shape("mask", item.name, rle=", ".join(map(str, runs)), **{key: str(at) for key, at in place.items()})


def _skeleton_label(name: str, color: str, points: list[str]) -> Label:
    """CVAT needs a drawing of it, so the points lie in a ring."""
    circles = []
    for number, point in enumerate(points, 1):
        angle = math.tau * number / len(points)
        place = {"r": "1.5", "cx": f"{50 + 40 * math.sin(angle):.1f}", "cy": f"{50 - 40 * math.cos(angle):.1f}"}
        about = {"type": "element node", "element-id": str(number), "node-id": str(number), "label-name": point}
        circle = etree.Element("circle", place | {f"data-{key}": value for key, value in about.items()})
        circles.append(etree.tostring(circle, method="c14n").decode())
    sublabels = [{"name": point, "color": color, "type": "points", "attributes": []} for point in points]
    drawing = {"sublabels": sublabels, "svg": "\n".join(circles)}
    return {"name": name, "color": color, "type": "skeleton", "attributes": [], **drawing}


def _label_elements(label: Label, parent: str | None = None) -> Iterator[Element]:
    element = _with_texts(etree.Element("label"), {key: label[key] for key in ("name", "color", "type")})
    attributes = etree.SubElement(element, "attributes")
    for attribute in label["attributes"]:
        _with_texts(etree.SubElement(attributes, "attribute"), attribute | {"values": "\n".join(attribute["values"])})
    yield _with_texts(element, {key: text for key, text in (("svg", label.get("svg")), ("parent", parent)) if text})
    for sublabel in label.get("sublabels", ()):
        yield from _label_elements(sublabel, label["name"])


def _with_texts(element: Element, texts: Json) -> Element:
    for tag, text in texts.items():
        etree.SubElement(element, tag).text = str(text)
    return element
