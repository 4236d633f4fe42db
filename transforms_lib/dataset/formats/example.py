"""`tf.train.Example`, without TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Kind = Literal["bytes_list", "float_list", "int64_list"]


def _message_classes() -> list[Any]:
    """The features are a list of entries: a map on the wire, but in an order that no library version changes."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "Bytes": [("value", many, field.TYPE_BYTES)],
        "Floats": [("value", many, field.TYPE_FLOAT)],
        "Ints": [("value", many, field.TYPE_INT64)],
        "Feature": [("bytes_list", one, "Bytes"), ("float_list", one, "Floats"), ("int64_list", one, "Ints")],
        "Entry": [("key", one, field.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, start=1):
            typed = {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("Example", "Features")]


_Example, _Features = _message_classes()


def serialize(features: Mapping[str, Sequence[Any]], kinds: Mapping[str, Kind]) -> list[bytes]:
    """In pieces. The first feature, one large byte string, is framed here, as protobuf copies it several times."""
    (large_key, [large]), *others = features.items()
    entries = [{"key": key, "value": {kinds[key]: {"value": values}}} for key, values in others]
    rest = _Features(feature=entries).SerializeToString()
    key, size = large_key.encode(), len(large)
    head = _opening(1, size)  # Bytes.value; each line below wraps the one above
    head = _opening(1, len(head) + size) + head  # Feature.bytes_list
    head = _opening(1, len(key)) + key + _opening(2, len(head) + size) + head  # Entry.key and Entry.value
    head = _opening(1, len(head) + size) + head  # Features.feature
    head = _opening(1, len(head) + size + len(rest)) + head  # Example.features
    return [head, large, rest]


def _opening(number: int, length: int) -> bytes:
    """What precedes the content of a field: its tag, and its length in groups of 7 bits."""
    opening = [number << 3 | 2]
    while length >= 0x80:
        opening.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*opening, length])


def parse(data: bytes, kinds: Mapping[str, Kind]) -> dict[str, Sequence[Any]]:
    entries = _Example.FromString(data).features.feature
    return {entry.key: getattr(entry.value, kinds[entry.key]).value for entry in entries if entry.key in kinds}
