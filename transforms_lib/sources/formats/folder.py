"""Images in class folders, which may lie in split folders."""

import collections
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.bases.source import Evidence, Source, Strength
from transforms_lib.sources.catalog import Catalog, Category, Examples
from transforms_lib.sources.files.folders import common_folder
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listing, Listings, is_documentation, is_image
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.parsers.values import to_name
from transforms_lib.sources.splits import is_usual_split, safe_split

_NOT_CLASSES = frozenset(("images", "jpegimages", "annotations", "labels"))


class _Depths(NamedTuple):
    splits: int | None
    classes: int

    @classmethod
    def of(cls, folders: Sequence[str]) -> "_Depths":
        paths, shared = [_names(folder) for folder in folders], _names(common_folder(folders))
        top = 0  # past each folder that holds nothing but the real ones, as after unpacking an archive
        while top < min(len(shared), min(map(len, paths), default=0) - 1) and not is_usual_split(shared[top]):
            top += 1
        has_splits = any(len(path) > top + 1 and is_usual_split(path[top]) for path in paths)
        return cls(top, top + 1) if has_splits else cls(None, top)

    def place_of(self, name: str) -> tuple[str, str, str] | None:
        """An image's split, its class and its path below the class folder, if it has a class."""
        parts = name.split("/", self.classes + 1)
        if len(parts) < self.classes + 2:
            return None
        folder = "train" if self.splits is None else parts[self.splits]
        return folder.lower() if is_usual_split(folder) else safe_split(folder), to_name(parts[self.classes]), parts[-1]


def _names(folder: str) -> list[str]:
    return list(filter(None, folder.split("/")))


class ClassFolders(Source):
    title = "class folders"

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        if overview.origin.only:
            return None
        folders = overview.folders(*IMAGE_EXTENSIONS)
        depths = _Depths.of(folders)
        for folder in folders:
            place = depths.place_of(f"{folder}/".lstrip("/"))
            if place and place[1].lower() not in _NOT_CLASSES and not is_usual_split(place[1]):
                return Evidence(folder, Strength.LAYOUT)
        return None

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        folders = overview.folders(*IMAGE_EXTENSIONS)
        self._depths = _Depths.of(folders)
        classes: dict[str, set[str]] = collections.defaultdict(set)
        for split, name, _ in filter(None, (self._depths.place_of(f"{folder}/".lstrip("/")) for folder in folders)):
            classes[split].add(name)
        if not classes:
            raise InputError(
                f"{self.origin.root} has no images in class folders. Put each class's images in a folder of its own."
            )
        known = set().union(*(names for names in classes.values() if len(names) > 1))
        # As in Tiny ImageNet's val/images, where a file has the labels.
        classes = {split: names for split, names in classes.items() if names & known or not known}
        self.catalog.splits = sorted(classes)
        self.catalog.categories = [Category(name) for name in set().union(*classes.values())]
        self.catalog.numbered_from_zero = True

    def would_read(self, part: Part) -> bool:
        return is_image(part.name) and self._depths.place_of(part.name) is not None

    def key(self, name: str) -> str:
        return name  # no file needs another

    def images_in(self, listings: Listings) -> Listing:
        return {name: file for name, file in listings.source.items() if is_image(name)}

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        classless = []
        for name, file in images.items():
            place = self._depths.place_of(name)
            if place and place[0] in self.catalog.splits:
                split, class_name, below = place
                yield Sample(split, f"{class_name}/{below}", posixpath.basename(name), file, class_name=class_name)
            else:
                classless.append(name)
        others = [name for name in listings.source if not is_image(name) and not is_documentation(name)]
        skipped = {"images that are in no class folder": classless, "files that are not named as images": others}
        yield Catalog(skipped={what: Examples.of(names) for what, names in skipped.items()})
