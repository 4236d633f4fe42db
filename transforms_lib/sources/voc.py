"""Pascal VOC: a devkit, one year of it, or a plain folder of XML files and images."""

import collections
import contextlib
import dataclasses
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

import msgspec

from transforms_lib import workers
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Part, some_of
from transforms_lib.sources.finding import ImageFinder, base_name
from transforms_lib.sources.listing import Listing, extension, is_image, list_files, peek, without_extension
from transforms_lib.sources.splits import choose_splits, is_training, safe_split
from transforms_lib.sources.voc_layout import Collection, find_collections
from transforms_lib.sources.voc_lists import DEFAULT_LISTS, find_lists, read_list
from transforms_lib.sources.voc_xml import read_xml
from transforms_lib.storage import File

_PART_SIZE = 4000
_BATCH_SIZE = 250
_MASK_FOLDER = re.compile(r"(?:^|/)Segmentation\w*/", re.IGNORECASE)

Entry = tuple[Sample, File | None, str]  # a sample that lacks only its XML's content, that XML, and its name


@dataclasses.dataclass
class VocPart:
    entries: list[Entry]

    def read(self) -> Iterator[Sample | Catalog]:
        yield from workers.current().map_batches(_read_entries, self.entries, _BATCH_SIZE)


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
    years = [_Year(root, listing, collection, settings) for collection in found]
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


class _Year:
    """Pairs a collection's XML files with their lists and images, by name alone where that settles it."""

    def __init__(self, root: str, listing: Listing, collection: Collection, settings: Settings) -> None:
        self._root, self._listing, self._collection, self._settings = root, listing, collection, settings
        self._image_root = settings.images or f"{root}/{collection.folder}".rstrip("/")
        files = list_files(settings.images) if settings.images else listing
        self._images = [
            file
            for name, file in files.items()
            if is_image(name) and file.path.startswith(self._image_root + "/") and not _MASK_FOLDER.search(name)
        ]
        self._finder = ImageFinder(self._images, [settings.images or root])
        self._lists = find_lists(listing, collection.folder)
        self._folders = {split or "train" for split, _ in collection.xmls}
        self._uses_lists = any(name in self._lists for name in DEFAULT_LISTS)
        self.unlisted: list[str] = []
        self.unannotated: list[str] = []

    def splits(self, any_list: bool) -> set[str]:
        default = self._lists.keys() & set(DEFAULT_LISTS) if self._uses_lists else self._folders
        return default | self._lists.keys() if any_list else default

    def entries(self, splits: list[str]) -> Iterator[Entry]:
        xmls = self._collection.xmls
        images = {name: self._find(split, image_id, name) for (split, image_id), name in xmls.items()}
        spare = set(self._images).difference(itertools.chain.from_iterable(images.values()))
        used = set()
        for split in splits:
            for image_id, xml in self._members(split):
                found = images[xml] if xml else self._finder.by_stem(image_id, self._image_root)
                used.add(xml)
                spare.difference_update(found)
                yield self._entry(split, image_id, xml, found)
        if self._uses_lists or self._lists.keys() & set(splits):
            self.unlisted = [name for name in xmls.values() if name not in used]
        yield from self._negatives(sorted(spare, key=lambda file: file.path), splits)

    def _members(self, split: str) -> list[tuple[str, str | None]]:
        """Each id of the split, with its XML if it has one."""
        xmls = self._collection.xmls
        if split not in self._lists:
            in_split = [] if self._uses_lists else [key for key in xmls if (key[0] or "train") == split]
            return [(key[1], xmls[key]) for key in in_split]
        by_id = {image_id: name for (_, image_id), name in xmls.items()}
        by_id |= {f"{folder}/{image_id}": name for (folder, image_id), name in xmls.items() if folder}
        listed = read_list(self._lists[split], by_id)
        return [(image_id, xmls.get((split, image_id)) or by_id.get(image_id)) for image_id in listed]

    def _find(self, split: str | None, image_id: str, xml: str) -> list[File]:
        found = self._nearest(self._finder.by_stem(image_id, self._image_root), split, xml)
        if len(found) != 1 and self._images:
            with contextlib.suppress(UnusableImageError):  # reported when the XML is read in earnest
                named = self._finder.by_name(read_xml(self._listing[xml], xml).file_name, self._image_root)
                return [file for file in found if file in named] or found or self._nearest(named, split, xml)
        return found

    def _nearest(self, found: list[File], split: str | None, xml: str) -> list[File]:
        """Those beside the XML; else those of its split; never those of another split."""
        beside = posixpath.dirname(self._listing[xml].path)
        if split:
            found = [file for file in found if self._split_folder(file) in (split, None)]
            found = [file for file in found if self._split_folder(file)] or found
        return [file for file in found if posixpath.dirname(file.path) == beside] or found

    def _split_folder(self, image: File) -> str | None:
        folders = image.path[len(self._image_root) + 1 :].lower().split("/")[:-1]
        return next((folder for folder in folders if folder in self._folders), None)

    def _entry(self, split: str, image_id: str, xml: str | None, found: list[File]) -> Entry:
        folder = self._collection.folder
        image, notes = self._finder.settle(found, f"{self._image_root}/{image_id}.jpg")
        name = posixpath.basename(image.path) if image else ""
        sample = Sample(safe_split(split), self._collection.id_prefix + image_id, name, image, notes=notes)
        if self._settings.masks:
            sample.class_mask = self._listing.get(f"{folder}SegmentationClass/{image_id}.png")
        if xml is None and not (image and self._settings.keep_unannotated):
            sample.notes = []
            sample = sample.with_drop("missing_xml", f"{split} lists it, but there is no {image_id}.xml")
        return sample, self._listing[xml] if xml else None, xml or ""

    def _negatives(self, images: list[File], splits: list[str]) -> Iterator[Entry]:
        training = next(filter(is_training, splits), None)
        taken = collections.Counter(image_id for _, image_id in self._collection.xmls)
        taken.update(without_extension(posixpath.basename(image.path)) for image in images)
        for image in images:
            split = self._split_folder(image) or training
            shown = self._finder.shown(image.path)
            if split in splits and split and self._settings.keep_unannotated:
                stem = without_extension(posixpath.basename(image.path))
                yield self._entry(split, stem if taken[stem] == 1 else shown, None, [image])
            elif split in splits or not self._split_folder(image):
                self.unannotated.append(shown)
