"""Parquet whose rows hold their images, as Hugging Face `datasets` and img2dataset write it."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

from transforms_lib.errors import InputError, TooLargeError
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.columns.class_names import Declared
from transforms_lib.sources.columns.records import Entry, Found
from transforms_lib.sources.columns.shards import ColumnShards
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.unpacking import Images, looks_like_image
from transforms_lib.sources.parsers.parquet import ParquetRows
from transforms_lib.sources.values import to_name

_ROWS_AT_ONCE = 32
_BUFFER = 4 << 20
_ANY_SIZE_ROWS = 100_000  # past which a file must have a byte for each row that it claims


class Parquet(ColumnShards):
    title = "Parquet shards"
    suffixes = (".parquet", ".pq")

    @classmethod
    def recognises(cls, shard: Part) -> bool:
        """One whose rows only name image files is a table."""
        if not cls.is_shard(shard.name):
            return False
        columns = []
        with contextlib.suppress(ValueError), _arrow_errors():
            file = _open(shard)
            if columns := _binary_columns(file):
                file.refuse_stated_size()
                batches = (rows for at in range(len(file.groups)) for rows in file.of_group(at, _ROWS_AT_ONCE, columns))
                values = [value for row in next(batches, []) for value in row.values()]
                found = (value.get("bytes") if isinstance(value, dict) else value for value in values)
                return any(data and looks_like_image(data) for data in found)
        return bool(columns)  # whose first rows are damaged

    def read_shard(self, shard: Part, images: Images) -> Iterator[Sample | Catalog]:
        with _arrow_errors():
            has_images = bool(_binary_columns(_open(shard)))
        if has_images:
            yield from super().read_shard(shard, images)
        else:
            yield Catalog(
                skipped={"Parquet files that hold no images (see --source-format)": Examples.of([shard.name])}
            )

    def declared_in(self, shard: Part) -> Declared:
        with _arrow_errors():
            return dict(_class_labels(_features(_open(shard))))

    def records(self, shard: Part, images: Images) -> Iterator[Found]:
        with _arrow_errors():
            file = _open(shard)
        _refuse_past_limits(shard, file)
        for number, row in enumerate(_rows(file)):
            yield Found(str(number), f"row {number}", functools.partial(_entry, row), images.add)


def _entry(row: Entry | str) -> Entry:
    if isinstance(row, str):
        raise ValueError(row)
    return row


def _open(shard: Part) -> ParquetRows:
    return ParquetRows(shard.file, _BUFFER)


@contextlib.contextmanager
def _arrow_errors() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise ValueError(f"it is damaged or cut short ({' '.join(ascii(str(error))[1:-1].split())[:200]})") from None


def _binary_columns(file: ParquetRows) -> list[str]:
    import pyarrow as pa

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    return [field.name for field in file.reader.schema_arrow if holds_bytes(field.type)]


def _refuse_past_limits(shard: Part, file: ParquetRows) -> None:
    file.refuse_stated_size()
    if (rows := sum(abs(group.num_rows) for group in file.groups)) > max(_ANY_SIZE_ROWS, shard.file.size):
        raise InputError(f"{shard.file.path} claims {rows:,} images in {shard.file.size:,} bytes. Write it again.")


def _rows(file: ParquetRows) -> Iterator[Entry | str]:
    """For each row that can't be read, the cause. Damage costs the rest of one row group."""
    for number, group in enumerate(file.groups):
        left, cause = group.num_rows, "its row group ends early"
        try:
            with _arrow_errors():
                for rows in file.of_group(number, _ROWS_AT_ONCE):
                    left -= len(rows)
                    yield from rows
        except TooLargeError:
            raise
        except ValueError as error:
            cause = str(error)
        yield from [cause] * left


def _features(file: ParquetRows) -> Any:
    try:
        return json.loads((file.reader.schema_arrow.metadata or {})[b"huggingface"])["info"]["features"]
    except (LookupError, TypeError, RecursionError):
        return None


def _class_labels(feature: object, name: str = "") -> Iterator[tuple[str, dict[int, str]]]:
    """The names of each ClassLabel, by its column, such as `objects.category`."""
    if isinstance(feature, list) and feature:
        yield from _class_labels(feature[0], name)
    elif isinstance(feature, dict) and not isinstance(feature.get("_type"), str):
        for inner_name, inner in feature.items():
            yield from _class_labels(inner, f"{name}.{inner_name}".lstrip("."))
    elif isinstance(feature, dict) and isinstance(feature.get("names"), list):
        yield name, dict(enumerate(map(to_name, feature["names"])))
    elif isinstance(feature, dict):
        yield from _class_labels(feature.get("feature"), name)
