"""COCO: JSON files of instances, captions and keypoints, joined by image id."""

import re
from collections.abc import Iterator

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, some_of
from transforms_lib.sources.formats.coco import layout
from transforms_lib.sources.formats.coco.joining import join_files
from transforms_lib.sources.formats.coco.samples import read_samples
from transforms_lib.sources.listing import extension
from transforms_lib.sources.overview import Overview
from transforms_lib.sources.part import Part
from transforms_lib.sources.source import Evidence, Row, Strength
from transforms_lib.sources.table import Table

_COCO_KEY = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[')
_OTHER_FORMAT = re.compile(rb'^\s*\[|"sentences"\s*:\s*\[')  # Label Studio's and Karpathy's have such keys too
_FILES_PEEKED = 100


class Coco(Table):
    title = "COCO annotations"
    suffixes = (".json",)
    drops_unwanted_masks = False

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return bool(_COCO_KEY.search(table.peek())) and not _OTHER_FORMAT.search(table.peek())

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        files = [part for part in overview.examples(".json") if overview.origin.only or cls.is_index(part)]
        found = next((part for part in files if layout.is_official(part.name)), None)
        if found := found or next(filter(cls.recognises, files[:_FILES_PEEKED]), None):
            return Evidence(found.name, Strength.DECISIVE)
        return Evidence(files[0].name, Strength.HINT) if files else None

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return extension(part.name) == ".json" and layout.may_hold_annotations(part.name)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self.catalog.splits = sorted({table.split for table in self.tables})
        chosen = {table.name for table in self.tables}
        if skipped := [part.name for part in indexes if part.name not in chosen]:
            self.catalog.notices.append(f"Skipped JSON files: {some_of(skipped, 12)}.")

    def choose(self, indexes: list[Part]) -> list[Part]:
        """Where none looks like COCO, the first, whose reader then says what it is."""
        if self.origin.only:
            return [self.origin.only]
        if not indexes:
            raise InputError(
                f"{self.origin.root} has no JSON file, itself or in annotations/ or a split folder. Give the file."
            )
        official = layout.official_files(indexes, self.settings.split)
        return official or list(filter(self.recognises, indexes)) or indexes[:1]

    def split_of(self, name: str) -> str:
        return layout.official_split(name) or super().split_of(name) or "train"

    def parts(self) -> list[Part]:
        return [table for table in self.tables if self.wants(table.split)]

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        keep_ids = any(layout.adds_keypoints(table.name) for table in self.tables if table.split == part.split)
        return read_samples(part, self.settings, keep_ids)

    def merge(self, rows: list[Row]) -> Sample:
        return join_files(rows)
