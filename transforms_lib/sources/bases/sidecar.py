"""The base of sources that have a label file for each image."""

import collections
import functools
import posixpath
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Evidence, Row, Source
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.files.finding import EXACT, ImageFinder, Match, base_name, fold, name_key
from transforms_lib.sources.files.folders import id_of_path
from transforms_lib.sources.files.listing import (
    Listing,
    Listings,
    Origin,
    Part,
    extension,
    folder_of,
    is_documentation,
    is_image,
    stem_of,
    without_extension,
)
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.pairing import Pairs, listed_stem, pair
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.values import to_name
from transforms_lib.storage.base import File
from transforms_lib.storage.prefetch import map_ahead

_BASE64_PADDING = 2
STRAY = -1  # the number of a row whose file proved to be no label
MAX_LABEL_BYTES = 16 << 20
_LABELS_PEEKED = 10
_NO_LABEL = Part("", File("", 0, ""))
_FOR_LABELS = frozenset(("labels", "label", "annotations", "masks", "captions"))

Lines = Mapping[Part, Sequence[str]]  # of each list of a split's members


class LabelReader:
    def __init__(self, source: "Sidecar") -> None:
        self._source, self._finder = source, ImageFinder([], [source.origin.image_root])

    def read(self, rows: Sequence[Row]) -> Iterator[Row]:
        """Each row comes with its label file, an empty sample, and the images of its stem as `claims`."""
        return map_ahead(self._read_row, rows, [row.part.file if row.part.name else None for row in rows])

    def _read_row(self, row: Row) -> Row:
        source, (label, number, sample, found, *_) = self._source, row
        if not label.name:
            self.settle(sample, found)
            return row._replace(sample=source.without_label(sample))
        if not found and source.is_stray(label):
            return row._replace(number=STRAY)
        is_needed = len(found) != 1 or (sample.split and source.wants(sample.split))  # for its claim, or its content
        if is_needed and (fault := self._fault_in_reading(label, sample)):
            bare = Sample(sample.split, sample.id, "", None, class_mask=sample.class_mask, former_id=sample.former_id)
            self.settle(bare, found)
            return row._replace(sample=msgspec.structs.replace(bare, notes=[]).with_drop(*fault))
        stated = sample.file_name and base_name(sample.file_name)
        if len(found) > 1 and stated:
            found = [file for file in found if base_name(file.path).lower() == stated.lower()] or found
        if sample.image and not (len(found) == 1 and self._is_own(found[0], label, sample)):  # it lies in the label
            sample.file_name = stated or posixpath.basename(label.name)
        elif found or not stated or fold(listed_stem(stated)) == fold(source.stem(label.name)):
            self.settle(sample, found)  # any other is sought later, by the name that the label states
        return Row(label, number, sample, found)

    def _is_own(self, file: File, label: Part, sample: Sample) -> bool:
        """Whether a file is the image that its label holds, and no mere namesake."""
        finder = ImageFinder([file], [])
        if finder.find(sample.file_name, [posixpath.dirname(label.file.path)]).closeness == EXACT:
            return True
        embedded = sample.image
        is_as_long = embedded and 0 <= embedded.size - file.size <= _BASE64_PADDING
        return bool(embedded and is_as_long and storage.content(embedded) == storage.content(file))

    def _fault_in_reading(self, label: Part, sample: Sample) -> tuple[str, str] | None:
        """Its reason and detail."""
        kind, most = "xml" if ".xml" in self._source.suffixes else "label", self._source.max_label_bytes
        if label.file.size > most:
            return f"bad_{kind}", f"{label.name} is over the limit of {most >> 20} MB"
        try:
            self._source.read_label(label, sample)
            msgspec.msgpack.encode(sample)  # which fails for what no record could hold, such as half a surrogate pair
        except FileNotFoundError:
            return f"missing_{kind}", f"there is no {label.name}"
        except UnusableImageError as error:
            return error.reason, error.detail
        except (ValueError, OverflowError) as error:
            return f"bad_{kind}", str(error) if isinstance(error, InputError) else f"{label.name}: {error}"
        return None

    def settle(self, sample: Sample, found: Sequence[File]) -> None:
        self._finder.settle(sample, found, "" if found else self._source.expected_path(sample))
        sample.file_name = sample.image.path.rpartition("/")[2] if sample.image else base_name(sample.file_name)


class Member(NamedTuple):
    split: str  # empty for a label that is in none
    id: str
    label: str | None
    images: Sequence[str]
    former_id: str = ""

    @classmethod
    def at(cls, split: str, path: str, label: str | None, images: Sequence[str]) -> "Member":
        """With the id that follows from this path."""
        path = to_name(path)
        return cls(split, id_of_path(split, path), label, images, path)


class Sidecar(Source):
    """Pairs label files with images by stem, and takes the splits from the folders or from `lists`.

    A source gives `suffixes`, `recognises` and `read_label`.
    """

    suffixes: ClassVar[tuple[str, ...]]
    max_label_bytes: ClassVar[int] = MAX_LABEL_BYTES
    unlabelled_are_negatives: ClassVar[bool] = False
    joins_files = True

    @classmethod
    @abstractmethod
    def recognises(cls, label: Part) -> bool:
        """From `label.peek()`, as a rule."""

    @abstractmethod
    def read_label(self, label: Part, sample: Sample) -> None:
        """Fill in the sample. Its `file_name` may be set to the name that the label gives the image.

        A ValueError drops the image to the ledger.
        """

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        labels = overview.sidecars(*cls.suffixes)[:_LABELS_PEEKED] + overview.examples(*cls.suffixes)[:_LABELS_PEEKED]
        return next((Evidence(label.name) for label in labels if cls.recognises(label)), None)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self.lists: list[Part] = []  # files that name the members of a split, one on each line
        self._not_labels = {part.name for part in indexes}
        label_folders, image_folders = (
            {name for folder in folders for name in folder.split("/") if name.lower() not in _FOR_LABELS}
            for folders in (self.label_folders(overview), self.labelled_folders(overview))
        )
        self.mirrored_folders = label_folders & image_folders - {""}  # names that both labels and images lie below
        self._label_splits = {self.image_folders.split_of(f"{folder}/") for folder in self.label_folders(overview)}

    def label_folders(self, overview: Overview) -> list[str]:
        return overview.folders(*self.suffixes)

    def labelled_folders(self, overview: Overview) -> list[str]:
        return overview.image_folders()

    def is_label(self, name: str) -> bool:
        only = self.origin.only
        is_chosen = not only or extension(only.name) not in self.suffixes or name == only.name
        return extension(name) in self.suffixes and is_chosen and name not in self._not_labels

    def is_stray(self, label: Part) -> bool:
        """Whether a file whose stem no image has is something else than a label."""
        return not self.recognises(label)

    def stem(self, label: str) -> str:
        """That of the image which a label is for."""
        return stem_of(label)

    def image_stem(self, image: str) -> str:
        """The last that is tried, as for `a.jpg.txt`."""
        return posixpath.basename(image)

    def may_pair(self, label_folder: str, image_folder: str) -> bool:
        """Never with another split's image, nor `labels/a/1` with `images/b/1` where there is an `images/a`."""
        splits = {self.image_folders.split_of(folder) for folder in (label_folder, image_folder)}
        if len(splits & self._label_splits - {""}) > 1:
            return False
        return self.mirrored_folders.intersection(label_folder.split("/")).issubset(image_folder.split("/"))

    def split_of(self, *folders: str) -> str:
        """Of a file that no list names: the first that these folders tell. Empty if it is in no split."""
        return "" if self.lists else next(filter(None, map(self.image_folders.split_of, folders)), "train")

    def negative_split(self, folder: str) -> str:
        """Of an image that has no label file."""
        return self.split_of(folder)

    def members(self, pairs: Pairs, images: Listing, lines: Lines) -> Iterator[Member]:
        """Which labels and images each split has, under which ids."""
        split_of = functools.cache(self.split_of)
        for label, found in pairs.items():
            name = found[0] if found else label
            if split := split_of(folder_of(name), folder_of(label)):
                yield Member.at(split, name, label, found)
        label_of = {name: label for label, found in pairs.items() for name in found or [label]} if lines else {}
        for part, listed in lines.items():
            paths = [posixpath.normpath(line.replace("\\", "/")) for line in listed]
            for path, found in pair(paths, {**images, **label_of}, listed_stem, self._may_be_listed).items():
                name = found[0] if found else path
                own = [image for image in found if image in images]
                yield Member.at(part.split, name, label_of.get(name), own)

    def _may_be_listed(self, listed_folder: str, image_folder: str) -> bool:
        """A list's paths may begin on another machine, so only their ends count."""
        return self.may_pair(posixpath.join(posixpath.basename(listed_folder.rstrip("/")), ""), image_folder)

    def without_label(self, sample: Sample) -> Sample:
        """What becomes of an image that a list names, and that has no label file."""
        if self.unlabelled_are_negatives or self.settings.keep_unannotated:
            return sample
        return sample.with_drop("missing_label", f"{sample.split} lists it, but it has no label file")

    # The steps.

    @classmethod
    def folders_to_list(cls, origin: Origin) -> list[str]:
        return origin.folders()

    def parts(self) -> list[Part]:
        return [piece for part in self.lists if self.wants(part.split) for piece in part.pieces()]

    def read(self, part: Part) -> Iterator[Sample]:
        return (Sample(part.split, line, "", None) for line in map(to_name, part.text().splitlines()) if line)

    def would_read(self, part: Part) -> bool:
        if is_image(part.name) and (self.unlabelled_are_negatives or self.settings.keep_unannotated):
            return True
        return self.is_label(part.name) and not self.is_stray(part)

    def key(self, name: str) -> str:
        return name_key(self.stem(name) if extension(name) in self.suffixes else name)

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        lines = grouped((row.part._replace(start=0, length=None), row.sample.id) for row in rows)
        files, images = listings.source, self.images_in(listings)
        pairs = pair(filter(self.is_label, files), images, self.stem, self.may_pair, self.image_stem)
        members = list(self.members(pairs, images, lines))
        if lines:  # which may name an image twice
            members = list({(*member[:3], *member.images): member for member in members}.values())
        unlisted = pairs.keys() - {member.label for member in members}
        members += (Member("", "", label, pairs[label]) for label in unlisted)
        stubs = [self._stub(member, listings, images) for member in members]
        strays = []
        for row in LabelReader(self).read(stubs):
            if row.number == STRAY:
                strays.append(row.part.name)
            else:
                yield row
        skipped = {"files that are the label of no image": [name for name in strays if not is_documentation(name)]}
        if self.lists or not self.settings.split:
            skipped["annotated images that no chosen list names (see --split)"] = list(unlisted.difference(strays))
        yield Catalog(skipped={what: Examples.of(names) for what, names in skipped.items()})
        yield self._counted((member.split, bool(member.label)) for member in members if member.images)

    def _counted(self, images: Iterable[tuple[str, bool]]) -> Catalog:
        """From the split of each, and whether it has a label file. It matters where those that lack one are kept."""
        survey = Survey()
        for (split, has_file), count in collections.Counter(images if self.unlabelled_are_negatives else ()).items():
            if split and self.wants(split):
                survey.counts[split]["label file" if has_file else "no label file"] = count
        return Catalog(survey=survey)

    def _stub(self, member: Member, listings: Listings, images: Listing) -> Row:
        label = Part(member.label, listings.source[member.label]) if member.label else _NO_LABEL
        sample = Sample(member.split, member.id, "", None, former_id=member.former_id)
        return Row(label, 0, self.with_companions(sample, listings), [images[name] for name in member.images])

    def with_companions(self, sample: Sample, listings: Listings) -> Sample:
        """With any further file of its stem, such as a mask."""
        return sample

    def expected_path(self, sample: Sample) -> str:
        """For the ledger, to follow "there is no"."""
        return f"image for {without_extension(sample.id)}"

    def match(self, row: Row, finder: ImageFinder) -> Match:
        """For a label whose stem no image has, by the name that it states. An image's own label file comes first."""
        folder, start = folder_of(row.part.name), len(self.origin.image_root) + 1
        files, closeness = finder.find(
            row.sample.file_name,
            [posixpath.dirname(row.part.file.path)],
            self.image_folders.split_of(folder),
            fits=lambda file: self.may_pair(folder, folder_of(file.path[start:])),
            below=self.origin.image_root,
        )
        return Match(files, min(closeness, EXACT - 1))

    def take_image(self, row: Row, finder: ImageFinder) -> None:
        LabelReader(self).settle(row.sample, row.claims)

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        keep = self.unlabelled_are_negatives or self.settings.keep_unannotated
        if self.origin.only and extension(self.origin.only.name) in self.suffixes:
            return
        splits = {name: self.negative_split(folder_of(name)) for name in images}
        for name, split in splits.items():
            if keep and split:
                yield self.sample_of(split, name, images[name])
        if keep:
            yield self._counted((split, False) for split in splits.values())
            outside = [name for name, split in splits.items() if not split and not self.settings.split]
            yield Catalog(skipped={"images that are in no split": Examples.of(outside)})
        else:
            bare = [name for name, split in splits.items() if self.wants(split)]
            yield Catalog(skipped={"images that have no label file (see --keep-unannotated)": Examples.of(bare)})
