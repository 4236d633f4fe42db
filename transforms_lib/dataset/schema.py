"""The types of a dataset's records and of the user's own fields, and the order in which they are stored.

A type is bool, int, float or str, a list of one of those such as `list[int]`, or json, which is stored as text.
An image's field may also be an array, such as `float32[3,4]`. A record keeps those apart from its annotation.

Whatever is not named here follows the rest, in the order of its declaration.
"""

import functools
import typing
from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import UnsetType

from transforms_lib.arrays import FLOAT32, array_of
from transforms_lib.dataset.manifest import Contents
from transforms_lib.json_values import Fields
from transforms_lib.records import Annotation, ArrowType, EncodedRecord, Stored, StoredObject

JSON = "json"
_ARROW_TYPES = {"bool": "bool", "int": "int64", "float": "float64", "str": "string", JSON: "string"}
_NUMBERS = {"int": int, "float": float}
_ARRAY = "float32["
T = TypeVar("T")
Shape = tuple[int, ...]


def list_of(kind: str) -> str:
    return f"list[{kind}]"


def item_type(kind: str) -> str:
    """That of a list's items; any other type is its own."""
    return kind[len("list[") : -1] if kind.startswith("list[") else kind


def array_type(shape: Shape) -> str:
    return f"{_ARRAY}{','.join(map(str, shape))}]"


@functools.lru_cache(4096)
def shape_of(kind: str) -> Shape:
    """Empty for a type that is no array."""
    return tuple(map(int, kind[len(_ARRAY) : -1].split(","))) if kind.startswith(_ARRAY) else ()


def array_shapes(contents: Contents) -> dict[str, Shape]:
    return {name: shape for name, kind in (contents.fields or {}).items() if (shape := shape_of(kind))}


def without_arrays(contents: Contents) -> Contents:
    plain = {name: kind for name, kind in (contents.fields or {}).items() if not shape_of(kind)}
    return msgspec.structs.replace(contents, fields=plain)


def arrow_type(kind: str) -> ArrowType:
    if shape := shape_of(kind):
        return _nested_lists(len(shape))
    return _ARROW_TYPES.get(kind) or [_ARROW_TYPES[item_type(kind)]]


def _nested_lists(depth: int) -> ArrowType:
    return [_nested_lists(depth - 1)] if depth else "float32"


def fields_of(record: EncodedRecord, contents: Contents) -> Fields:
    """Those of its image, the arrays too."""
    if not (shapes := array_shapes(contents)):
        return record.annotation.fields
    arrays = {name: array_of(data, shapes[name]) for name, data in record.arrays.items()}
    return record.annotation.fields | dict.fromkeys(shapes) | arrays


def filled_array(record: EncodedRecord, name: str, shape: Shape) -> np.ndarray:
    """For a format that has no null. NaN can stand for it, since a stored array is finite."""
    return array_of(record.arrays[name], shape) if name in record.arrays else np.full(shape, np.nan, FLOAT32)


def encode_arrays(values: Mapping[str, object]) -> dict[str, bytes]:
    """As `EncodedRecord.arrays`. A null is None, or all NaN."""
    arrays = {name: np.asarray(value, FLOAT32) for name, value in values.items()}
    return {name: array.tobytes() for name, array in arrays.items() if not np.isnan(array.flat[0])}


def store_fields(record: EncodedRecord, contents: Contents) -> None:
    """Give the image and each object exactly the dataset's fields, in its types, with None for those they lack."""
    annotation = record.annotation
    record.arrays = encode_arrays({name: annotation.fields.get(name) for name in array_shapes(contents)})
    annotation.fields = _stored(annotation.fields, contents.fields)
    for item in annotation.objects:
        if item.fields or contents.object_fields:
            item.fields = _stored(item.fields, contents.object_fields)


def _stored(values: Fields, types: dict[str, str] | UnsetType) -> Fields:
    return {name: _stored_value(values.get(name), kind) for name, kind in (types or {}).items() if not shape_of(kind)}


def _stored_value(value: object, kind: str) -> object:
    value = value.tolist() if isinstance(value, np.ndarray) else value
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


def _keys(prefix: str, names: str) -> list[str]:
    return [prefix + name for name in names.split()]


def _features(of_objects: str) -> list[str]:
    return [
        *_keys("image/", "encoded format filename key/sha256 id source_id height width source_width source_height"),
        *_keys("image/", "content_width content_height scale offset"),
        *_keys("image/object/bbox/", "xmin ymin xmax ymax"),
        *_keys("image/object/", f"{of_objects} class/text view mask"),
        *_keys("image/object/keypoint/", "x y visibility num"),
        *_keys("image/", "caption caption/tokens caption/lengths class/label class/text segmentation/class/encoded"),
    ]


IN_EXAMPLE = _features("is_crowd difficult truncated area class/label")
IN_TFDS = _features("area class/label is_crowd difficult truncated")
IN_WEBDATASET_CARD = ["id", "file_name", "scale", "offset"]


def in_order(items: dict[str, T], order: Sequence[str]) -> dict[str, T]:
    return {key: items[key] for key in order if key in items} | items


def _declared(struct: type) -> dict[str, Stored]:
    return {name: hint.__metadata__[0] for name, hint in typing.get_type_hints(struct, include_extras=True).items()}


IMAGE_FIELDS, OBJECT_FIELDS = _declared(Annotation), _declared(StoredObject)


def annotation_type(contents: Contents) -> dict[str, ArrowType]:
    item = _types(OBJECT_FIELDS, contents, fields=_own_types(contents.object_fields))
    return _types(IMAGE_FIELDS, contents, objects=[item], fields=_own_types(contents.fields))


def _types(declared: dict[str, Stored], contents: Contents, **structs: ArrowType) -> dict[str, ArrowType]:
    return {name: item.type or structs[name] for name, item in declared.items() if contents.has(item.needs)}


def _own_types(types: dict[str, str] | UnsetType) -> ArrowType:
    return {name: arrow_type(kind) for name, kind in (types or {}).items()}
