"""DOTA: a text file for each image, with four corners, a class and a difficulty on each line."""

import posixpath
import re

from transforms_lib.errors import InputError, some_of
from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.label_folders import LabelFolders
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.parsers.shapes import oriented
from transforms_lib.sources.values import to_name

_LINE = re.compile(rb"(?:^|\r)[ \t]*(?:-?\d[\d.e+-]*[ \t]+){8}[^\s\d.-]\S*(?:[ \t]+\d)?[ \t]*(?:\r|$)", re.MULTILINE)
_HEADERS = ("imagesource", "gsd", "acquisition dates")
_VERSION = re.compile(r"v\d\.\d")


class Dota(LabelFolders):
    title = "DOTA labels"

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_LINE.search(label.peek())) or label.peek().startswith(b"imagesource:")

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        # The downloads have the same objects again as upright boxes, and in several versions.
        self.folders = {name for name in self.folders if "hbb" not in posixpath.basename(name).lower()} or self.folders
        if len({version for folder in self.folders for version in _VERSION.findall(folder)}) > 1:
            raise InputError(
                f"{self.origin.root} has several versions of DOTA's labels: {some_of(sorted(self.folders))}. "
                "Give the folder of one as SOURCE, and that of the images as --images."
            )

    def read_line(self, words: list[str], sample: Sample) -> Object | None:
        key, _, value = " ".join(words).partition(":")
        if key in _HEADERS:
            sample.fields = sample.fields | {key.replace(" ", "_"): value.strip()}
            return None
        numbers, names = list(map(float, words[:8])), words[8:]
        difficulty = int(names.pop()) if len(names) > 1 and names[-1].isdecimal() else 0
        if not names:
            raise ValueError
        item = oriented(to_name(" ".join(names)), list(zip(numbers[0::2], numbers[1::2], strict=True)))
        item.difficult = difficulty > 0  # 2 marks what a tile has cut
        return item
