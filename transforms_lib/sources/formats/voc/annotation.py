"""One Pascal VOC annotation file."""

import math
from collections.abc import Collection, Iterator

import msgspec

from transforms_lib.json_values import Fields
from transforms_lib.records import Object, Sample
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.documents import Element, children_of, parse_xml, tag_of, text_of
from transforms_lib.sources.parsers.shapes import rotate_box
from transforms_lib.sources.values import to_flag, to_name, to_number, to_side, to_value

_IMAGE_TAGS = ("filename", "size", "object", "objects")
_OBJECT_TAGS = ("name", "bndbox", "robndbox", "polygon", "difficult", "truncated", "pose", "part")
_ALWAYS_TEXT = ("folder", "path", "source", "owner")  # though a folder may be called 2007


def read_annotation(label: Part, sample: Sample, with_fields: bool) -> None:
    root = parse_xml(label, "annotation")
    children = children_of(root)
    size = children_of(children.get("size"))
    elements = [element for element in root.iter() if _is_object(element)]
    sample.file_name = text_of(children, "filename") or text_of(children, "path")
    sample.width, sample.height = to_side(text_of(size, "width")), to_side(text_of(size, "height"))
    sample.objects = [_object(children_of(element), sample) for element in elements]
    if with_fields:
        sample.fields = _own_fields(root, _IMAGE_TAGS)
        for item, element in zip(sample.objects, elements, strict=True):
            item.fields = _own_fields(element, _OBJECT_TAGS)


def _is_object(element: Element) -> bool:
    """Wherever it stands, since some tools wrap the objects in a list, unless it is part of another."""
    return tag_of(element) == "object" and not any(tag_of(parent) == "object" for parent in element.iterancestors())


def _object(children: dict[str, Element], sample: Sample) -> Object:
    """From direct children only, so that a <part> lends its object neither name nor box."""
    corners = children_of(children.get("bndbox"))
    x1, y1, x2, y2 = (to_number(text_of(corners, name)) for name in ("xmin", "ymin", "xmax", "ymax"))
    item = Object(
        name=to_name(text_of(children, "name")) or None,
        box=(x1, y1, x2, y2) if corners else None,
        difficult=to_flag(text_of(children, "difficult")),
        truncated=to_flag(text_of(children, "truncated")),
        pose=text_of(children, "pose") or "Unspecified",
        segmentation=_polygon(children["polygon"]) if not corners and "polygon" in children else None,
    )
    if not corners and "robndbox" in children:  # roLabelImg's: a centre, a size and an angle in radians
        stated = children_of(children["robndbox"])
        x, y, width, height, angle = (to_number(text_of(stated, name)) for name in ("cx", "cy", "w", "h", "angle"))
        item.box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        rotate_box(item, math.degrees(angle))
    elif "attributes" in children or "rotation" in children or "rotation" in corners:
        attributes = dict(_leaves(children["attributes"])) if "attributes" in children else {}
        degrees = attributes.get("attributes.rotation") or text_of(children | corners, "rotation")
        rotate_box(item, to_number(degrees))
    return item


def _polygon(element: Element) -> bytes:
    """From <x1>, <y1>, <x2> and so on, or from <pt> elements with <x> and <y>."""
    xs, ys = ([to_number(leaf.text) for leaf in element.iter() if tag_of(leaf)[0] == axis] for axis in "xy")
    return msgspec.json.encode([[value for point in zip(xs, ys, strict=False) for value in point]])


def _own_fields(element: Element, known: Collection[str]) -> Fields:
    return {
        name: text if tag_of(child) in _ALWAYS_TEXT else to_value(text)
        for child in element
        if tag_of(child) not in known
        for name, text in _leaves(child)
    }


def _leaves(element: Element, above: str = "") -> Iterator[tuple[str, str]]:
    """Each text by its dotted path. CVAT writes an attribute as a name and a value."""
    children = children_of(element)
    if children.keys() == {"name", "value"}:
        yield above + text_of(children, "name"), text_of(children, "value")
    elif children:
        for child in element:
            yield from _leaves(child, f"{above}{tag_of(element)}.")
    else:
        yield above + tag_of(element), (element.text or "").strip()
