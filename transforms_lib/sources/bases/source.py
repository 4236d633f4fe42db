"""What a source is. It answers three questions, and knows nothing of shares, shuffles or Beam.

    detect   Is this mine? From an overview of the files, and the first bytes of a few.
    parts    What are the units of reading?
    read     What does this part say?

Most sources take these from a base, `Sidecar`, `Table` or `Container`, and say only how to read one file.
"""

import collections
import enum
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.files.finding import (
    EXACT,
    FolderNames,
    ImageFinder,
    Match,
    base_name,
    folders_in,
    may_be_one_file,
    name_key,
)
from transforms_lib.sources.files.folders import ImageFolders, id_of_path
from transforms_lib.sources.files.listing import Listing, Listings, Origin, Part, is_image
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.splits import are_apart, safe_split
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.values import is_url, to_name
from transforms_lib.storage.base import File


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
    closeness: int | None = None  # of its claims to the name that it states, once they have been sought


class Source(ABC):
    title: ClassVar[str]  # to follow "looks like", as in "YOLO labels"
    ids = "path"  # what they are made of, for the manifest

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
        self.stated_folders: Collection[str] = ()  # as in `FolderNames`, once the parts are read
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

    outlines_are_labels: ClassVar[bool] = False  # so that they are stored with no flag
    fills_boxes: ClassVar[bool] = False  # whether a rectangle is a mask too, where other shapes are
    has_open_boxes: ClassVar[bool] = False  # whether only the evidence tells the order and the units of their numbers
    usual_xywh: ClassVar[bool] = False  # whether the format prescribes that order, so that a box or two prove nothing
    is_table: ClassVar[bool] = False
    keeps_fields: ClassVar[bool] = False  # whether all are stored with no flag
    drops_unwanted_masks: ClassVar[bool] = True  # False where the source itself leaves them out without --masks
    joins_files: ClassVar[bool] = False  # whether `join` needs the files
    fewest_shares = 1  # where the rows are more than the files' sizes suggest

    @property
    def stores_masks(self) -> bool:
        return self.outlines_are_labels if self.settings.masks is None else self.settings.masks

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
        return ImageFinder(self.images_in(listings).values(), [self.origin.image_root], self.folder_names)

    @property
    def folder_names(self) -> FolderNames:
        return FolderNames(self.image_folders.names, self.stated_folders)

    def folders_stated_in(self, paths: Iterable[str]) -> Catalog:
        """For `read` to yield, with the paths that its labels give their images."""
        nested = (path for path in paths if "/" in path or "\\" in path or "%" in path)
        distinct = {path[: max(path.rfind("/"), path.rfind("\\"))]: path for path in nested}
        names = {name for path in distinct.values() for name in folders_in(path)}
        return Catalog(survey=Survey(stated_folders=names & self.image_folders.names))

    def survey(self, sample: Sample, survey: Survey) -> None:
        """Add what a finished sample says of the whole source."""
        survey.add(sample, self.has_open_boxes)

    def is_predicted(self, split: str, survey: Survey) -> bool:
        """Whether a model made its labels."""
        return self.settings.conf is not None and survey.counts[split]["scored"] > 0

    def conclude(self, catalog: Catalog) -> Catalog:
        """With what follows from the whole survey."""
        return catalog

    def claim_images(self, rows: Iterable[Row], finder: Callable[[], ImageFinder]) -> Iterator[Row]:
        """The rows, in any order, with the files that could be their images. None gets another row's file."""
        doubtful, claimants = [], collections.defaultdict(list)
        for row in rows:
            if row.closeness is None and row.sample.image is None and not row.sample.dropped:
                files, closeness = self.match(row, finder())
                row = Row(row.part, row.number, row.sample, files, closeness=closeness)
            if len(row.claims) == 1:
                claimants[row.claims[0].path].append(_Claim.of(row))
            if len(row.claims) == 1 and row.closeness not in (None, EXACT):
                doubtful.append(row)
            else:
                yield row
        for row in doubtful:
            own, rivals = _Claim.of(row), claimants[row.claims[0].path]
            yield row._replace(claims=()) if any(map(own.yields_to, rivals)) else row

    def match(self, row: Row, finder: ImageFinder) -> Match:
        return finder.find(row.sample.file_name, self.folders_for(row), row.sample.split)

    def take_image(self, row: Row, finder: ImageFinder) -> None:
        """Give the sample the image that it claims, or the note that drops it."""
        if self.settings.fetch and is_url(row.sample.file_name):
            row.sample.url = row.sample.url or row.sample.file_name
        if row.sample.url and not row.claims:
            return
        tried = "" if row.claims else f"{self.folders_for(row)[0]}/{base_name(row.sample.file_name)}"
        finder.settle(row.sample, row.claims, tried)

    def sample_of(self, split: str, name: str, file: File) -> Sample:
        """For an image that no label names."""
        path = to_name(name)
        return Sample(split, id_of_path(split, path), posixpath.basename(name), file, former_id=path)

    def folders_for(self, row: Row) -> Sequence[str]:
        """What the name of a row's image may be relative to. Its base name is sought below the first."""
        return self.origin.image_root, posixpath.dirname(row.part.file.path)

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        """What becomes of the images that no row names."""
        if not (self.origin.only or self.settings.split):  # else the others' are among them
            yield Catalog(skipped={"images that no label names": Examples.of(images)})


class _Claim(NamedTuple):
    """What matters of a row where another wants the same file."""

    closeness: int | None
    table: str
    split: str
    stated: str

    @classmethod
    def of(cls, row: Row) -> "_Claim":
        return cls(row.closeness, row.part.name, row.sample.split, row.sample.file_name)

    def yields_to(self, other: "_Claim") -> bool:
        assert self.closeness is not None
        if other.closeness is None:  # a label file of the image's own name
            return True
        if other.closeness > self.closeness and are_apart(self.split, other.split):
            return True
        is_one_file = self == other or may_be_one_file(self.stated, other.stated, self.table == other.table)
        return other.closeness >= self.closeness and not is_one_file
