"""Files of labels that are read whole: JSON as people really save it, and XML."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import msgspec
from lxml import etree

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.sources.files.listing import Part

LARGEST_FILE = 4 << 30

_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)

T = TypeVar("T")
Element: TypeAlias = etree._Element


def refuse_if_larger(part: Part, most: int = LARGEST_FILE) -> None:
    if (part.length or part.file.size) > most:
        raise InputError(
            f"{part.file.path} has {part.file.size >> 20:,} MB, and the limit is {most >> 20:,} MB. "
            "Divide it into several files."
        )


def load_json(part: Part) -> Any:
    refuse_if_larger(part)
    return decode_json(part.read(), part.file.path)


def decode_json(data: bytes, place: str, decode: Callable[[bytes], T] = msgspec.json.decode) -> T:
    """Raises InputError, or msgspec's ValidationError where `decode` wants another shape."""
    try:
        try:
            return decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            wrong_shape = isinstance(error, msgspec.ValidationError) and "out of range" not in str(error)
            if wrong_shape or "truncated" in str(error):
                raise
            # Python's own parser is slower, but takes any BOM, 1e999, and NaN as Python's own writer emits it.
            return decode(msgspec.json.encode(json.loads(data)))
    except msgspec.ValidationError as error:
        if "out of range" not in str(error):
            raise
        raise InputError(f"{place} has a number that is too large ({error}). Correct it there.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{place} is not Unicode text ({error}). Save it as UTF-8.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{place} {_why_not_json(data, error)}") from None


def _why_not_json(data: bytes, error: Exception) -> str:
    text = storage.as_text(data, "replace").rstrip()
    if not text:
        return "is empty. Export or download it again."
    is_open = text.lstrip().startswith(("{", "[")) and not text.endswith(("}", "]"))
    if not is_open and (half := next((match for match in _ESCAPE.finditer(text) if match[1]), None)):
        line, column = text.count("\n", 0, half.start()) + 1, half.start() - text.rfind("\n", 0, half.start())
        place = f"line {line}, column {column}" if "\n" in text else f"column {column}"
        return (
            f"has {half[0]} at {place}, which is half a surrogate pair, as when an emoji is cut in two. "
            "Delete that escape, or complete it."
        )
    if is_open or "truncated" in str(error):
        return f"looks cut short: its JSON does not end ({error}). Export or download it again."
    return f"is not valid JSON ({error}). Correct it there, or export it again."


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    """One value stands for a list of one, and null for none."""
    return value if isinstance(value, list) else [] if value is None else [value]


def parse_xml(part: Part, root_tag: str) -> Element:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(part.read(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{part.name}, line {error.lineno}: {error.msg}") from None
    for entity in root.iter(etree.Entity):
        raise InputError(f"{part.name}, line {entity.sourceline}: {entity.text} is never expanded")
    if tag_of(root) != root_tag:
        raise InputError(f"{part.name}, line {root.sourceline}: <{tag_of(root)}> is not <{root_tag}>")
    return root


def tag_of(element: Element) -> str:
    """In lower case, and without its namespace."""
    return element.tag.rpartition("}")[2].lower()


def children_of(element: Element | None) -> dict[str, Element]:
    """The first direct child of each tag."""
    return {} if element is None else {tag_of(child): child for child in reversed(element)}


def text_of(children: dict[str, Element], tag: str) -> str:
    return (children[tag].text or "").strip() if tag in children else ""
