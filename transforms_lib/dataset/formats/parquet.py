"""Parquet, with a row for each record and an `image` column as Hugging Face `datasets` has it.

Images are stored plain, so each is one range of the file, which the index gives. To read a record is then to fetch
that range, and the labels of its row group.
"""

import bisect
import functools
import io
import itertools
import json
import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from transforms_lib.dataset.formats import stock_metadata
from transforms_lib.dataset.formats.arrow import annotation_schema, annotation_table, data_type
from transforms_lib.dataset.formats.base import Format, Reader, Shard, Sink, Span, Writer, span_index
from transforms_lib.dataset.manifest import Contents, Manifest
from transforms_lib.dataset.schema import annotation_type, array_shapes, encode_arrays
from transforms_lib.records import Annotation, ArrowType, EncodedRecord

GROUP_BYTES = 4 << 20  # of images; a row group ends with the record that reaches either limit
GROUP_ROWS = 1000
T = TypeVar("T")
_FOOTERS_KEPT, _GROUPS_KEPT = 64, 16  # in each process
_IMAGE = data_type({"bytes": "binary", "path": "string"})


class Parquet(Format):
    name = "parquet"
    metadata_paths = ("parquet/README.md", "README.md")
    libraries = ("pyarrow",)

    @staticmethod
    def file_name(split: str, number: int, total: int) -> str:
        return f"{split}-{number:05}.parquet"

    def encode(self, records: Sequence[EncodedRecord], split: str) -> pa.Table:
        table = annotation_table(records, self.contents)
        table = table.add_column(0, "image", _image_column([record.image for record in records]))
        if self.contents.class_masks:
            table = table.append_column("class_mask", _image_column([record.class_mask for record in records]))
        return table

    def writer(self, sink: Sink) -> Writer:
        images = {name: {"_type": "Image"} for name, kind in _columns(self.contents).items() if kind == "image"}
        metadata = {"huggingface": json.dumps({"info": {"features": images}})}
        return _Writer(sink, self.encode([], "").schema.with_metadata(metadata))

    def reader(self, shard: Shard) -> Reader:
        return _Reader(self, shard)

    def metadata(self, manifest: Manifest) -> list[bytes]:
        columns, pattern = _columns(self.contents), "{split}-{number}.parquet"
        return [
            stock_metadata.dataset_card(manifest, pattern, columns, "Parquet shards, described by `../manifest.json`."),
            stock_metadata.dataset_card(manifest, f"parquet/{pattern}", columns, "Described by `manifest.json`."),
        ]


def _columns(contents: Contents) -> dict[str, ArrowType]:
    return {"image": "image", **annotation_type(contents), **({"class_mask": "image"} if contents.class_masks else {})}


def _image_column(images: list[bytes | None]) -> pa.Array:
    return pa.array([image and {"bytes": image} for image in images], _IMAGE)


class _Writer(Writer):
    def __init__(self, sink: Sink, schema: pa.Schema) -> None:
        self._sink, self._buffer, self._size = sink, io.BytesIO(), 0
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        self._file = pq.ParquetWriter(self._buffer, schema, write_page_checksum=True, **plain)
        self._held: list[pa.Table] = []
        self._openings: list[tuple[int, bytes]] = []  # of each image that is held: its length and first bytes
        self._held_bytes = 0
        self._spans: list[Span] = []

    def add(self, batch: pa.Table) -> None:
        start = 0
        for end, image in enumerate(batch["image"].flatten()[0], 1):
            data = memoryview(image.as_buffer())
            self._openings.append((len(data), bytes(data[:32])))
            self._held_bytes += len(data)
            if self._held_bytes >= GROUP_BYTES or len(self._openings) == GROUP_ROWS:
                self._held.append(batch[start:end])
                self._write_group()
                start = end
        self._held.append(batch[start:])

    def close(self) -> bytes:
        if self._openings:
            self._write_group()
        self._file.close()
        self._sink(self._buffer.getvalue())
        return span_index(self._spans)

    def _write_group(self) -> None:
        self._file.write_table(pa.concat_tables(self._held).combine_chunks())
        data, end = self._buffer.getvalue(), 0
        for length, opening in self._openings:  # they come first, each after its length and perhaps a page's header
            start = data.index(struct.pack("<I", length) + opening, end) + 4
            self._spans.append((self._size + start, length))
            end = start + length
        self._sink(data)
        self._size += len(data)
        self._buffer.seek(0)
        self._buffer.truncate()
        self._held, self._openings, self._held_bytes = [], [], 0


class _Reader(Reader):
    def decode(self, number: int, data: bytes) -> EncodedRecord:
        _, starts = _footer(self)
        group = bisect.bisect_right(starts, number) - 1
        [row] = _labels(self, group).slice(number - starts[group], 1).to_pylist()
        class_mask = row.pop("class_mask", None)
        arrays = encode_arrays({name: row["fields"].pop(name) for name in array_shapes(self.format.contents)})
        annotation = msgspec.convert({name: value for name, value in row.items() if value is not None}, Annotation)
        return EncodedRecord(annotation, self.format.encoding, data, class_mask and class_mask["bytes"], arrays)

    def to_arrow(self) -> pa.Table:
        schema = annotation_schema(self.format.contents)
        groups = (_labels(self, group) for group in range(_footer(self)[0].num_row_groups))
        return pa.concat_tables([schema.empty_table(), *(group.select(schema.names).cast(schema) for group in groups)])


@functools.lru_cache(_FOOTERS_KEPT)
def _footer(reader: Reader) -> tuple[pq.FileMetaData, list[int]]:
    """And the number of each row group's first record."""
    start = sum(reader.spans[-1]) if reader.spans else 0  # one request, since only some labels lie between
    window = _Window(reader.shard, start, reader.shard.entry.bytes)
    footer = window.parse(pq.read_metadata)
    rows = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    return footer, [0, *itertools.accumulate(rows)]


@functools.lru_cache(_GROUPS_KEPT)
def _labels(reader: Reader, group: int) -> pa.Table:
    """All columns but the image. They lie together, so they come in one request."""
    footer, _ = _footer(reader)
    chunks = footer.row_group(group)
    first, last = chunks.column(_IMAGE.num_fields), chunks.column(chunks.num_columns - 1)
    window = _Window(reader.shard, first.data_page_offset, last.data_page_offset + last.total_compressed_size)
    names = list(_columns(reader.format.contents))[1:]
    options = {"metadata": footer, "pre_buffer": False, "page_checksum_verification": True}
    return window.parse(lambda file: pq.ParquetFile(file, **options).read_row_group(group, names, use_threads=False))


class _Window(io.RawIOBase):
    """A shard as a file, of which only one range is fetched. The rest reads as zeros."""

    def __init__(self, shard: Shard, start: int, end: int) -> None:
        self._shard, self._start, self._data, self._position = shard, start, shard.read(start, end - start), 0

    def parse(self, parser: Callable[[io.RawIOBase], T]) -> T:
        try:
            return parser(self)
        except (pa.ArrowException, OSError) as error:
            raise self._shard.damaged(str(error).strip()) from error

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._shard.entry.bytes)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position - self._start
        self._position += size
        return self._data[max(start, 0) : max(start + size, 0)].rjust(size, b"\0")
