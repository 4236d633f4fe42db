"""The entries of a table in any kind of file: delimited text, Flickr's captions, JSON Lines, JSON or Parquet."""

import collections
import contextlib
import csv
import functools
import io
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError, peeking
from transforms_lib.json_values import Fields
from transforms_lib.sources.columns.roles import is_known, is_named_for_urls
from transforms_lib.sources.files.listing import Part, extension, is_image
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.parsers.delimited import LONGEST_LINE, Entry, Header, plain
from transforms_lib.sources.parsers.documents import decode_json, load_json
from transforms_lib.sources.parsers.parquet import ParquetRows
from transforms_lib.sources.values import is_url

HEAD_BYTES = 1 << 18
_HEAD_ROWS = 5000
_MOST_TITLE_LINES = 3  # above a list of URLs
_JSON_LINES = (".jsonl", ".ndjson")
_NUMBERED_CAPTION = re.compile(r'"?(.{1,4096}?)#\d+"?(?:([\t;, ])\s*(.*))?')  # NAME#0, a tab and the caption
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_FLICKR = Header("#", ("image", "caption"), 0)
# Tables with no header that are known by their form: N for a number, T for any other text, and - for an empty cell.
_FORMS = {
    "TNNNNT": ("image", "xmin", "ymin", "xmax", "ymax", "class"),  # Keras RetinaNet's
    "TTTNN--NN--": ("split", "image", "class", "xmin", "ymin", "6", "7", "xmax", "ymax", "10", "11"),  # AutoML's
}
_PROSE = re.compile(r"caption|comment|text|sentence|description|prompt")


class Head(NamedTuple):
    """The start of a table, from which its columns are told."""

    rows: list[Fields]
    header: Header | None = None  # of delimited text
    is_json_list: bool = False

    @property
    def names(self) -> list[str]:
        return list(self.header.names if self.header else dict.fromkeys(name for row in self.rows for name in row))


@functools.lru_cache(maxsize=16)
def head_of(name: str, file: storage.File, named: tuple[tuple[str, str], ...] = (), of_urls: bool = False) -> Head:
    """With no rows for a file that is no table. `named` is --columns."""
    part, suffix, header_of = Part(name, file), extension(name), _header_above_urls if of_urls else _header
    if suffix == ".parquet":
        return Head(_parquet_head(part))
    data = storage.read(file.path, 0, HEAD_BYTES)
    is_json = suffix in (".json", *_JSON_LINES)
    if is_json and len(data) < file.size and data.count(b"\n") < 2:
        data = storage.read(file.path, 0, LONGEST_LINE)
    text = storage.open_text(data, "replace").read()
    if is_json and re.match(r"\s*\[\s*\{", text):
        return Head(list(itertools.islice(_first_items(text), _HEAD_ROWS)), is_json_list=True)
    lines = list(io.StringIO(text))[: None if len(data) == file.size else -1]
    header = None if is_json else header_of(lines, {plain(name) for _, name in named})
    if header is None and not is_json:
        return Head([])
    return Head([entry.values for entry in _of_lines(lines, header) if not entry.fault], header)


def entries_of(part: Part, head: Head) -> Iterator[Entry]:
    if extension(part.name) == ".parquet":
        return (Entry(f"row {at}", row) for at, row in enumerate(_parquet_rows(part), part.start + 1))
    if head.is_json_list:
        return (_entry(f"item {at}", item) for at, item in enumerate(load_json(part), 1))
    if not part.start:
        return _of_lines(delimited.lines_of(part), head.header)
    entries = _of_lines(delimited.lines_of(part), head.header and head.header._replace(line=0))
    return (entry._replace(place=f"{entry.place} from byte {part.start:,}") for entry in entries)


def _header(lines: list[str], wanted: set[str]) -> Header | None:
    first = list(itertools.islice(filter(None, map(str.strip, lines)), 20))
    if 2 * sum(bool(match and match[3] and is_image(match[1])) for match in map(_numbered, first)) > len(first):
        return _FLICKR
    header = delimited.find_header(lines, lambda name: is_known(name) or plain(name) in wanted)
    if header and not header.line and not wanted:
        forms = collections.Counter(map(_form, delimited.entries(first, header)))
        del forms["T-----"]  # an image with no objects
        known = (names for form, names in _FORMS.items() if 2 * forms[form] > forms.total())
        return header._replace(names=next(known, header.names))
    return header


def _header_above_urls(lines: list[str], wanted: set[str]) -> Header | None:
    """A list of URLs has one column, and a table that starts with a URL has no header."""
    first = [(number, line.strip("\r\n")) for number, line in enumerate(lines[:200], 1) if line.strip()]
    if not (rows := [(number, line) for number, line in first if "://" in line]):
        return None
    above = [line for number, line in first if number < rows[0][0] and not line.startswith("#")]
    header = delimited.find_header(
        lines, lambda name: is_known(name) or is_named_for_urls(name) or plain(name) in wanted
    )
    if above and header and 0 < header.line < rows[0][0]:
        return header
    if len(above) > _MOST_TITLE_LINES:
        return None
    delimiter, width = _delimiter_beside_urls([line for _, line in rows])
    return Header(delimiter, tuple(map(str, range(1, width + 1))), rows[0][0] - 1, spans_lines=delimiter != "\t")


def _delimiter_beside_urls(lines: list[str]) -> tuple[str, int]:
    """With the number of columns. A comma may be part of a URL, so it must divide nearly every line alike."""
    for delimiter in delimited.DELIMITERS:
        rows = [
            next(csv.reader([line], delimiter=delimiter)) if delimiter != "\t" else line.split("\t") for line in lines
        ]
        [(width, count)] = collections.Counter(map(len, rows)).most_common(1)
        is_within = delimiter != "\t" and all(is_url(row[0]) and is_image(row[-1]) for row in rows)
        if width > 1 and count >= (0.5 if delimiter == "\t" else 0.9) * len(rows) and not is_within:
            return delimiter, width
    return "\t", 1


def _form(entry: Entry) -> str:
    return "".join("N" if re.fullmatch(r"-?[\d.,]+", cell) else "T" if cell else "-" for cell in entry.values.values())


def _numbered(line: str) -> re.Match[str] | None:
    return _NUMBERED_CAPTION.fullmatch(line.strip())


def _of_lines(lines: Iterable[str], header: Header | None) -> Iterator[Entry]:
    if header and header != _FLICKR:
        return delimited.entries(lines, header, ends_in_prose=bool(_PROSE.fullmatch(plain(header.names[-1]))))
    numbered = ((f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip())
    if header:
        captions = itertools.starmap(_caption_line, numbered)
        return itertools.dropwhile(lambda entry: bool(entry.fault) and not entry.values, captions)  # a title
    return itertools.starmap(_json_line, numbered)


def _caption_line(place: str, line: str) -> Entry:
    """Flickr's quotes are part of the caption, unlike those that a spreadsheet adds."""
    if not (match := _numbered(line)):
        name = next(filter(is_image, re.split(r"[\s#,;]", line)), None)
        return Entry(place, {"image": name} if name else {}, "is not NAME#NUMBER and a caption")
    name, separator, caption = match.groups("")
    if (separator in ",;" or '""' in caption or line.startswith('"')) and (quoted := _QUOTED.fullmatch(caption)):
        caption = quoted[1].replace('""', '"')
    return Entry(place, {"image": name, "caption": caption})


def _json_line(place: str, line: str) -> Entry:
    try:
        return _entry(place, decode_json(line.rstrip().removesuffix(",").encode(), ""))
    except InputError as error:
        return Entry(place, {}, str(error).strip().partition(". ")[0])


def _entry(place: str, item: object) -> Entry:
    return Entry(place, item) if isinstance(item, dict) else Entry(place, {}, "is not a JSON object")


def _first_items(text: str) -> Iterator[Fields]:
    """Of a JSON list whose end may be lacking."""
    before, between, decoder = re.match(r"\s*\[\s*", text), re.compile(r"\s*,\s*"), json.JSONDecoder()
    with contextlib.suppress(ValueError, RecursionError):
        while before:
            item, end = decoder.raw_decode(text, before.end())
            if isinstance(item, dict):
                yield item
            before = between.match(text, end)


def _parquet_head(part: Part) -> list[Fields]:
    with peeking():
        return list(itertools.islice(_parquet_rows(part), _HEAD_ROWS))
    return []


def _parquet_rows(part: Part) -> Iterator[Fields]:
    """A part's start and length count rows. A file that holds its images is another source's, and gives none."""
    import pyarrow

    try:
        file = ParquetRows(part.file, HEAD_BYTES)
        if any("binary" in str(field.type) for field in file.reader.schema_arrow):
            return
        file.refuse_stated_size()
        yield from file.between(part.start, part.start + (part.length or sys.maxsize), _HEAD_ROWS)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{part.file.path} is damaged ({str(error)!a:.200}). Download or write it again.") from None
