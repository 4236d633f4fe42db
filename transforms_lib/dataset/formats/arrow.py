"""Annotations as Arrow tables. Import this only where it is needed, since pyarrow is slow to load."""

from collections.abc import Iterable

import msgspec
import pyarrow as pa

from transforms_lib.dataset.manifest import Contents
from transforms_lib.dataset.schema import annotation_type, fields_of
from transforms_lib.records import ArrowType, EncodedRecord, builtin


def data_type(kind: ArrowType) -> pa.DataType:
    if isinstance(kind, dict):
        return pa.struct([(name, data_type(inner)) for name, inner in kind.items()])
    return pa.list_(data_type(kind[0])) if isinstance(kind, list) else pa.type_for_alias(kind)


def annotation_schema(contents: Contents) -> pa.Schema:
    return pa.schema(data_type(annotation_type(contents)))


def annotation_table(records: Iterable[EncodedRecord], contents: Contents) -> pa.Table:
    rows = [msgspec.to_builtins(each.annotation) | {"fields": builtin(fields_of(each, contents))} for each in records]
    return pa.Table.from_pylist(rows, annotation_schema(contents))
