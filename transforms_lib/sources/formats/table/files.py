"""The entries of a table in any kind of file: delimited text, Flickr's captions, JSON Lines, JSON or Parquet."""

import contextlib
import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.sources import delimited
from transforms_lib.sources.delimited import LONGEST_LINE, Entry, Header, plain
from transforms_lib.sources.documents import decode_json, load_json, refuse_if_larger
from transforms_lib.sources.formats.table.columns import is_known
from transforms_lib.sources.listing import extension, is_image
from transforms_lib.sources.part import Part

HEAD_BYTES = 1 << 18
_HEAD_ROWS = 5000  # of Parquet
_JSON_LINES = (".jsonl", ".ndjson")
_NUMBERED_CAPTION = re.compile(r"(.+?)#\d+(?:[\t;, ]\s*(.*))?")  # NAME#0, a tab and the caption
_FLICKR = Header("#", ("image", "caption"), 0)
_RETINANET = ("image", "xmin", "ymin", "xmax", "ymax", "class")
_PROSE = re.compile(r"caption|comment|text|sentence|description|prompt")


class Head(NamedTuple):
    """The start of a table, from which its columns are told."""

    rows: list[dict[str, Any]]
    header: Header | None = None  # of delimited text

    @property
    def names(self) -> list[str]:
        return list(self.header.names if self.header else dict.fromkeys(name for row in self.rows for name in row))


@functools.lru_cache(maxsize=16)
def head_of(name: str, file: storage.File, wanted: tuple[str, ...] = ()) -> Head:
    """With no rows for a file that is no table. `wanted` are the columns that the user named."""
    part, suffix = Part(name, file), extension(name)
    if suffix == ".parquet":
        return Head(_parquet_head(part))
    data = storage.read(file.path, 0, HEAD_BYTES)
    if len(data) < file.size and suffix in (".json", *_JSON_LINES) and data.count(b"\n") < 2:
        data = storage.read(file.path, 0, LONGEST_LINE)
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace")
    if suffix == ".json":
        return Head(list(itertools.islice(_first_items(text.read()), _HEAD_ROWS)))
    lines = list(text)[: None if len(data) == file.size else -1]
    header = None if suffix in _JSON_LINES else _header(lines, set(map(plain, wanted)))
    if header is None and suffix not in _JSON_LINES:
        return Head([])
    return Head([entry.values for entry in _of_lines(lines, header) if not entry.fault], header)


def entries_of(part: Part, head: Head) -> Iterator[Entry]:
    match extension(part.name):
        case ".parquet":
            refuse_if_larger(part)
            return (Entry(f"row {at}", row) for at, row in enumerate(_parquet_rows(part), 1))
        case ".json":
            return (_entry(f"item {at}", item) for at, item in enumerate(load_json(part), 1))
    return _of_lines(delimited.lines_of(part), head.header)


def _header(lines: list[str], wanted: set[str]) -> Header | None:
    first = list(itertools.islice(filter(None, map(str.strip, lines)), 20))
    if 2 * sum(bool(match and match[2] and is_image(match[1])) for match in map(_numbered, first)) > len(first):
        return _FLICKR
    header = delimited.find_header(lines, lambda name: is_known(name) or plain(name) in wanted)
    if header and not header.line and len(header.names) == len(_RETINANET) and not wanted:
        rows = [list(entry.values.values()) for entry in delimited.entries(first, header)]
        if 2 * sum(bool(re.fullmatch(r"[^/]*(/[-\d.,]+){4}/\D.*", "/".join(["", *row[1:]]))) for row in rows) > len(
            rows
        ):
            return header._replace(names=_RETINANET)
    return header


def _numbered(line: str) -> re.Match[str] | None:
    return _NUMBERED_CAPTION.fullmatch(line.strip())


def _of_lines(lines: Iterable[str], header: Header | None) -> Iterator[Entry]:
    if header and header != _FLICKR:
        return delimited.entries(lines, header, ends_in_prose=bool(_PROSE.fullmatch(plain(header.names[-1]))))
    read = _caption_line if header else _json_line
    return (read(f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip())


def _caption_line(place: str, line: str) -> Entry:
    if match := _numbered(line):
        return Entry(place, {"image": match[1], "caption": match[2] or ""})
    return Entry(place, {}, "is not NAME#NUMBER and a caption")


def _json_line(place: str, line: str) -> Entry:
    try:
        return _entry(place, decode_json(line.encode(), ""))
    except InputError as error:
        return Entry(place, {}, str(error).strip().partition(". ")[0])


def _entry(place: str, item: Any) -> Entry:
    return Entry(place, item) if isinstance(item, dict) else Entry(place, {}, "is not a JSON object")


def _first_items(text: str) -> Iterator[dict[str, Any]]:
    """Of a JSON list whose end may be lacking."""
    before, between, decoder = re.match(r"\s*\[\s*", text), re.compile(r"\s*,\s*"), json.JSONDecoder()
    with contextlib.suppress(ValueError, RecursionError):
        while before:
            item, end = decoder.raw_decode(text, before.end())
            if isinstance(item, dict):
                yield item
            before = between.match(text, end)


def _parquet_head(part: Part) -> list[dict[str, Any]]:
    """The footer alone says whether the file holds its images, in which case it is no table of this kind."""
    import pyarrow
    from pyarrow import parquet

    path, size = part.file.path, part.file.size
    try:
        length = min(int.from_bytes(storage.read(path, max(size - 8, 0), 4), "little") + 8, size, LONGEST_LINE)
        schema = parquet.read_schema(pyarrow.BufferReader(b"PAR1" + storage.read(path, size - length, length)))
        if any("binary" in str(field.type) for field in schema):
            return []
        refuse_if_larger(part)
        return list(itertools.islice(_parquet_rows(part), _HEAD_ROWS))
    except (pyarrow.ArrowException, OSError, ValueError):
        return []


def _parquet_rows(part: Part) -> Iterator[dict[str, Any]]:
    import pyarrow
    from pyarrow import parquet

    data = pyarrow.BufferReader(part.read())
    try:
        for batch in parquet.ParquetFile(data).iter_batches(_HEAD_ROWS):
            yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{part.file.path} is damaged ({error}). Download or write it again.") from None
