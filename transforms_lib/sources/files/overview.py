"""What a source's files look like. It grows with the folders and not with the files, and adds up in any order."""

import collections
import dataclasses
import heapq
import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.iterables import grouped
from transforms_lib.sources.files.folders import IMAGE_ENDING, MASK_ENDING
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listing, Listings, Origin, Part, extension, is_image

_EXAMPLES_A_FOLDER = 12
_STEMS_SAMPLED = 200
_FILES_A_STEM = 4  # of each extension, since the frames of many videos may share a stem
_AFTER_STEM = re.compile(
    rf"\.(?:jpe?g|png)$|(?:{IMAGE_ENDING.pattern[:-1]})?{MASK_ENDING.pattern}|{IMAGE_ENDING.pattern}", re.IGNORECASE
)  # as in a.jpg.txt and a_mask.png


class Group(NamedTuple):
    """The files of one extension in one folder."""

    files: int
    size: int
    largest: list[Part]


Groups = dict[tuple[str, str], Group]  # by folder and extension
Stems = dict[str, list[Part]]


@dataclasses.dataclass
class Overview:
    origin: Origin
    groups: Groups  # of the source
    image_groups: Groups  # of --images
    undecodable: Groups  # of either, whose names are not UTF-8
    stems: Stems  # a fair sample of the stems, with the files that have them

    @classmethod
    def of(cls, origin: Origin, listings: Listings) -> "Overview":
        source, images, undecodable = map(_groups, listings)
        return cls(origin, source, images, undecodable, _stems(listings.source | listings.images))

    @classmethod
    def merged(cls, overviews: Iterable["Overview"]) -> "Overview":
        every = list(overviews)
        stems: Stems = collections.defaultdict(list)
        for overview in every:
            for stem, parts in overview.stems.items():
                stems[stem] += parts
        return cls(
            every[0].origin,
            _merged_groups(overview.groups for overview in every),
            _merged_groups(overview.image_groups for overview in every),
            _merged_groups(overview.undecodable for overview in every),
            {stem: _few_of_each(stems[stem]) for stem in _drawn(stems)},
        )

    def count(self, *extensions: str) -> int:
        """Of the source's files with these extensions, or with any."""
        return sum(group.files for (_, suffix), group in self.groups.items() if suffix in extensions or not extensions)

    def folders(self, *extensions: str) -> list[str]:
        """Those of the source that hold a file with one of these extensions."""
        return sorted({folder for folder, suffix in self.groups if suffix in extensions})

    def image_folders(self) -> list[str]:
        """Below --images if that is given, else below the source."""
        groups = self.image_groups if self.origin.images else self.groups
        return sorted({folder for folder, suffix in groups if suffix in IMAGE_EXTENSIONS})

    def examples(self, *extensions: str) -> list[Part]:
        """The largest few of each folder, from the top down. Where the source is one file, only that."""
        if only := self.origin.only:
            return [only] if extension(only.name) in extensions else []
        parts = [part for (_, suffix), group in self.groups.items() if suffix in extensions for part in group.largest]
        return sorted(parts, key=lambda part: (part.name.count("/"), *_largest_first(part)))

    def sidecars(self, *extensions: str) -> list[Part]:
        """A sample of the files with these extensions that have an image's stem, the largest first."""
        if self.origin.only:
            return []
        pictured = (parts for parts in self.stems.values() if any(is_image(part.name) for part in parts))
        found = (part for parts in pictured for part in parts if extension(part.name) in extensions)
        return sorted(found, key=_largest_first)

    def most_images_have(self, *extensions: str) -> bool:
        """Whether most of them have a file of their stem with one of these extensions."""
        kinds = [{extension(part.name) for part in parts} for parts in self.stems.values()]
        pictured = [each for each in kinds if each & IMAGE_EXTENSIONS]
        return 2 * sum(not each.isdisjoint(extensions) for each in pictured) > len(pictured)


def _largest_first(part: Part) -> tuple[int, str]:
    return -part.file.size, part.name


def _groups(listing: Listing) -> Groups:
    sizes = grouped(((name.rpartition("/")[0], extension(name)), (-file.size, name)) for name, file in listing.items())
    return {
        key: Group(
            len(files),
            -sum(size for size, _ in files),
            [Part(name, listing[name]) for _, name in heapq.nsmallest(_examples_of(key[1]), files)],
        )
        for key, files in sizes.items()
    }


def _examples_of(suffix: str) -> int:
    return 1 if suffix in IMAGE_EXTENSIONS else _EXAMPLES_A_FOLDER


def _merged_groups(several: Iterable[Groups]) -> Groups:
    merged: Groups = {}
    for groups in several:
        for key, group in groups.items():
            files, size, largest = merged.get(key, Group(0, 0, []))
            largest = heapq.nsmallest(_examples_of(key[1]), largest + group.largest, key=_largest_first)
            merged[key] = Group(files + group.files, size + group.size, largest)
    return merged


def _stems(listing: Listing) -> Stems:
    names = grouped((_AFTER_STEM.sub("", name.rpartition("/")[2].rpartition(".")[0]), name) for name in listing)
    return {stem: _few_of_each([Part(name, listing[name]) for name in names[stem]]) for stem in _drawn(names)}


def _drawn(stems: Iterable[str]) -> list[str]:
    """A fair sample, which is the same if it is drawn from the samples of shares."""
    return [stem for _, stem in heapq.nsmallest(_STEMS_SAMPLED, ((zlib.crc32(stem.encode()), stem) for stem in stems))]


def _few_of_each(parts: list[Part]) -> list[Part]:
    kinds = grouped((extension(part.name), part) for _, part in sorted({part.name: part for part in parts}.items()))
    return [part for suffix in sorted(kinds) for part in kinds[suffix][:_FILES_A_STEM]]
