"""Tables that name their images by URL, as LAION, COYO, DataComp and Conceptual Captions do, and lists of URLs."""

import csv
import dataclasses
import functools
import hashlib
import math
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator

from transforms_lib.errors import InputError, peeking, some_of
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Evidence, Row, Strength
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.columns.cells import is_empty
from transforms_lib.sources.columns.class_names import ClassNames, NameFiles, is_names_file
from transforms_lib.sources.columns.roles import ROLES, Columns, url_column
from transforms_lib.sources.columns.rows import Values
from transforms_lib.sources.files.finding import ImageFinder
from transforms_lib.sources.files.listing import Listing, Listings, Origin, Part, extension
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.table.evidence import ROWS_OF_JSON
from transforms_lib.sources.formats.table.files import HEAD_BYTES, Head, entries_of, head_of
from transforms_lib.sources.formats.table.samples import TableReader
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.parsers.parquet import ParquetRows
from transforms_lib.sources.values import is_url, to_id, to_number

PIECE_BYTES, PIECE_ROWS = 16 << 20, 100_000  # of text, and of Parquet
_ROWS_A_SHARE = 50_000
_IDS = ("uid", "imageid", "photoid", "id", "key")  # and not LAION's SAMPLE_ID, which repeats
_CHECKSUMS = ("sha256", "sha512", "sha1", "md5", "originalmd5", "checksum")
_CAPTIONS = ("alttext", "alt")
_UNSAFE = re.compile(r"[^\w.-]+")


class UrlTable(Table):
    title = "URLs of images"
    suffixes = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".json")
    ids = "stated, or URL"
    has_open_boxes = True
    joins_files = False

    @classmethod
    def recognises(cls, table: Part) -> bool:
        with peeking():
            suffix = extension(table.name)
            is_one_object = suffix == ".json" and not ROWS_OF_JSON.match(table.peek())
            if suffix == ".parquet" or (re.search(rb"(?i)https?:", table.peek()) and not is_one_object):
                head = head_of(table.name, table.file, of_urls=True)
                return url_column(head.names, head.rows) is not None
        return False

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """Beside images, a list of URLs only says where they came from."""
        found = super().detect(overview) if overview.origin.only or not overview.image_folders() else None
        return found and Evidence(found.name, Strength.HINT if overview.origin.images else Strength.LAYOUT)

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return extension(part.name) in cls.suffixes or is_names_file(part.name)

    @classmethod
    def folders_to_list(cls, origin: Origin) -> list[str]:
        return []

    def choose(self, indexes: list[Part]) -> list[Part]:
        files = [part for part in super().choose(indexes) if extension(part.name) in self.suffixes]
        tables = [part for part in files if self.origin.only or self.recognises(part)]
        kinds, chosen = {extension(table.name) for table in tables}, set(tables)
        others = [part for part in files if part not in chosen and extension(part.name) in kinds]
        if skipped := [part.name for part in others if _has_rows(part)]:
            self.catalog.notices.append(f"Skipped files that start with no URLs: {some_of(skipped, 12)}.")
        return tables

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        if not settings.fetch:
            raise InputError(
                f"{self.tables[0].file.path} names its images by URL. Download them with --fetch. If you have them "
                "already, give --source-format table --columns image=NAME --images DIR."
            )
        if strangers := sorted({role for role, _ in settings.columns} - {*ROLES, "url", "checksum"}):
            raise InputError(f"--columns has no role {strangers[0]!r}. Give one of url, checksum, {', '.join(ROLES)}.")
        self._name_files = NameFiles(self.origin, [part for part in indexes if is_names_file(part.name)], settings)
        self._columns = {table.name: _columns_of(table, self._head(table), settings) for table in self.tables}
        self._pieces = [piece for table in self.tables for piece in self._cut(table)]
        self.fewest_shares = (
            sum(piece.length or 0 for piece in self._pieces if extension(piece.name) == ".parquet") // _ROWS_A_SHARE
        )

    def _head(self, table: Part) -> Head:
        head = head_of(table.name, table.file, self.settings.columns, of_urls=True)
        if not head.rows and extension(table.name) == ".parquet":
            _has_rows(table)
        return _with_names(table, head) if head.header and head.names[0] == "1" and not self.settings.columns else head

    def _cut(self, table: Part) -> list[Part]:
        """So that no worker reads all of a large table."""
        head = self._head(table)
        if extension(table.name) == ".parquet":
            rows = sum(group.num_rows for group in ParquetRows(table.file, HEAD_BYTES).groups)
            return [
                table._replace(start=start, length=min(PIECE_ROWS, rows - start))
                for start in range(0, rows, PIECE_ROWS)
            ]
        if head.is_json_list:
            return [table]
        return table.pieces(PIECE_BYTES, functools.partial(_is_whole_row, head, self._columns[table.name]))

    def parts(self) -> list[Part]:
        return self._pieces

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        head, names = self._head(part), ClassNames(self._name_files.declared_for(part))
        return _UrlReader(part, head, self._columns[part.name], names, self.settings).read(entries_of(part, head))

    def folders_stated_in(self, paths: Iterable[str]) -> Catalog:
        return Catalog()

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        for own in self.by_image(rows, listings):
            if len(urls := sorted({row.sample.url for row in own} - {""})) > 1:
                raise InputError(
                    f"In {self.origin.path}, id {own[0].sample.id} stands for both {urls[0]} and {urls[1]}. "
                    "Name another column with --columns id=NAME. That of the URLs gives each a hash of its URL."
                )
            for row in self.joined([[row for row in own if row.sample.url] or own]):
                row.sample.split = row.sample.split or "train"
                yield row

    def claim_images(self, rows: Iterable[Row], finder: Callable[[], ImageFinder]) -> Iterator[Row]:
        return iter(rows)

    def take_image(self, row: Row, finder: ImageFinder) -> None:
        """No file is sought, whatever the URL says."""

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        return iter(())


def _has_rows(part: Part) -> bool:
    """Raises InputError for a damaged Parquet file, whose rows must not go missing unnoticed."""
    return any(entries_of(part, Head([]))) if extension(part.name) == ".parquet" else part.file.size > 0


def _with_names(table: Part, head: Head) -> Head:
    """For a table with no header. The one column of text beside the URLs is the caption."""
    assert head.header
    url = url_column(head.names, head.rows)
    texts = [name for name in head.names if name != url and any(_is_text(row.get(name)) for row in head.rows)]
    if len(texts) > 1:
        raise InputError(
            f"{table.file.path} has no header, and its columns {some_of(texts)} hold text. "
            f"Say what to read, as with --columns caption={texts[0]}."
        )
    names = {url: "url"} | dict.fromkeys(texts, "caption")
    header = head.header._replace(names=tuple(names.get(name, name) for name in head.names))
    return Head([{names.get(name, name): value for name, value in row.items()} for row in head.rows], header)


def _is_text(cell: str | None) -> bool:
    return bool(cell and math.isnan(to_number(cell)) and not is_url(cell))


def _columns_of(table: Part, head: Head, settings: Settings) -> Columns:
    """The URLs and ids are among `others` too, so that they can be stored as fields."""
    by_plain, given = {plain(name): name for name in reversed(head.names)}, dict(settings.columns)
    if lacking := sorted(name for name in given.values() if plain(name) not in by_plain):
        raise InputError(f"{table.file.path} has no column {lacking[0]!r}. Give one of {some_of(head.names, 20)}.")

    def column(role: str, usual: tuple[str, ...] = ()) -> str | None:
        return next(
            (by_plain[name] for name in ([plain(given[role])] if role in given else usual) if name in by_plain), None
        )

    if not (url := column("url") or column("image") or url_column(head.names, head.rows)):
        raise InputError(
            f"{table.file.path} has no column of URLs that start with http. Name it with --columns url=NAME."
        )
    own = {"image": url, "id": column("id", _IDS), "checksum": column("checksum", _CHECKSUMS)}
    named = [(role, name) for role, name in settings.columns if role not in (*own, "url")]
    columns = Columns.of(head.names, head.rows, [*named, *((role, name) for role, name in own.items() if name)])
    if not columns.has_objects:  # then no label depends on the stated size, and the image may have been rescaled since
        columns = columns.without("width", "height")
    if not columns.captions and (alt := column("caption", _CAPTIONS)):
        columns = dataclasses.replace(columns, captions=[alt])
    columns = columns if own["id"] not in (None, url) else columns.without("id")
    columns.others = columns.without(*own).unread()
    return columns


def _is_whole_row(head: Head, columns: Columns, line: bytes) -> bool:
    """And not the rest of a quoted cell that began on an earlier line."""
    if not (head.header and head.header.spans_lines):
        return True
    try:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=head.header.delimiter, strict=True))
    except csv.Error:
        return False
    url = dict(zip(head.names, cells, strict=False)).get(columns.roles["image"], "")
    return line.count(b'"') % 2 == 0 and len(cells) == len(head.names) and is_url(url)


class _UrlReader(TableReader):
    def samples(self, place: str, values: Values, fault: str) -> Iterator[Sample]:
        roles = self.columns.roles
        url, checksum = (
            "" if is_empty(cell := values.get(roles.get(role, ""))) else to_id(cell) for role in ("image", "checksum")
        )
        if fault or not url:
            sample = Sample(self.split_of(self.columns, values) or self.part.split, place, "", None)
            yield sample.with_drop(*(("bad_line", f"{place} {fault}") if fault else ("bad_url", f"{place} has no URL")))
            return
        for sample in super().samples(place, values, fault):
            sample.id = sample.id or hashlib.sha256(url.encode(errors="replace")).hexdigest()[:24]
            sample.file_name, sample.url, sample.checksum = _file_name(url) or sample.id, url, checksum
            yield sample


def _file_name(url: str) -> str:
    name = posixpath.basename(urllib.parse.unquote(re.split("[?#]", url)[0]))
    return _UNSAFE.sub("_", name)[-100:].lstrip(".")
