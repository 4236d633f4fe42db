"""A record as the features of TensorFlow's Object Detection API, and back.

A field whose declaration in `records.py` has a key needs no code here. The others are spread over several features.
"""

import functools
import hashlib
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from transforms_lib.dataset.formats.example import Kind
from transforms_lib.dataset.manifest import Contents
from transforms_lib.dataset.schema import (
    IMAGE_FIELDS,
    IN_EXAMPLE,
    OBJECT_FIELDS,
    Shape,
    array_shapes,
    arrow_type,
    encode_arrays,
    filled_array,
    in_order,
    shape_of,
)
from transforms_lib.images import masks
from transforms_lib.images.encoding import decode_png, encode_png
from transforms_lib.iterables import batched
from transforms_lib.records import Annotation, EncodedRecord, Stored, StoredObject, source_id

Features = dict[str, Sequence[Any]]

_KINDS: dict[str, Kind] = {
    "string": "bytes_list",
    "float32": "float_list",
    "float64": "float_list",
    "int64": "int64_list",
    "bool": "int64_list",
}
_WRITE: dict[str, Callable[..., object]] = {"string": str.encode, "bool": int}
_READ: dict[str, Callable[..., object]] = {"string": bytes.decode, "bool": bool}
_FOR_NULL = {"string": "", "float64": math.nan, "int64": 0, "bool": False}
_CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
_KEYPOINTS = [f"image/object/keypoint/{name}" for name in ("x", "y", "visibility")]
_ORIENTED = [f"image/object/corners/{axis}" for axis in "xy"]
_CLASS_MASK = "image/segmentation/class/encoded"
_OWN = "image/field/"


class Feature(NamedTuple):
    type: str  # Arrow's name for one value
    values: Callable[[EncodedRecord], Sequence[object] | None]  # None leaves the feature out
    length: int | None = 1  # None where it varies
    needs: str | None = None  # the field of Contents without which a dataset lacks it

    @property
    def kind(self) -> Kind:
        return _KINDS[self.type]


def _converted(converters: dict[str, Callable[..., object]], type: str, values: Iterable[object]) -> list[object]:
    return list(map(converters[type], values) if type in converters else values)


def _of_image(name: str, stored: Stored) -> Feature:
    type, is_list = stored.value_type, isinstance(stored.type, list)

    def values(record: EncodedRecord) -> Sequence[object] | None:
        value = getattr(record.annotation, name)
        return None if value is UNSET else _converted(_WRITE, type, value if is_list else [value])

    return Feature(type, values, stored.length if is_list else 1, stored.needs)


def _of_objects(name: str, stored: Stored) -> Feature:
    type, get = stored.value_type, operator.attrgetter(name)
    return Feature(type, lambda record: _converted(_WRITE, type, map(get, _objects(record))), None, stored.needs)


def _objects(record: EncodedRecord) -> list[Any]:
    return record.annotation.objects


def _corner(axis: int, record: EncodedRecord) -> list[float]:
    side = record.annotation.height if axis % 2 else record.annotation.width
    return [item.box[axis] / side for item in _objects(record)]


def _keypoint(axis: int, record: EncodedRecord) -> list[float]:
    values = [value for item in _objects(record) for value in item.keypoints[axis::3]]
    side = record.annotation.height if axis else record.annotation.width
    return list(map(int, values)) if axis == 2 else [value / side for value in values]


def _oriented(axis: int, record: EncodedRecord) -> list[float]:
    side = record.annotation.height if axis else record.annotation.width
    return [value / side for item in _objects(record) for value in item.corners[axis::2]]


def _labelled_keypoints(record: EncodedRecord) -> list[int]:
    return [sum(map(bool, item.keypoints[2::3])) for item in _objects(record)]


def _masks(record: EncodedRecord) -> list[bytes]:
    return [encode_png(masks.decode_rle(item.mask)) for item in _objects(record)]


def _object_fields(record: EncodedRecord) -> list[bytes]:
    return [msgspec.json.encode(item.fields) for item in _objects(record)]


_PLAIN_OF_IMAGE = {name: item for name, item in IMAGE_FIELDS.items() if item.key}
_PLAIN_OF_OBJECTS = {name: item for name, item in OBJECT_FIELDS.items() if item.key}
_FEATURES = {
    **{item.key: _of_image(name, item) for name, item in _PLAIN_OF_IMAGE.items()},
    **{item.key: _of_objects(name, item) for name, item in _PLAIN_OF_OBJECTS.items()},
    "image/encoded": Feature("string", lambda record: [record.image]),
    "image/format": Feature("string", lambda record: [record.encoding.encode()]),
    "image/key/sha256": Feature("string", lambda record: [hashlib.sha256(record.image).hexdigest().encode()]),
    "image/source_id": Feature("string", lambda record: [b"%d" % source_id(record.annotation.id)]),
    **{key: Feature("float64", functools.partial(_corner, axis), None) for axis, key in enumerate(_CORNERS)},
    "image/object/mask": Feature("string", _masks, None, "masks"),
    **{
        key: Feature("int64" if axis == 2 else "float64", functools.partial(_keypoint, axis), None, "keypoints")
        for axis, key in enumerate(_KEYPOINTS)
    },
    "image/object/keypoint/num": Feature("int64", _labelled_keypoints, None, "keypoints"),
    **{
        key: Feature("float64", functools.partial(_oriented, axis), None, "corners")
        for axis, key in enumerate(_ORIENTED)
    },
    "image/caption": Feature(
        "string", lambda record: list(map(str.encode, record.annotation.captions)), None, "captions"
    ),
    "image/caption/tokens": Feature(
        "int64", lambda record: list(itertools.chain(*record.annotation.tokens)), None, "captions"
    ),
    "image/caption/lengths": Feature(
        "int64", lambda record: list(map(len, record.annotation.tokens)), None, "captions"
    ),
    _CLASS_MASK: Feature(
        "string", lambda record: [record.class_mask] if record.class_mask else None, None, "class_masks"
    ),
    # A typed feature has no nulls and only 32 bits for a float, so the exact values are kept too.
    "image/fields": Feature("string", lambda record: [msgspec.json.encode(record.annotation.fields)], 1, "fields"),
    "image/object/fields": Feature("string", _object_fields, None, "object_fields"),
}
KINDS = {key: feature.kind for key, feature in _FEATURES.items()}


def schema(contents: Contents) -> dict[str, Feature]:
    """The features of a dataset with these contents. The image is first, where `example.serialize` expects it."""
    features = {key: item for key, item in _FEATURES.items() if contents.has(item.needs)}
    for name, kind in (contents.fields or {}).items():
        if shape := shape_of(kind):
            features.update(_array_field(name, shape))
        else:
            features.update(_own_field("image", name, kind, lambda record: [record.annotation], 1))
    for name, kind in (contents.object_fields or {}).items():
        features.update(_own_field("image/object", name, kind, _objects, None))
    return in_order(features, IN_EXAMPLE)


def kinds_to_read(contents: Contents) -> dict[str, Kind]:
    """Of the features that `from_features` needs."""
    return KINDS | {_OWN + name: _KINDS["float32"] for name in array_shapes(contents)}


def _array_field(name: str, shape: Shape) -> Iterator[tuple[str, Feature]]:
    values = Feature("float32", lambda record: filled_array(record, name, shape).ravel().tolist(), math.prod(shape))
    yield _OWN + name, values
    yield f"image/field_present/{name}", Feature("bool", lambda record: [int(name in record.arrays)])


def _own_field(
    prefix: str,
    name: str,
    kind: str,
    owners: Callable[[EncodedRecord], Sequence[Annotation | StoredObject]],
    length: int | None,
) -> Iterator[tuple[str, Feature]]:
    """The values, flat; whether each owner has one; and for lists, how long each is."""
    stored = Stored(arrow_type(kind))
    type, is_list = stored.value_type, isinstance(stored.type, list)

    def column(record: EncodedRecord) -> list[Any]:
        return [owner.fields[name] for owner in owners(record)]

    def values(record: EncodedRecord) -> list[object]:
        if is_list:
            return _converted(_WRITE, type, itertools.chain(*filter(None, column(record))))
        return _converted(_WRITE, type, (_FOR_NULL[type] if value is None else value for value in column(record)))

    yield f"{prefix}/field/{name}", Feature(type, values, None if is_list else length)
    present = Feature("bool", lambda record: [int(value is not None) for value in column(record)], length)
    yield f"{prefix}/field_present/{name}", present
    if is_list:
        lengths = Feature("int64", lambda record: [len(value or ()) for value in column(record)], length)
        yield f"{prefix}/field_length/{name}", lengths


def to_features(record: EncodedRecord, schema: dict[str, Feature]) -> Features:
    return {key: values for key, feature in schema.items() if (values := feature.values(record)) is not None}


def from_features(features: Features) -> EncodedRecord:
    values: dict[str, Any] = {}
    for name, column in _columns(features, _PLAIN_OF_IMAGE).items():
        stored = _PLAIN_OF_IMAGE[name]
        values[name] = tuple(column) if stored.length else column if isinstance(stored.type, list) else column[0]
    tokens = iter(features.get("image/caption/tokens", ()))
    annotation = Annotation(
        **values,
        objects=_read_objects(features, values["width"], values["height"]),
        captions=[caption.decode() for caption in features.get("image/caption", ())],
        tokens=[list(itertools.islice(tokens, length)) for length in features.get("image/caption/lengths", ())],
        fields=msgspec.json.decode(features["image/fields"][0]) if "image/fields" in features else {},
    )
    class_mask = features.get(_CLASS_MASK, [None])[0]
    arrays = encode_arrays({key.removeprefix(_OWN): own for key, own in features.items() if key.startswith(_OWN)})
    encoding, image = features["image/format"][0].decode(), features["image/encoded"][0]
    return EncodedRecord(annotation, encoding, image, class_mask, arrays)


def _columns(features: Features, plain: dict[str, Stored]) -> dict[str, list[Any]]:
    present = ((name, item) for name, item in plain.items() if item.key in features)
    return {name: _converted(_READ, item.value_type, features[item.key]) for name, item in present}


def _read_objects(features: Features, width: int, height: int) -> list[StoredObject]:
    corners = zip(*(features[key] for key in _CORNERS), strict=True)
    boxes = [[x1 * width, y1 * height, x2 * width, y2 * height] for x1, y1, x2, y2 in corners]
    if not boxes:
        return []
    columns = _columns(features, _PLAIN_OF_OBJECTS) | {"box": boxes}
    if "image/object/mask" in features:
        columns["mask"] = [masks.encode_rle(decode_png(png)) for png in features["image/object/mask"]]
    if _KEYPOINTS[0] in features:
        points = zip(*(features[key] for key in _KEYPOINTS), strict=True)
        flat = [value for x, y, visibility in points for value in (x * width, y * height, float(visibility))]
        columns["keypoints"] = list(batched(flat, len(flat) // len(boxes)))
    if _ORIENTED[0] in features:
        pairs = zip(*(features[key] for key in _ORIENTED), strict=True)
        flat = [value for x, y in pairs for value in (x * width, y * height)]
        columns["corners"] = list(batched(flat, 8))
    if "image/object/fields" in features:
        columns["fields"] = list(map(msgspec.json.decode, features["image/object/fields"]))
    return [StoredObject(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
