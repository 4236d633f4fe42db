"""What tells a source's format, in a form that adds up over shares of its files in any order."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.sources.coco_layout import JsonFiles
from transforms_lib.sources.folder_layout import Stems, Tree
from transforms_lib.sources.listing import Listing, Listings, drawn_from, extension, peek

EXPECTED = "Give a COCO JSON file or its folder, a Pascal VOC folder, or a folder of class folders."
_XMLS_SAMPLED = 20


class Survey(NamedTuple):
    source_files: int
    image_files: int  # below --images
    jsons: JsonFiles
    xmls: Listing  # a sample
    tree: Tree | None  # None if there are no images
    stems: Stems

    @classmethod
    def of(cls, listings: Listings, source_format: str | None) -> "Survey":
        """Leaves out what can't matter: other formats' signs where one is given, or where COCO's are found."""
        listing = listings.source
        jsons = JsonFiles.of(listing if source_format in (None, "coco") else {})
        undecided = {} if source_format or jsons.official or jsons.like_coco else listing
        xmls = drawn_from((name for name in undecided if extension(name) == ".xml"), _XMLS_SAMPLED)
        tree = Tree.of(listing if source_format == "folder" else undecided)
        sample = {name: listing[name] for name in xmls}
        return cls(len(listing), len(listings.images), jsons, sample, tree, Stems.of(undecided))

    @classmethod
    def merged(cls, surveys: Iterable["Survey"]) -> "Survey":
        return functools.reduce(cls._with, surveys, cls.of(Listings({}, {}), None))

    def _with(self, other: "Survey") -> "Survey":
        xmls = self.xmls | other.xmls
        return Survey(
            self.source_files + other.source_files,
            self.image_files + other.image_files,
            self.jsons.merged(other.jsons),
            {name: xmls[name] for name in drawn_from(xmls, _XMLS_SAMPLED)},
            Tree.merged([self.tree, other.tree]),
            self.stems.merged(other.stems),
        )

    def recognise(self, source: str) -> str:
        if self.jsons.official or self.jsons.like_coco:
            return "coco"
        if any(b"<annotation" in peek(file).lower() for file in self.xmls.values()):
            return "voc"
        if label := self.stems.label_file():
            kind = "LabelMe" if extension(label) == ".json" else "YOLO text"
            raise InputError(
                f"{source} has a file for each image, such as {label}, which look like {kind} labels. "
                "Export them as COCO or Pascal VOC, or ignore them with --source-format folder."
            )
        if self.tree and self.tree.has_classes():
            return "folder"
        if self.jsons.annotation_files(()):
            return "coco"  # whose reader says what is wrong with them, as VOC's does
        if self.xmls:
            return "voc"
        raise InputError(f"{source} has no annotations and no class folders. {EXPECTED}")
