"""The types of the user's own fields, and their values to the stored form and back.

A type is bool, int, float or str, a list of one of those such as `list[int]`, or json, which is stored as text.
"""

from typing import Any

import msgspec

from transforms_lib.dataset.manifest import Contents
from transforms_lib.records import Annotation, ArrowType

JSON = "json"
_ARROW_TYPES = {"bool": "bool", "int": "int64", "float": "float64", "str": "string", JSON: "string"}
_NUMBERS = {"int": int, "float": float}


def list_of(kind: str) -> str:
    return f"list[{kind}]"


def item_type(kind: str) -> str:
    """That of a list's items; any other type is its own."""
    return kind.removeprefix("list[").removesuffix("]")


def arrow_type(kind: str) -> ArrowType:
    return _ARROW_TYPES.get(kind) or [_ARROW_TYPES[item_type(kind)]]


def store_fields(annotation: Annotation, contents: Contents) -> None:
    """Give the image and each object exactly the dataset's fields, in its types, with None for those they lack."""
    annotation.fields = _stored(annotation.fields, contents.fields)
    for item in annotation.objects:
        if item.fields or contents.object_fields:
            item.fields = _stored(item.fields, contents.object_fields)


def _stored(values: dict[str, Any], types: Any) -> dict[str, Any]:
    return {name: _stored_value(values.get(name), kind) for name, kind in (types or {}).items()}


def _stored_value(value: Any, kind: str) -> Any:
    if value is not None and kind == JSON:
        return msgspec.json.encode(value, order="deterministic").decode()
    if value is not None and (number := _NUMBERS.get(item_type(kind))):
        return list(map(number, value)) if isinstance(value, list) else number(value)
    return value


def restore_fields(annotation: Annotation, contents: Contents) -> None:
    """Parse the fields that are stored as JSON."""
    for types, owners in ((contents.fields, [annotation]), (contents.object_fields, annotation.objects)):
        for name, kind in (types or {}).items():
            for owner in owners if kind == JSON else ():
                owner.fields[name] = msgspec.json.decode(owner.fields[name] or "null")
