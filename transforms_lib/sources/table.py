"""The base of sources in which one file speaks of many images."""

import collections
import itertools
import posixpath
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import ClassVar

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.finding import ImageFinder
from transforms_lib.sources.listing import TEXT_EXTENSIONS, Listings, extension, folder_of_images, without_extension
from transforms_lib.sources.overview import Overview
from transforms_lib.sources.part import Part
from transforms_lib.sources.source import Evidence, Row, Source
from transforms_lib.sources.splits import is_usual_split, split_named_in
from transforms_lib.storage import File

_FILES_PEEKED = 30


class Table(Source):
    """Reads each file by itself, joins what they say of one image, and finds that image by name.

    A source gives `suffixes`, `recognises` and `read`. A sample with no `id` gets its image's path below its folder,
    and one with no `split` gets that of its image's folder, or else `train`.
    """

    suffixes: ClassVar[tuple[str, ...]]

    @classmethod
    @abstractmethod
    def recognises(cls, table: Part) -> bool:
        """From `table.peek()`, as a rule."""

    @abstractmethod
    def read(self, part: Part) -> Iterable[Sample | Catalog]:
        """Any number of samples for an image, which are joined in this order."""

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        tables = overview.examples(*cls.suffixes)[:_FILES_PEEKED]
        return next((Evidence(table.name) for table in tables if cls.recognises(table)), None)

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
        """That which a table's own name tells, or a folder's. Empty where none does."""
        *folders, file_name = name.split("/")
        own_folder = posixpath.basename(self.origin.root).lower()
        named = map(split_named_in, [without_extension(file_name), *reversed(folders)])
        return next(filter(None, named), own_folder if is_usual_split(own_folder) else "")

    def parts(self) -> list[Part]:
        return self.tables

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row]:
        by_image = collections.defaultdict(list)
        for row in rows:
            by_image[row.sample.split, row.sample.id or row.sample.file_name].append(row)
        for alike in by_image.values():
            alike.sort(key=lambda row: (row.part.name, row.part.start, row.number))
            yield alike[0]._replace(sample=self.merge(alike))

    def merge(self, rows: list[Row]) -> Sample:
        """All that is said of one image. What a second file merely repeats counts once."""
        by_file = itertools.groupby(rows, lambda row: row.part.name)
        said = {name: _combined([row.sample for row in own]) for name, own in by_file}
        distinct = {repr((sample.objects, sample.captions, sample.class_name)): name for name, sample in said.items()}
        names = sorted(distinct.values())
        if len(owners := [name for name in names if said[name].objects]) > 1:
            raise counted_twice(*(storage.join(self.origin.root, name) for name in owners[:2]), said[owners[0]])
        return _combined([said[name] for name in names])

    def finder(self, listings: Listings) -> ImageFinder:
        """Any file may be an image, since those are read by their content."""
        return ImageFinder(
            (file for file in listings.files() if extension(file.path) not in self.suffixes), self._roots
        )

    def find_image(self, row: Row, finder: ImageFinder) -> list[File]:
        found, sample = super().find_image(row, finder), row.sample
        name = finder.shown(sample.image.path) if sample.image else sample.file_name
        sample.split = sample.split or self.image_folders.split_of(name) or "train"
        sample.id = sample.id or self.image_folders.id_of(sample.split, name)
        return found

    def folders_for(self, row: Row) -> Sequence[str]:
        split, own = row.sample.split, row.part.file.path
        if (split, own) not in self._folders:
            paths = [table.file.path for table in self.tables if split and table.split == split] or [own]
            narrowest = self._narrowest(split, self.origin.images or folder_of_images(paths[0]))
            bases = [narrowest, *map(posixpath.dirname, paths), *map(folder_of_images, paths), *self._roots]
            self._folders[split, own] = list(dict.fromkeys(bases))
        return self._folders[split, own]

    def _narrowest(self, split: str, near: str) -> str:
        """The folder of a split's images, since another split may have a different image of the same name."""
        root = self._roots[0]
        for place in (f"{base}/{images}{split}" for base in (near, root) for images in ("", "images/") if split):
            if found := _spellings(place, self._present):
                return min(found)
        return near if near in _spellings(near, self._present) else root


def counted_twice(one: str, other: str, sample: Sample) -> InputError:
    return InputError(
        f"Both {one} and {other} have objects for image {sample.id or sample.file_name} of split "
        f"{sample.split or 'train'!r}, which would count them twice. Give the one file that you mean as SOURCE."
    )


def _combined(samples: list[Sample]) -> Sample:
    first, *others = samples
    for other in others:
        first.objects += other.objects
        first.captions += other.captions
        first.notes += other.notes
        first.fields = other.fields | first.fields
        first.keypoint_names |= other.keypoint_names
        first.class_name = first.class_name or other.class_name
        first.width, first.height = first.width or other.width, first.height or other.height
    return first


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
