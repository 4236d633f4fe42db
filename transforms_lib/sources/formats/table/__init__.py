"""Tables whose rows name image files and give their classes, boxes or captions."""

import posixpath
from collections.abc import Iterable, Iterator

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Examples, some_of
from transforms_lib.sources.delimited import plain
from transforms_lib.sources.formats.table import companions, recognising
from transforms_lib.sources.formats.table.columns import ROLES, Columns
from transforms_lib.sources.formats.table.files import Head, entries_of, head_of
from transforms_lib.sources.listing import Listings, Origin, extension
from transforms_lib.sources.overview import Overview
from transforms_lib.sources.part import Part
from transforms_lib.sources.source import Evidence, Row, Strength
from transforms_lib.sources.splits import is_training
from transforms_lib.sources.table import Table

_MOST_TABLES_A_FOLDER = 1000  # of .txt and .json, past which they are a file for each image
_SURELY_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".token")


class Rows(Table):
    title = "rows of labels"
    suffixes = (*_SURELY_TABLES, ".parquet", ".txt", ".json")

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return recognising.may_be_table(table)

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        best = None
        for table in cls.examples(overview):
            strength = recognising.strength_of(table, overview)
            if strength == Strength.LABELS:
                return Evidence(table.name)
            if overview.origin.only and extension(table.name) in _SURELY_TABLES:
                strength = Strength.HINT
            if strength and (not best or strength > best.strength):
                best = Evidence(table.name, strength)
        return best

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return extension(part.name) in cls.suffixes

    @classmethod
    def folders_to_list(cls, origin: Origin) -> list[str]:
        return origin.folders()  # for the files that come with it

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        if strangers := sorted({role for role, _ in settings.columns} - ROLES.keys()):
            raise InputError(f"--columns has no role {strangers[0]!r}. Give one of {', '.join(ROLES)}.")
        files = [part for part in indexes if not _is_one_of_many(part, overview)]
        self._columns: dict[str, Columns] = {}
        self._class_files = list(filter(companions.describes_classes, files))
        super().__init__(overview, [part for part in files if part not in self._class_files], settings)
        lists = ((part, companions.listed_split(part)) for part in files if part.name not in self._columns)
        is_divided = any(table.split or "split" in self._columns[table.name].roles for table in self.tables)
        self._lists = [] if is_divided else [part._replace(split=split) for part, split in lists if split]
        self._lists = [part for part in self._lists if part.peek().strip()]
        if self._lists or not all("id" in columns.roles for columns in self._columns.values()):
            for columns in self._columns.values():  # so that all the files name an image in the same way
                columns.roles.pop("id", None)
        if recognising.class_folders(overview) and not any(
            columns.has_classes or columns.has_objects for columns in self._columns.values()
        ):
            self.catalog.notices.append(
                "The folders' names were not read as classes. --source-format folder does that."
            )

    def choose(self, indexes: list[Part]) -> list[Part]:
        only = self.origin.only
        heads = {part: self._head(part) for part in ([only] if only else filter(self.recognises, indexes))}
        found = {part: Columns.of(head.names, head.rows, self.settings.columns) for part, head in heads.items()}
        named = {plain(name) for _, name in self.settings.columns}
        candidates = [part for part in found if "image" in found[part].roles]
        candidates = [
            part for part in candidates if not recognising.lists_classes(heads[part], found[part])
        ] or candidates
        tables = [
            part
            for part in candidates
            if found[part].has_labels
            and ("objects" in found[part].roles or named <= set(map(plain, found[part].names)))
        ]
        tables = tables if only else _without_variants(tables, found)
        if found and not tables:
            raise _no_labels(*max(found.items(), key=lambda pair: ("image" in pair[1].roles, pair[0].file.size)), named)
        if skipped := [part.name for part in candidates if part not in tables and len(found[part].names) > 1]:
            self.catalog.notices.append(f"Skipped tables: {some_of(skipped, 12)}. To read one, give it as SOURCE.")
        self._columns = {part.name: found[part] for part in tables}
        return tables

    def _head(self, part: Part) -> Head:
        return head_of(part.name, part.file, tuple(name for _, name in self.settings.columns))

    def parts(self) -> list[Part]:
        return self.tables + self._lists

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        from transforms_lib.sources.formats.table.samples import SampleReader

        if part.name not in self._columns:
            return companions.read_list(part)
        head, class_names = self._head(part), companions.read_class_names(self._class_files)
        reader = SampleReader(part, head, self._columns[part.name], class_names, self.settings)
        return reader.read(entries_of(part, head))

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        """A list gives an image its split, and no label. Where the training images are listed, others are in none."""
        needs_listing = any(is_training(part.split) for part in self._lists)
        unlisted = []
        for own in self.by_image(rows, listings):
            labelled = sum(row.part.name in self._columns for row in own)
            if needs_listing and labelled == len(own) and len(own[0].claims) == 1:
                unlisted.append(own[0].sample.file_name)
            elif labelled:
                yield from self.joined([own])
        yield Catalog(skipped={"labelled images that no split's list names": Examples.of(unlisted)})


def _is_one_of_many(part: Part, overview: Overview) -> bool:
    group = overview.groups[posixpath.dirname(part.name), suffix := extension(part.name)]
    return suffix in (".txt", ".json") and group.files > _MOST_TABLES_A_FOLDER


def _without_variants(tables: list[Part], columns: dict[Part, Columns]) -> list[Part]:
    """Less guesses, Flickr's lemmatised captions, and the classes of whole images where others have their boxes."""
    tables = [part for part in tables if not recognising.holds_guesses(part)] or tables
    tables = [part for part in tables if ".lemma." not in part.name.lower()] or tables
    if any(columns[part].has_objects for part in tables):
        return [part for part in tables if columns[part].has_objects or columns[part].captions]
    return tables


def _no_labels(part: Part, columns: Columns, named: set[str]) -> InputError:
    path, present = part.file.path, some_of(columns.names, 20)
    if not columns.names:
        return InputError(f"{path} is empty, or no table with two columns or more. Check the path and --source-format.")
    if lacking := sorted(named - set(map(plain, columns.names))):
        return InputError(f"{path} has no column {lacking[0]!r}. Give --columns some of these: {present}.")
    if "image" not in columns.roles:
        return InputError(f"{path} has the columns {present}. Say which names the images, with --columns image=NAME.")
    example = next(iter(columns.unread()), "NAME")
    return InputError(
        f"{path} has the columns {present}, and none is known to hold labels. Say which does, as with "
        f"--columns class={example} or caption={example}, or ignore the file with --source-format images."
    )
