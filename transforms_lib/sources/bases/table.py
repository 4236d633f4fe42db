"""The base of sources in which one file speaks of many images."""

import collections
import posixpath
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import ClassVar

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.image_rows import merge_rows
from transforms_lib.sources.bases.source import Evidence, Row, Source
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.files.finding import ImageFinder, base_name
from transforms_lib.sources.files.folders import id_of_path
from transforms_lib.sources.files.listing import (
    TEXT_EXTENSIONS,
    Listings,
    Part,
    extension,
    folder_of_images,
    without_extension,
)
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.splits import is_usual_split, split_of, words_in
from transforms_lib.storage.base import File

_FILES_PEEKED = 30


class Table(Source):
    """Reads each file by itself, finds the images that it names, and joins what the files say of one image.

    A source gives `suffixes`, `recognises` and `read`. A sample with no `id` gets its image's path below its folder.
    One with no `split` gets that which another file gives its image, or that of its image's folder, or else `train`.
    """

    suffixes: ClassVar[tuple[str, ...]]
    is_table = True
    joins_files = True  # since two names may lead to one image

    @classmethod
    @abstractmethod
    def recognises(cls, table: Part) -> bool:
        """From `table.peek()`, as a rule."""

    @abstractmethod
    def read(self, part: Part) -> Iterable[Sample | Row | Catalog]:
        """Any number of samples for an image, which are joined in this order."""

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        return next((Evidence(table.name) for table in cls.examples(overview) if cls.recognises(table)), None)

    @classmethod
    def examples(cls, overview: Overview) -> Iterator[Part]:
        return (table for suffix in cls.suffixes for table in overview.examples(suffix)[:_FILES_PEEKED])

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return extension(part.name) in cls.suffixes and cls.recognises(part)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self.tables = [part._replace(split=self.split_of(part.name)) for part in self.choose(indexes)]
        if not self.tables:
            raise InputError(f"{self.origin.root} has no file of {self.title}. Check the path and --source-format.")
        self._roots = list(filter(None, (self.origin.images, self.origin.root)))
        self._present = _folders_with_images(overview)
        self._folders: dict[tuple[str, str], list[str]] = {}

    def choose(self, indexes: list[Part]) -> list[Part]:
        """Those that are the tables to read."""
        return [self.origin.only] if self.origin.only else indexes

    def split_of(self, name: str) -> str:
        """That which a table's own name tells, or a folder's. Empty where none does, or it is as `train_val.csv`."""
        is_union = len(set(filter(is_usual_split, words_in(posixpath.basename(name))))) > 1
        return "" if is_union else self.split_in_path(name)

    def split_in_path(self, name: str) -> str:
        own_folder = posixpath.basename(self.origin.root).lower()
        named = split_of(without_extension(name), self.image_folders.no_splits)
        return named or (own_folder if is_usual_split(own_folder) else "")

    def parts(self) -> list[Part]:
        return self.tables

    def would_read(self, part: Part) -> bool:
        return not self.origin.only and extension(part.name) in self.suffixes and self.recognises(part)

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        return self.joined(self.by_image(rows, listings))

    def by_image(self, rows: Iterable[Row], listings: Listings) -> Iterator[list[Row]]:
        """Rows meet by their id, or else by the file that their name leads to, which they then claim."""
        by_id, by_name = collections.defaultdict(list), collections.defaultdict(list)
        for row in rows:
            if row.sample.id:
                by_id[row.sample.id].append(row)
            else:
                by_name[row.sample.file_name, row.sample.split, row.part.name].append(row)
        yield from by_id.values()
        if not by_name:
            return
        finder = self.finder(listings)
        by_file: dict[File | str, list[list[Row]]] = collections.defaultdict(list)
        for first in self.claim_images((alike[0] for alike in by_name.values()), lambda: finder):
            alike = by_name[first.sample.file_name, first.sample.split, first.part.name]
            if first.closeness is None:  # it is dropped, and so are the other rows of its image
                files, closeness = self.match(first, finder)
                first = first._replace(claims=files, closeness=closeness)
            key = first.claims[0] if len(first.claims) == 1 else first.sample.file_name
            by_file[key].append([row._replace(claims=first.claims, closeness=first.closeness) for row in alike])
        for name in [name for name in by_file if isinstance(name, str)]:
            _settle_by_other_tables(name, by_file)
        yield from ([row for alike in namings for row in alike] for namings in by_file.values())

    def joined(self, images: Iterable[list[Row]]) -> Iterator[Row]:
        for rows in images:
            rows.sort(key=lambda row: (row.part.name, row.part.start, row.number))
            for split, own in _by_split(rows).items():
                sample = merge_rows(own, self.settings)
                sample.split = split if split or not sample.dropped else "train"
                yield own[0]._replace(sample=sample)

    def finder(self, listings: Listings) -> ImageFinder:
        return ImageFinder(self.possible_images(listings), self._roots, self.folder_names)

    def possible_images(self, listings: Listings) -> Iterator[File]:
        """Any file may be one, since they are read by their content."""
        return (file for file in listings.files() if extension(file.path) not in self.suffixes)

    def take_image(self, row: Row, finder: ImageFinder) -> None:
        super().take_image(row, finder)
        sample = row.sample
        name = finder.shown(sample.image.path) if sample.image else sample.file_name
        sample.split = sample.split or self.image_folders.split_of(name) or "train"
        if not sample.id:
            sample.id, sample.former_id = id_of_path(sample.split, name), name
        if sample.image:
            sample.file_name = self.stored_name(sample.file_name, posixpath.basename(name))

    def stored_name(self, stated: str, real: str) -> str:
        """A record's `file_name`, which is the stated one where that is a relative path to it."""
        return stated if base_name(stated) == real and not re.search(r"^/|[:?]", stated) else real

    def folders_for(self, row: Row) -> Sequence[str]:
        split, own = row.sample.split, row.part.file.path
        if (split, own) not in self._folders:
            paths = self.tables_near_images(row)
            narrowest = self._narrowest(split, self.origin.images or folder_of_images(paths[0]))
            bases = [narrowest, *map(posixpath.dirname, paths), *map(folder_of_images, paths), *self._roots]
            self._folders[split, own] = list(dict.fromkeys(bases))
        return self._folders[split, own]

    def tables_near_images(self, row: Row) -> list[str]:
        return [row.part.file.path]

    def _narrowest(self, split: str, near: str) -> str:
        """The folder of a split's images, since another split may have a different image of the same name."""
        root = self._roots[0]
        for place in (f"{base}/{images}{split}" for base in (near, root) for images in ("", "images/") if split):
            if found := _spellings(place, self._present):
                return min(found)
        return near if near in _spellings(near, self._present) else root


def _by_split(rows: list[Row]) -> dict[str, list[Row]]:
    """Of one image's rows. Those of a file that is the union of the splits belong wherever the others put it."""
    stated = {row.sample.split for row in rows}
    if len(stated) == 1:
        return {stated.pop(): rows}
    splits = sorted(stated - {"", "trainval"} or {"trainval"})
    return {split: [row for row in rows if row.sample.split in (split, "", "trainval")] for split in splits}


def _settle_by_other_tables(name: str, by_file: dict[File | str, list[list[Row]]]) -> None:
    """A name that could be several files means the one of them that another table names, if there is just one."""
    for rows in by_file.pop(name):
        tables = {file: {other[0].part.name for other in by_file.get(file, ())} for file in rows[0].claims}
        named = [file for file, own in tables.items() if own]
        if len(named) == 1 and rows[0].part.name not in tables[named[0]]:
            by_file[named[0]].append([row._replace(claims=named) for row in rows])
        else:
            by_file.setdefault(name, []).append(rows)


def _folders_with_images(overview: Overview) -> set[str]:
    origin = overview.origin
    return {
        storage.join(root, folder).rstrip("/")
        for root, groups in ((origin.root, overview.groups), (origin.images or "", overview.image_groups))
        for folder, suffix in groups
        if suffix not in TEXT_EXTENSIONS
    }


def _spellings(place: str, folders: Collection[str]) -> set[str]:
    """Of this place, among the folders at or below it."""
    prefix = f"{place}/".lower()
    return {folder[: len(place)] for folder in folders if f"{folder}/".lower().startswith(prefix)}
