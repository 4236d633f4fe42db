"""The rows of a Parquet file, within the limit on unpacking. A value that is stored once may fill all of them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from transforms_lib import storage
from transforms_lib.json_values import Fields
from transforms_lib.storage.base import refuse_bomb

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_BYTES_A_VALUE = 8  # at the least, once it is written out


class ParquetRows:
    def __init__(self, file: storage.File, buffer_size: int) -> None:
        self._file, self._buffer_size, self._limit, self._unpacked = file, buffer_size, storage.limit_of(file), 0
        self.reader = self._open()
        self.groups = list(map(self.reader.metadata.row_group, range(self.reader.metadata.num_row_groups)))

    def _open(self, **options: object) -> "pq.ParquetFile":
        import pyarrow.parquet  # here, since every source is loaded to tell the format

        options |= {"buffer_size": self._buffer_size, "pre_buffer": False, "page_checksum_verification": True}
        return pyarrow.parquet.ParquetFile(storage.stream(self._file, 1 << 16), **options)

    def refuse_stated_size(self) -> None:
        values = (sum(chunk.num_values for chunk in _chunks(group)) for group in self.groups)
        sizes = map(max, (group.total_byte_size for group in self.groups), (_BYTES_A_VALUE * n for n in values))
        refuse_bomb(self._file, sum(sizes), self._limit)

    def of_group(self, number: int, most: int, columns: Sequence[str] | None = None) -> Iterator[list[Fields]]:
        return (batch.to_pylist() for batch in self._batches(number, most, columns))

    def between(self, start: int, stop: int, most: int) -> Iterator[Fields]:
        """Those of these numbers, from 0. Row groups outside them are not read."""
        ends = itertools.accumulate((group.num_rows for group in self.groups), initial=0)
        for number, (at, end) in enumerate(itertools.pairwise(ends)):
            for batch in self._batches(number, most, None) if start < end and at < stop else ():
                yield from batch[max(0, start - at) : stop - at].to_pylist()
                if (at := at + len(batch)) >= stop:
                    return

    def _batches(self, number: int, most: int, columns: Sequence[str] | None) -> "Iterator[pa.RecordBatch]":
        """Of up to `most` rows, and so few that they keep to the limit even if each row is as long as can be."""
        self._refuse_long_lists(number)
        rows = max(1, min(most, self._limit // max(1, self.groups[number].total_byte_size)))
        for batch in self.reader.iter_batches(rows, [number], columns, use_threads=False):
            self._unpacked += batch.nbytes
            refuse_bomb(self._file, self._unpacked, self._limit)
            batch.validate(full=True)
            yield batch

    def _refuse_long_lists(self, number: int) -> None:
        """One row may repeat a text without end, so lists of texts are first measured as they are stored."""
        schema = self.reader.schema
        paths = [
            chunk.path_in_schema
            for place, chunk in enumerate(_chunks(self.groups[number]))
            if schema.column(place).max_repetition_level
            and chunk.physical_type == "BYTE_ARRAY"
            and chunk.has_dictionary_page
            and chunk.num_values * chunk.total_uncompressed_size > self._limit
        ]
        if paths:
            stored = self._open(read_dictionary=paths).iter_batches(4096, [number], paths, use_threads=False)
            refuse_bomb(
                self._file, sum(_written_out(column) for batch in stored for column in batch.columns), self._limit
            )


def _chunks(group: "pq.RowGroupMetaData") -> "Iterator[pq.ColumnChunkMetaData]":
    return map(group.column, range(group.num_columns))


def _written_out(array: "pa.Array") -> int:
    """The bytes of its texts."""
    import pyarrow
    from pyarrow import compute

    if pyarrow.types.is_dictionary(array.type):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pyarrow.types.is_struct(array.type):
        return sum(map(_written_out, array.flatten()))
    return _written_out(array.values) if pyarrow.types.is_nested(array.type) else 0
