"""Files in, Samples out. `reader` tells how the work is cut up, so that no worker needs all the files."""

import dataclasses
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, merge_catalogs
from transforms_lib.sources.coco import CocoReader
from transforms_lib.sources.coco_layout import root_of
from transforms_lib.sources.folder import FolderReader
from transforms_lib.sources.holdout import Holdout, held_out_split, splits_to_carve
from transforms_lib.sources.listing import Listings, Origin, converted_folders, extension
from transforms_lib.sources.reader import Clue, Found, Reader
from transforms_lib.sources.survey import EXPECTED, Survey
from transforms_lib.sources.voc import VocReader

STEPS = ("join", "find")
FILES_A_SHARE = 8000
_JSON_BYTES_A_SHARE = 16 << 20
_READERS: dict[str, Callable[[Origin, Survey, Settings], Reader]] = {
    "coco": CocoReader,
    "voc": VocReader,
    "folder": FolderReader,
}


def locate(source: str, settings: Settings) -> Origin:
    if not (file := storage.stat(source)):
        return Origin(source, settings.images)
    if settings.source_format != "coco" and (settings.source_format or extension(source) != ".json"):
        raise InputError(f"{source} is a file, but not a JSON one. {EXPECTED}")
    root = root_of(source)
    return Origin(root, settings.images, source[len(storage.join(root, "")) :], file.size)


def survey_of(listings: Listings, origin: Origin, settings: Settings) -> Survey:
    if origin.only:  # which leaves nothing to recognise, and the files only to count
        return Survey.merged([])._replace(image_files=len(listings.source) + len(listings.images))
    return Survey.of(listings, settings.source_format)


@dataclasses.dataclass
class Reading:
    """A source's reader, with what is the same for every format: the shares, and the splits that are held out."""

    origin: Origin
    reader: Reader
    shares: int
    holdout: Holdout
    carved: Sequence[str] = ()

    @classmethod
    def of(cls, origin: Origin, survey: Survey, settings: Settings) -> "Reading":
        if not origin.only and not survey.source_files:
            raise InputError(f"{origin.root} does not exist, or is empty. {EXPECTED}")
        name = "coco" if origin.only else settings.source_format or survey.recognise(origin.root)
        files, json_bytes = survey.source_files + survey.image_files, survey.jsons.size + origin.only_size
        shares = files // FILES_A_SHARE + json_bytes // _JSON_BYTES_A_SHARE
        return cls(origin, _READERS[name](origin, survey, settings), 1 + shares, settings.holdout)

    def learn(self, seen: set[Any]) -> Catalog:
        catalog = self.reader.learn(seen)
        self.carved = splits_to_carve(catalog.splits, self.holdout) if self.holdout else ()
        return merge_catalogs([catalog, Catalog(splits=[name for name, _ in self.holdout])])

    def share_of(self, name: str) -> int:
        return zlib.crc32(self.reader.key(name).encode(errors="replace")) % self.shares

    def meet(self, step: str, listings: Listings, clues: Sequence[Clue[Any]]) -> Iterator[Found]:
        for item in getattr(self.reader, step)(listings, clues):
            if isinstance(item, Sample) and item.split in self.carved:
                item.split = held_out_split(item.id, self.holdout) or item.split
            yield item


def read_whole(source: str, settings: Settings) -> Iterator[Sample | Catalog]:
    """A source as one share, in this process: its samples, and last its catalog."""
    origin = locate(source, settings)
    files = [file for folder in origin.folders() for file in storage.walk(folder)]
    listings = origin.listings(files, converted_folders(files))
    reading = Reading.of(origin, survey_of(listings, origin, settings), settings)
    catalogs = [reading.learn(reading.reader.look(listings))]
    found: Iterator[Found] = (item for part in reading.reader.parts() for item in reading.reader.read(part))
    for step in STEPS:
        clues = yield from _samples_in(found, catalogs)
        found = reading.meet(step, listings, clues)
    yield from _samples_in(found, catalogs)
    yield merge_catalogs(catalogs)


def _samples_in(found: Iterator[Found], catalogs: list[Catalog]) -> Generator[Sample, None, list[Clue[Any]]]:
    """Adds the catalogs to `catalogs`, and returns the clues."""
    clues = []
    for item in found:
        if isinstance(item, Clue):
            clues.append(item)
        elif isinstance(item, Catalog):
            catalogs.append(item)
        else:
            yield item
    return clues
