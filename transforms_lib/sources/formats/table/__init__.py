"""Tables whose rows name image files and give their classes, boxes or captions, with the lists that come with them."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from transforms_lib.errors import InputError, some_of
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Evidence, Row, Strength
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.columns.class_names import ClassNames, NameFiles, is_names_file
from transforms_lib.sources.columns.roles import ROLES, Columns, is_named_for_splits
from transforms_lib.sources.files.listing import Listings, Origin, Part, extension, is_image
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.table import evidence
from transforms_lib.sources.formats.table.evidence import choose_tables
from transforms_lib.sources.formats.table.files import entries_of, head_of
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.splits import is_training, meaning_of, split_named_in
from transforms_lib.sources.values import to_name

_MACHINE_ID = re.compile(rb'^\W*/[mg]/\w+"?\s*[,;\t]', re.MULTILINE)
_BARE_ID = re.compile(r"[\w/-]+")
_MOST_TABLES_A_FOLDER = 1000  # of .txt and .json, past which they are a file for each image
_SURELY_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".token")


def split_lists(parts: Iterable[Part]) -> list[Part]:
    return [part._replace(split=split) for part in parts if (split := _listed_split(part))]


def _listed_split(part: Part) -> str | None:
    """That of a file such as `Flickr_8k.devImages.txt`, which has one image on each line."""
    split = split_named_in(posixpath.basename(part.name))
    if extension(part.name) != ".txt" or not split:
        return None
    lines = list(filter(None, map(str.strip, part.peek().decode(errors="replace").splitlines()[:20])))
    return split if lines and all(is_image(line) or _BARE_ID.fullmatch(line) for line in lines) else None


def read_list(part: Part) -> Iterator[Sample]:
    names = dict.fromkeys(filter(None, map(str.strip, delimited.lines_of(part))))
    return (Sample(part.split, "", name, None) for name in names)


def describes_classes(part: Part) -> bool:
    return "class" in posixpath.basename(part.name).lower() and bool(_MACHINE_ID.search(part.peek()))


def read_class_names(parts: Iterable[Part]) -> dict[str, str]:
    """By machine id, such as /m/01g317."""
    names = {}
    for part in parts:
        match = _MACHINE_ID.search(part.peek())
        header = delimited.Header(match[0][-1:].decode() if match else ",", ("id", "name"), 0)
        for _, values, _ in delimited.entries(delimited.lines_of(part), header, ends_in_prose=True):
            names[values["id"]] = to_name(values.get("name") or values["id"])
    return names


class Rows(Table):
    title = "rows of labels"
    has_open_boxes = True
    _training_folders: Sequence[str] = ()
    suffixes = (*_SURELY_TABLES, ".parquet", ".txt", ".json")

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return evidence.may_be_table(table)

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        best = None
        for table in cls.examples(overview):
            strength = evidence.strength_of(table, overview)
            if strength == Strength.LABELS:
                return Evidence(table.name)
            if not strength and extension(table.name) in _SURELY_TABLES and evidence.may_be_table(table):
                strength = Strength.HINT
            if strength and (not best or strength > best.strength):
                best = Evidence(table.name, strength)
        return best

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return extension(part.name) in cls.suffixes or is_names_file(part.name)

    @classmethod
    def folders_to_list(cls, origin: Origin) -> list[str]:
        return origin.folders()  # for the files that come with it

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        if strangers := sorted({role for role, _ in settings.columns} - ROLES.keys()):
            raise InputError(f"--columns has no role {strangers[0]!r}. Give one of {', '.join(ROLES)}.")
        self._name_files = NameFiles(
            overview.origin, [part for part in indexes if not self._names_images(part)], settings
        )
        files = [
            part for part in indexes if extension(part.name) in self.suffixes and not _is_one_of_many(part, overview)
        ]
        self._class_files = list(filter(describes_classes, files))
        only = overview.origin.only
        possible = (
            [only] if only else [part for part in files if part not in self._class_files and self.recognises(part)]
        )
        chosen, skipped = choose_tables(possible, overview, settings, self._name_files)
        super().__init__(overview, list(chosen), settings)
        self._columns = {part.name: columns for part, columns in chosen.items()}
        if len({meaning_of(table.split) for table in self.tables if table.split}) > 1:
            self._columns = {name: _without_chance_splits(own, settings) for name, own in self._columns.items()}
        is_divided = any(table.split or "split" in self._columns[table.name].roles for table in self.tables)
        self._lists = [] if is_divided else split_lists(part for part in files if part not in chosen)
        if self._lists or not all("id" in columns.roles for columns in chosen.values()):
            self._columns = {name: own.without("id") for name, own in self._columns.items()}  # so that their rows meet
        self.ids = "stated" if all("id" in own.roles for own in self._columns.values()) else "path"
        notices = self.catalog.notices
        if skipped:
            notices.append(f"Skipped tables: {some_of(skipped, 12)}. To read one, give it as SOURCE.")
        has_classes = any(own.has_classes or own.has_objects for own in chosen.values())
        if not (only or has_classes) and evidence.class_folders(overview):
            notices.append("The folders' names were not read as classes. --source-format folder does that.")
        if not (only or settings.source_format):
            self._training_folders = evidence.training_class_folders(overview)

    @staticmethod
    def _names_images(part: Part) -> bool:
        return part.name.endswith(".txt") and evidence.may_be_table(part)

    def conclude(self, catalog: Catalog) -> Catalog:
        if self._training_folders and not (self.settings.split or any(map(is_training, catalog.splits))):
            raise InputError(
                f"{self.tables[0].name} labels no training image, though {self.origin.root} has them in class folders, "
                f"such as {self._training_folders[0]}. Give that folder's parent and the table each as a SOURCE."
            )
        return catalog

    def parts(self) -> list[Part]:
        return self.tables + self._lists

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        from transforms_lib.sources.formats.table.samples import TableReader

        if part.name not in self._columns:
            return read_list(part)
        head = head_of(part.name, part.file, self.settings.columns)
        names = ClassNames(self._name_files.declared_for(part), read_class_names(self._class_files))
        reader = TableReader(part, head, self._columns[part.name], names, self.settings)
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


def _without_chance_splits(columns: Columns, settings: Settings) -> Columns:
    """Where each split has a table, a column of another name that holds `val2014` only says where an image is from."""
    is_meant = "split" in dict(settings.columns) or is_named_for_splits(columns.roles.get("split", ""))
    return columns if is_meant else columns.without("split")


def _is_one_of_many(part: Part, overview: Overview) -> bool:
    group = overview.groups[posixpath.dirname(part.name), suffix := extension(part.name)]
    return suffix in (".txt", ".json") and group.files > _MOST_TABLES_A_FOLDER
