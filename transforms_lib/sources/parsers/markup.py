"""XML, read safely: no entity is expanded, nothing is fetched, and libxml2 limits nesting to 256 levels."""

from typing import Any

from lxml import etree

from transforms_lib.errors import InputError
from transforms_lib.sources.files.part import Part


def parse_xml(part: Part, root_tag: str) -> Any:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root: Any = etree.fromstring(part.read(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{part.name}, line {error.lineno}: {error.msg}") from None
    for entity in root.iter(etree.Entity):
        raise InputError(f"{part.name}, line {entity.sourceline}: {entity.text} is never expanded")
    if tag_of(root) != root_tag:
        raise InputError(f"{part.name}, line {root.sourceline}: <{tag_of(root)}> is not <{root_tag}>")
    return root


def tag_of(element: Any) -> str:
    """In lower case, and without its namespace."""
    return element.tag.rpartition("}")[2].lower()


def children_of(element: Any) -> dict[str, Any]:
    """The first direct child of each tag."""
    return {} if element is None else {tag_of(child): child for child in reversed(element)}


def text_of(children: dict[str, Any], tag: str) -> str:
    return (children[tag].text or "").strip() if tag in children else ""
