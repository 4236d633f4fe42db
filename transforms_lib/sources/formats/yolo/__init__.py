"""YOLO: a text file for each image, with a line for each object, in fractions of the image."""

import re

from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.bases.source import Evidence
from transforms_lib.sources.catalog import Category
from transforms_lib.sources.files.folders import is_named_for_images
from transforms_lib.sources.files.listing import Listing, Listings
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.yolo import config
from transforms_lib.sources.formats.yolo.lines import read_lines, with_meaning_of_lines
from transforms_lib.sources.formats.yolo.splits import Splits
from transforms_lib.sources.parsers.class_names import YAML
from transforms_lib.sources.splits import words_in

_FRACTION = rb"[+-]?(?:[01](?:[.,]\d*)?|\.\d+|\d[.,]?\d*[eE]-\d+|[01][.,]?\d*[eE]\+0+)"
_LINE = re.compile(rb'(?:^|\r)[ \t"]*\d+(?:[.,]\d+(?:[eE][+-]\d+)?)?(?:[ \t,;"]+%s(?![\d.])){4}' % _FRACTION, re.M)
_FIVE_NUMBERS = re.compile(rb"(?:\d+(?: +\d[\d.]*){4}\s*?(?:\n|\Z))+\s*")
_MASKS = re.compile(r"(?:^|/)masks?/", re.IGNORECASE)
_FILES_PEEKED = 10


class Yolo(Sidecar):
    title = "YOLO labels"
    outlines_are_labels = True
    suffixes = (".txt",)
    unlabelled_are_negatives = True

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_LINE.search(label.peek()))

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """Stray numbers in a text file are no labels, unless it is named after an image or lies among labels."""
        if only := overview.origin.only:
            return Evidence(only.name) if config.describes_dataset(only) else None
        texts = overview.examples(".txt")
        among_labels = [part for part in texts if "labels" in words_in(part.name) or not overview.image_folders()]
        labels = overview.sidecars(".txt")[:_FILES_PEEKED] + among_labels[:_FILES_PEEKED]
        found = next(filter(cls.recognises, labels), None)
        if not found and overview.sidecars(".txt"):  # all empty, or all in need of a ledger line
            found = next(filter(config.describes_dataset, overview.examples(*YAML, ".data")[:_FILES_PEEKED]), None)
        in_pixels = (part for part in overview.sidecars(".txt")[:_FILES_PEEKED] if "labels" in words_in(part.name))
        found = found or next((part for part in in_pixels if _FIVE_NUMBERS.fullmatch(part.peek())), None)
        return Evidence(found.name) if found else None

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return config.is_config(part.name)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        self._config = config.read_config(overview.origin, indexes, settings)
        self._splits = Splits(self._config, overview, indexes)
        super().__init__(overview, indexes + self._splits.lists, settings)
        labels = [part for part in overview.sidecars(".txt") or overview.examples(".txt") if self.is_label(part.name)]
        self._config = with_meaning_of_lines(self._config, labels, settings)
        self.lists = self._splits.lists
        self.catalog.notices = self._splits.notices
        if not self._config.names:
            self.catalog.notices.append("No file names the classes, so their numbers are their names. See --classes.")
        self.catalog.numbered_from_zero, self.catalog.is_nameless = True, not self._config.names
        self.catalog.categories = [
            Category(name, label, keypoints=self._config.keypoint_names.get(label, ()))
            for label, name in self._config.names.items()
        ]
        self._has_masks = any(_MASKS.search(f"{folder}/") for folder in overview.image_folders())
        self._beside = set(overview.folders(".txt")) - {""} if len(overview.image_folders()) > 1 else None

    def read_label(self, label: Part, sample: Sample) -> None:
        read_lines(label, sample, self._config, self.settings)

    def images_in(self, listings: Listings) -> Listing:
        images = super().images_in(listings)
        return {name: file for name, file in images.items() if not _MASKS.search(name)} if self._has_masks else images

    def split_of(self, *folders: str) -> str:
        if not self._splits.are_declared:
            return super().split_of(*folders)
        return self._splits.of(folders[0], next(filter(None, map(self.image_folders.split_of, folders)), ""))

    def negative_split(self, folder: str) -> str:
        """Not every picture that lies about, such as a chart of results, is a background."""
        belongs = self._splits.are_declared or self._beside is None or folder.rstrip("/") in self._beside
        belongs = belongs or is_named_for_images(folder) or bool(self.image_folders.split_of(folder))
        return self.split_of(folder) if belongs else ""
