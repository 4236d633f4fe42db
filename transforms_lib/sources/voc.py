"""Pascal VOC: a devkit, one year of it, or a plain folder of XML files and images."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

import msgspec

from transforms_lib import workers
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Part, some_of
from transforms_lib.sources.finding import base_name
from transforms_lib.sources.listing import Listing, extension, peek
from transforms_lib.sources.splits import choose_splits
from transforms_lib.sources.voc_layout import find_collections
from transforms_lib.sources.voc_pairing import Entry, Pairing
from transforms_lib.sources.voc_xml import XMLS_A_BATCH, read_xml
from transforms_lib.storage import File

_PART_SIZE = 4000


@dataclasses.dataclass
class VocPart:
    entries: list[Entry]

    def read(self) -> Iterator[Sample | Catalog]:
        yield from workers.current().map_batches(_read_entries, self.entries, XMLS_A_BATCH)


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


def xml_files(listing: Listing) -> list[str]:
    return [name for name in listing if extension(name) == ".xml"]


def recognises(listing: Listing) -> bool:
    names = xml_files(listing)
    return any(b"<annotation" in peek(listing[name]).lower() for name in names[:: len(names) // 20 + 1])


def discover(root: str, listing: Listing, settings: Settings) -> Iterator[Part | Catalog]:
    found, strays = find_collections(xml_files(listing))
    if not found:
        raise InputError(f"{root} has no XML file, so it is not Pascal VOC. Check the path and --source-format.")
    years = [Pairing(root, listing, collection, settings) for collection in found]
    present = {split for year in years for split in year.splits(bool(settings.split))}
    splits = choose_splits(settings.split, present, root)
    yield Catalog(
        "voc",
        splits,
        named_as_voc=all(re.search(r"(?:^|/)VOC\d{4}/$", f"{root}/{year.folder}") for year in found),
        has_masks=any("SegmentationClass/" in name for name in listing),
    )
    entries = (entry for year in years for entry in year.entries(splits))
    while batch := list(itertools.islice(entries, _PART_SIZE)):
        yield VocPart(batch)

    unlisted = [name for year in years for name in year.unlisted]
    unannotated = [name for year in years for name in year.unannotated]
    remedy = "they can join only a training split" if settings.keep_unannotated else "see --keep-unannotated"
    notices = {
        f"Skipped {len(strays):,} XML files outside the annotation folders": strays,
        f"Skipped {len(unlisted):,} annotated images that no chosen list names (see --split)": unlisted,
        f"Skipped {len(unannotated):,} images that have no XML ({remedy})": unannotated,
    }
    yield Catalog(notices=[f"{what}: {some_of(names)}." for what, names in notices.items() if names])
