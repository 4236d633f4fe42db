"""COCO: JSON files of instances, captions, keypoints and panoptic segments, joined by image id."""

import collections
import re
import zlib
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.errors import InputError, some_of
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Evidence, Row, Strength
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.files.listing import PEEK_BYTES, Listing, Listings, Part, extension
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.coco import large_files, panoptic, samples
from transforms_lib.sources.formats.coco.document import (
    adds_keypoints,
    dataset_folder,
    is_official,
    load,
    official_files,
    official_split,
)
from transforms_lib.sources.formats.coco.samples import join_files, read_categories, read_samples
from transforms_lib.sources.survey import Counts, Survey

_COCO_KEY = re.compile(rb'"(?:images|annotations)"\s*:\s*\[')
_CATEGORIES = re.compile(rb'"categories"\s*:\s*\[')
# Label Studio's and Karpathy's have such keys too.
_OTHER_FORMAT = re.compile(rb'^\s*\[|"sentences"\s*:\s*\[|"(?:was_cancelled|from_name)"\s*:')
_FILES_PEEKED = 100

_LARGE_BYTES = 32 << 20


class Coco(Table):
    title = "COCO annotations"
    suffixes = (".json",)
    ids = "stated"
    has_open_boxes = usual_xywh = True
    drops_unwanted_masks = False
    joins_files = False

    @classmethod
    def recognises(cls, table: Part) -> bool:
        text = table.peek()
        may_lie_between = table.file.size > 2 * PEEK_BYTES and _CATEGORIES.search(text)
        return bool(_COCO_KEY.search(text) or may_lie_between) and not _OTHER_FORMAT.search(text)

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        every = overview.examples(".json")
        files = [part for part in every if overview.origin.only or not dataset_folder(part.name)]
        found = next((part for part in files if is_official(part.name)), None)
        if found := found or next(filter(cls.recognises, files[:_FILES_PEEKED]), None):
            return Evidence(found.name, Strength.DECISIVE)
        if deeper := next(filter(cls.recognises, every[:_FILES_PEEKED]), None):
            return Evidence(deeper.name)
        return Evidence(files[0].name, Strength.HINT) if files else None

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return extension(part.name) == ".json" and (not dataset_folder(part.name) or cls.recognises(part))

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self.catalog.splits = sorted({table.split for table in self.tables})
        chosen = {table.name for table in self.tables}
        if skipped := [part.name for part in indexes if part.name not in chosen]:
            self.catalog.notices.append(f"Skipped JSON files: {some_of(skipped, 12)}.")
            self.catalog.unread_files = [
                part.name for part in indexes if part.name in skipped and self.recognises(part)
            ]
        if unread := [name for name in skipped if panoptic.is_named_so(name)]:
            self.catalog.notices.append(f"The segments of {some_of(unread)} were not read. Give that file as SOURCE.")
        self._png_folders = pngs = [storage.join(self.origin.root, folder) for folder in overview.folders(".png")]
        self._maps = {table.name: panoptic.folder_of_maps(table, pngs) for table in self.tables}
        self._pieces = {
            part.name: large_files.cut(part, self.stores_masks) for part in self.tables if self.wants(part.split)
        }
        self._categories = {name: self._categories_of(name, cut) for name, cut in self._pieces.items() if cut}
        self.catalog.categories = [
            replace(item, origin=name) for name, own in self._categories.items() for item in own.values()
        ]
        self.catalog.survey.assumes_box_format = not settings.box_format
        self._large_splits = {table.split for table in self.tables if table.file.size > _LARGE_BYTES}

    def survey(self, sample: Sample, survey: Survey) -> None:
        """The boxes of a large split are judged by a fair sample of its images."""
        survey.add(sample, sample.split not in self._large_splits or zlib.crc32(sample.id.encode()) % 8 == 0)

    def _categories_of(self, name: str, cut: large_files.Pieces) -> dict[str, Category]:
        path = storage.join(self.origin.root, name)
        return read_categories(load(cut.rest, path, masks=False, fields=())[0], path)

    def choose(self, indexes: list[Part]) -> list[Part]:
        """Where none looks like COCO, the first, whose reader then says what it is."""
        if self.origin.only:
            return [self.origin.only]
        if not indexes:
            raise InputError(f"{self.origin.root} has no JSON file of COCO annotations. Give the file.")
        datasets = grouped((dataset_folder(part.name), part) for part in indexes)
        found = self._annotations_among(datasets.pop("", []))
        if not found and len(datasets) > 1:
            raise InputError(
                f"{self.origin.root} has COCO annotations in several folders: {some_of(sorted(datasets))}. "
                "Give one as SOURCE, or each as a SOURCE to merge them."
            )
        found = found or self._annotations_among([part for parts in datasets.values() for part in parts])
        return [part for part in found if not panoptic.is_named_so(part.name)] or found or indexes[:1]

    def _annotations_among(self, files: list[Part]) -> list[Part]:
        return official_files(files, self.settings.split) or list(filter(self.recognises, files))

    def split_of(self, name: str) -> str:
        return official_split(name) or self.split_in_path(name) or "train"

    def parts(self) -> list[Part]:
        return [part for table in self.tables if self.wants(table.split) for part in self._parts_of(table)]

    def _parts_of(self, table: Part) -> list[Part]:
        return cut.parts(table) if (cut := self._pieces[table.name]) else [table]

    def read(self, part: Part) -> Iterator[Row | Catalog]:
        path, settings = part.file.path, self.settings
        if cut := self._pieces[part.name]:
            data, place = cut.as_document(part), f"{path}, counting from byte {part.start:,},"
        else:
            data, place = part.read(), path
        document, has_masks = load(data, place, settings.masks or bool(cut and cut.needs_masks), settings.fields)
        yield Catalog(categories=list(read_categories(document, path).values()), has_masks=has_masks)
        yield self.folders_stated_in(image.file_name for image in document.images if image.file_name)
        if brushed := sum(item.is_brushed_crowd for item in document.annotations or () if item.attributes):
            yield Catalog(survey=Survey({part.split: Counts({"brushed crowds": brushed})}))
        size = sum(table.file.size for table in self.tables if table.split == part.split)
        yield from samples.deal(part, document, 1 + size // large_files.PIECE_BYTES)

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        for bucket in samples.gather(rows):
            keep_ids = any(adds_keypoints(part.name) for part, _ in bucket)
            images = collections.defaultdict(list)
            for part, document in bucket:
                categories = self._categories.get(part.name) or read_categories(document, part.file.path)
                maps = panoptic.SegmentMaps(self._maps[part.name], self.settings, self._png_folders)
                for stated in read_samples(part, document, categories, maps, keep_ids, self.settings):
                    images[stated.sample.id].append(stated)
                yield maps.catalog()
            yield from (Row(stated[0].part, 0, join_files(stated)) for stated in images.values())

    def tables_near_images(self, row: Row) -> list[str]:
        return [table.file.path for table in self.tables if table.split == row.sample.split]

    def stored_name(self, stated: str, real: str) -> str:
        return stated

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        maps = tuple(f"{folder}/" for folder in self._maps.values() if folder)
        return super().unclaimed(
            {name: file for name, file in images.items() if not file.path.startswith(maps)}, listings
        )
