"""Pascal VOC: a devkit, one year of it, or a plain folder of XML files and images."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from transforms_lib import workers
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources import voc_lists
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.finding import base_name, name_key
from transforms_lib.sources.listing import Listings, Origin
from transforms_lib.sources.reader import Clue, Found, Reader
from transforms_lib.sources.splits import choose_splits
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.voc_layout import Holder, Layout, holders_in
from transforms_lib.sources.voc_pairing import Entry, Pairing, Spare, Unpaired, images_in
from transforms_lib.sources.voc_xml import XMLS_A_BATCH, read_xml
from transforms_lib.storage import File

_ENTRIES_AT_ONCE = 4000
_IMAGES, _MASKS = "images", "masks"

Seen = Holder | File | str  # where XML files lie, a list, or that there are images or masks


class _ListPiece(NamedTuple):
    collection: str
    split: str
    file: File
    span: tuple[int, int]


class VocReader(Reader):
    def __init__(self, origin: Origin, survey: Survey, settings: Settings) -> None:
        self._origin, self._settings = origin, settings
        self._layout = Layout((), {})
        self._splits: list[str] = []
        self._any_images = self._any_lists = False

    def look(self, listings: Listings) -> set[Seen]:
        seen: set[Seen] = {*holders_in(listings.source), *voc_lists.list_files(listings.source).values()}
        if images_in(listings, self._origin):
            seen.add(_IMAGES)
        if any("SegmentationClass/" in name for name in listings.source):
            seen.add(_MASKS)
        return seen

    def learn(self, seen: set[Seen]) -> Catalog:
        root, wanted = self._origin.root, self._settings.split
        lists = self._origin.listings(item for item in seen if isinstance(item, File)).source
        self._layout = Layout((item for item in seen if isinstance(item, Holder)), lists)
        years = self._layout.collections.values()
        if not years:
            raise InputError(f"{root} has no XML file, so it is not Pascal VOC. Check the path and --source-format.")
        self._splits = choose_splits(wanted, {split for year in years for split in year.splits(bool(wanted))}, root)
        self._any_images = _IMAGES in seen
        self._any_lists = any(split in year.lists for year in years for split in self._splits)
        named_as_voc = all(re.search(r"(?:^|/)VOC\d{4}/$", f"{root}/{year.folder}") for year in years)
        return Catalog("voc", self._splits, named_as_voc=named_as_voc, has_masks=_MASKS in seen)

    def parts(self) -> list[_ListPiece]:
        return [
            _ListPiece(year.folder, split, file, span)
            for year in self._layout.collections.values()
            for split, file in year.lists.items()
            if split in self._splits
            for span in voc_lists.spans_of(file)
        ]

    def read(self, part: _ListPiece) -> Iterator[Clue[tuple[str, str]]]:
        return (Clue(line, (part.collection, part.split)) for line in voc_lists.read_lines(part.file, *part.span))

    def key(self, name: str) -> str:
        return voc_lists.line_key(name) if self._any_lists else name_key(name)

    def join(self, listings: Listings, clues: Sequence[Clue[tuple[str, str]]]) -> Iterator[Found]:
        lines: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
        for line, (folder, split) in clues:
            lines[folder].setdefault(split, []).append(line)
        xmls, strays = self._layout.xmls(listings.source)
        yield Catalog(skipped={"XML files outside the annotation folders": Examples.of(strays)})
        for folder, pairing in self._pairings(listings):
            for left in pairing.pair_by_stem(xmls[folder], lines[folder], self._splits, self._any_images):
                yield Clue(left.stated if isinstance(left, Unpaired) else left.image.path, (folder, left))
            yield from self._results(pairing)

    def find(
        self, listings: Listings, clues: Sequence[Clue[tuple[str, Unpaired | Spare]]]
    ) -> Iterator[Sample | Catalog]:
        left = collections.defaultdict(list)
        for _, (folder, item) in clues:
            left[folder].append(item)
        for folder, pairing in self._pairings(listings) if clues else ():
            pairing.pair_by_stated_name(left[folder], self._splits)
            yield from self._results(pairing)

    def _pairings(self, listings: Listings) -> Iterator[tuple[str, Pairing]]:
        images = images_in(listings, self._origin)
        for folder, collection in self._layout.collections.items():
            yield folder, Pairing(self._origin, listings, images, collection, self._settings)

    def _results(self, pairing: Pairing) -> Iterator[Sample | Catalog]:
        for start in range(0, len(pairing.entries), _ENTRIES_AT_ONCE):
            entries = pairing.entries[start : start + _ENTRIES_AT_ONCE]
            yield from workers.current().map_batches(_read_entries, entries, XMLS_A_BATCH)
        remedy = "they can join only a training split" if self._settings.keep_unannotated else "see --keep-unannotated"
        skipped = {
            "annotated images that no chosen list names (see --split)": pairing.unlisted,
            f"images that have no XML ({remedy})": pairing.unannotated,
        }
        yield Catalog(skipped={what: Examples.of(names) for what, names in skipped.items()})


def _read_entries(entries: Sequence[Entry]) -> list[Sample]:
    return [_read_entry(*entry) for entry in entries]


def _read_entry(sample: Sample, xml: File | None, xml_name: str) -> Sample:
    if xml is None:
        return sample
    try:
        stated = read_xml(xml, xml_name)
    except UnusableImageError as error:
        return msgspec.structs.replace(sample, notes=[]).with_drop(error.reason, error.detail)
    name = sample.file_name or base_name(stated.file_name)
    return msgspec.structs.replace(
        sample, file_name=name, width=stated.width, height=stated.height, objects=stated.objects
    )
