"""What a source is. It answers three questions, and knows nothing of shares, shuffles or Beam.

    detect   Is this mine? From an overview of the files, and the first bytes of a few.
    parts    What are the units of reading?
    read     What does this part say?

Most sources take these from a base, `Sidecar`, `Table` or `Container`, and say only how to read one file.
"""

import enum
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.files.finding import ImageFinder, base_name, name_key
from transforms_lib.sources.files.folders import ImageFolders
from transforms_lib.sources.files.listing import Listing, Listings, Origin, is_image
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.splits import safe_split
from transforms_lib.storage import File


class Strength(enum.IntEnum):
    HINT = 1  # a file that is of no better use: reading it will say what is wrong with it
    LAYOUT = 2  # only the folders speak for it
    LABELS = 3  # label files. Two sources that have these are a tie, which the user settles
    DECISIVE = 4


class Evidence(NamedTuple):
    name: str  # of a file or folder, for messages
    strength: Strength = Strength.LABELS


class Row(NamedTuple):
    """A sample on its way to its image, and where it was stated."""

    part: Part
    number: int  # within the part
    sample: Sample
    claims: Sequence[File] = ()  # the images that are, or may be, its own
    entries: bytes = b""  # of which `join` makes the samples, where `sample` has only the id by which they meet


class Source(ABC):
    title: ClassVar[str]  # to follow "looks like", as in "YOLO labels"

    @classmethod
    @abstractmethod
    def detect(cls, overview: Overview) -> Evidence | None: ...

    @classmethod
    def is_index(cls, part: Part) -> bool:
        """Whether this file speaks of many images, as a table, a list or a file of class names does."""
        return False

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        """Every worker gets a copy of the source, so it must keep nothing for each image."""
        self.origin, self.settings = overview.origin, settings
        self.image_folders = ImageFolders(overview.image_folders())
        self.catalog = Catalog()  # with the splits, if they are known before the parts are read

    def wants(self, split: str) -> bool:
        """Whether --split chooses it. Samples of other splits are left out for every source, but need not be read."""
        return not self.settings.split or split in map(safe_split, self.settings.split)

    def parts(self) -> Sequence[Part]:
        return ()

    def read(self, part: Part) -> Iterable[Sample | Row | Catalog]:
        """A sample that has its `image` is finished. One that only names it is joined, and its image is found."""
        return ()

    # The rest is for the bases. Each step gets a share of the rows and files: all those that have the same key.

    drops_unwanted_masks: ClassVar[bool] = True  # False where the source itself leaves them out without --masks
    joins_files: ClassVar[bool] = False  # whether `join` needs the files

    @classmethod
    def folders_to_list(cls, origin: Origin) -> list[str]:
        """For a source that is given as one file."""
        return [origin.images or origin.root]

    def would_read(self, part: Part) -> bool:
        """Whether this file would be read though no other file names it."""
        return is_image(part.name)

    def key(self, name: str) -> str:
        """Of a file's path, a sample's id or the name that a sample gives its image."""
        return name_key(name)

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        """To one row for each image and split. They come in any order."""
        yield from rows

    def images_in(self, listings: Listings) -> Listing:
        listing = listings.images if self.origin.images else listings.source
        return {name: file for name, file in listing.items() if is_image(name)}

    def finder(self, listings: Listings) -> ImageFinder:
        return ImageFinder(self.images_in(listings).values(), [self.origin.image_root])

    def find_image(self, row: Row, finder: ImageFinder) -> list[File]:
        """Give the sample its image, or the note that drops it. Returns the files that it could be."""
        name, folders = row.sample.file_name, self.folders_for(row)
        found = [] if finder.is_empty else finder.by_path(name, folders) or finder.by_name(name, folders[0])
        finder.settle(row.sample, found, "" if found else f"{folders[0]}/{base_name(name)}")
        return found

    def folders_for(self, row: Row) -> Sequence[str]:
        """What the name of a row's image may be relative to. Its base name is sought below the first."""
        return self.origin.image_root, posixpath.dirname(row.part.file.path)

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        """What becomes of the images that no row names."""
        if not (self.origin.only or self.settings.split):  # else the others' are among them
            yield Catalog(skipped={"images that no label names": Examples.of(images)})
