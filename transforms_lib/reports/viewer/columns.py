"""What the viewer's filters need of one shard, as a table with a row for each record."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from transforms_lib import storage
from transforms_lib.dataset.formats.arrow import annotation_schema
from transforms_lib.dataset.formats.base import Span
from transforms_lib.dataset.manifest import Contents, ShardEntry
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.schema import JSON, item_type, without_arrays
from transforms_lib.dataset.snapshot import Snapshot
from transforms_lib.images.encoding import decode_png
from transforms_lib.json_values import Fields
from transforms_lib.records import Annotation

LABELS = "labels"
CACHED_AS = "columns-1"  # a new number for each change to the columns
_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string(), JSON: pa.string()}
_LONGEST_READ = 8 << 20
_GAP_ON_DISK, _GAP_IN_STORE = 32 << 10, 1 << 20  # that costs as much to read as a request does


class _Object(msgspec.Struct, gc=False):
    label: int
    fields: Fields | None = None


class _Labels(msgspec.Struct, gc=False):
    """The part of an Annotation that is needed, which is several times as quick to parse."""

    id: str
    source_width: int
    source_height: int
    objects: list[_Object]
    label: int | None = None
    labels: list[int] | None = None
    fields: Fields | None = None


class Column(NamedTuple):
    title: str
    kind: str  # as in `dataset.schema`


def columns_of(contents: Contents) -> dict[str, Column]:
    """Those that can be filtered by a value. Arrays of numbers, such as embeddings, are not among them."""
    columns = {}
    for owner, types, suffix in (("image", contents.fields, ""), ("object", contents.object_fields, " (of an object)")):
        for name, kind in (types or {}).items():
            if item_type(kind) in _TYPES and kind != "list[float]":
                columns[f"{owner}.{name}"] = Column(name + suffix, kind)
    own = {"objects": "number of objects", "source_width": "source's width", "source_height": "source's height"}
    return columns | {name: Column(title, "int") for name, title in own.items()}


class Work(NamedTuple):
    path: str
    split: str
    format: str
    shard: ShardEntry


def packed_columns(work: Work) -> bytes:
    """In Arrow's stream format."""
    dataset = Dataset(work.path, work.split, work.format)
    if work.shard not in dataset.shards:
        raise dataset.snapshot.replaced()
    table, sink = _table(dataset, dataset.shards.index(work.shard)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write(table)
    return sink.getvalue().to_pybytes()


def _table(dataset: Dataset, shard: int) -> pa.RecordBatch:
    contents, (rows, in_masks) = dataset.manifest.contents, _read(dataset, shard)
    labels = [[item.label for item in row.objects] for row in rows]
    for own, row in zip(labels, rows, strict=True) if contents.image_labels else ():
        own += [row.label] if isinstance(row.label, int) else row.labels or ()
    for number, in_mask in in_masks.items():
        labels[number] += in_mask
    table = {LABELS: pa.array(labels, pa.list_(pa.int64()))}
    values: list[Any]
    for name, column in columns_of(contents).items():
        owner, _, field = name.partition(".")
        type, is_list = _TYPES[item_type(column.kind)], item_type(column.kind) != column.kind
        if owner == "image":
            values = [(row.fields or {}).get(field) for row in rows]
        elif owner == "object":
            each = ([(item.fields or {}).get(field) for item in row.objects] for row in rows)
            values, is_list = [list(itertools.chain(*filter(None, own))) if is_list else own for own in each], True
        else:
            values = [len(row.objects) if name == "objects" else getattr(row, name) for row in rows]
        table[name] = pa.array(values, pa.list_(type) if is_list else type)
    return pa.record_batch(table)


def _read(dataset: Dataset, shard: int) -> tuple[Sequence[_Labels | Annotation], dict[int, list[int]]]:
    """Each record's labels, and the values in the class masks. Pixels are passed over where the format allows."""
    entry, has_masks = dataset.shards[shard], dataset.manifest.contents.class_masks
    if dataset.format == "webdataset" and not has_masks:
        return _read_json_members(dataset.snapshot, entry), {}
    if dataset.format == "parquet" and not has_masks:
        plain = annotation_schema(without_arrays(dataset.manifest.contents))
        needed = pa.schema([field for field in plain if field.name in _Labels.__struct_fields__])
        table = dataset.reader(shard).to_arrow().select(needed.names).cast(needed)
        return [row for part in table.to_batches() for row in msgspec.convert(part.to_pylist(), list[_Labels])], {}
    rows, in_masks = [], {}
    for number, record in enumerate(dataset.reader(shard).read(range(entry.records))):
        rows.append(record.annotation)
        if record.class_mask:
            in_masks[number] = _values_in(record.class_mask)
    return rows, in_masks


def _values_in(png: bytes) -> list[int]:
    values = decode_png(png).ravel()
    return np.unique(values[np.append(True, values[1:] != values[:-1])]).tolist()


def _read_json_members(snapshot: Snapshot, entry: ShardEntry) -> list[_Labels]:
    """The index has four words for each member of a tar: its extension, offset, size and name."""
    words = snapshot.read_whole(entry.index).split()[2:]
    spans = [(int(words[at + 1]), int(words[at + 2])) for at in range(0, len(words), 4) if words[at] == b"json"]
    decode = msgspec.json.Decoder(_Labels).decode

    def read(run: Sequence[Span]) -> list[_Labels]:
        first = run[0][0]
        data = memoryview(snapshot.read(entry.path, first, sum(run[-1]) - first))
        return [decode(data[start - first : start - first + size]) for start, size in run]

    runs = list(_runs(spans, _GAP_IN_STORE if storage.scheme(snapshot.folder) else _GAP_ON_DISK))
    shares = [runs[start : start + 1 + len(runs) // 64] for start in range(0, len(runs), 1 + len(runs) // 64)]
    try:
        parts = storage.in_threads(lambda share: [row for run in share for row in read(run)], shares, threads=8)
    except msgspec.DecodeError as error:
        raise snapshot.fault(entry.path, error) from None
    rows = list(itertools.chain.from_iterable(parts))
    if snapshot.is_replaced(entry.path) or [row.id for row in rows] != snapshot.ids(entry.ids).id:
        raise snapshot.fault(entry.path, "it holds other records than its list of ids")
    return rows


def _runs(spans: Sequence[Span], longest_gap: int) -> Iterator[Sequence[Span]]:
    """Those that lie close enough to be fetched together."""
    first = 0
    for number, (start, size) in enumerate(spans, 1):
        if (
            number == len(spans)
            or spans[number][0] - start - size > longest_gap
            or start - spans[first][0] > _LONGEST_READ
        ):
            yield spans[first:number]
            first = number
