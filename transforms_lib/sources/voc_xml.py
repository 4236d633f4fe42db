"""One Pascal VOC annotation file."""

from typing import Any, NamedTuple

import msgspec
from lxml import etree

from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.records import Object
from transforms_lib.sources.values import to_flag, to_name, to_number, to_side
from transforms_lib.storage import File

MAX_XML_BYTES = 16 << 20  # libxml2 adds a limit of its own on nesting, at 256 levels
XMLS_A_BATCH = 250  # for a local worker


class VocAnnotation(NamedTuple):
    file_name: str
    width: int
    height: int
    objects: list[Object]


def read_xml(file: File, shown: str) -> VocAnnotation:
    root = _parse(file, shown)
    fields = _children(root)
    size = _children(fields.get("size"))
    return VocAnnotation(
        _text(fields, "filename") or _text(fields, "path"),
        to_side(_text(size, "width")),
        to_side(_text(size, "height")),
        [_object(_children(element)) for element in root.iter() if _is_object(element)],
    )


def _parse(file: File, shown: str) -> Any:
    if file.size > MAX_XML_BYTES:
        raise UnusableImageError("bad_xml", f"{shown} is over the limit of {MAX_XML_BYTES >> 20} MB")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root: Any = etree.fromstring(storage.read(file.path), parser)
    except FileNotFoundError:
        raise UnusableImageError("missing_xml", f"there is no {shown}") from None
    except etree.XMLSyntaxError as error:
        raise UnusableImageError("bad_xml", f"{shown}, line {error.lineno}: {error.msg}") from None
    for entity in root.iter(etree.Entity):
        raise UnusableImageError("bad_xml", f"{shown}, line {entity.sourceline}: {entity.text} is never expanded")
    if _tag(root) != "annotation":
        raise UnusableImageError("bad_xml", f"{shown}, line {root.sourceline}: <{_tag(root)}> is not <annotation>")
    return root


def _tag(element: Any) -> str:
    return element.tag.rpartition("}")[2].lower()


def _is_object(element: Any) -> bool:
    """Wherever it stands, since some tools wrap the objects in a list, unless it is part of another."""
    return _tag(element) == "object" and not any(_tag(parent) == "object" for parent in element.iterancestors())


def _children(element: Any) -> dict[str, Any]:
    """Direct children only, so that a <part> lends its object neither name nor box."""
    return {} if element is None else {_tag(child): child for child in reversed(element)}


def _text(fields: dict[str, Any], name: str) -> str:
    return (fields[name].text or "").strip() if name in fields else ""


def _object(fields: dict[str, Any]) -> Object:
    corners = _children(fields.get("bndbox"))
    x1, y1, x2, y2 = (to_number(_text(corners, name)) for name in ("xmin", "ymin", "xmax", "ymax"))
    return Object(
        name=to_name(_text(fields, "name")) or None,
        box=(x1, y1, x2, y2) if corners else None,
        difficult=to_flag(_text(fields, "difficult")),
        truncated=to_flag(_text(fields, "truncated")),
        pose=_text(fields, "pose") or "Unspecified",
        segmentation=_polygon(fields["polygon"]) if not corners and "polygon" in fields else None,
    )


def _polygon(element: Any) -> bytes:
    """From <x1>, <y1>, <x2> and so on, or from <pt> elements with <x> and <y>."""
    xs, ys = ([to_number(leaf.text) for leaf in element.iter() if _tag(leaf)[0] == axis] for axis in "xy")
    return msgspec.json.encode([[value for point in zip(xs, ys, strict=False) for value in point]])
