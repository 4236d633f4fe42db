"""Pairs a share of a VOC collection's XML files with their lists and images, by name alone where that settles it."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from transforms_lib import workers
from transforms_lib.errors import UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.finding import ImageFinder, name_key
from transforms_lib.sources.listing import Listings, Origin, is_image, stem_of
from transforms_lib.sources.splits import is_training, safe_split
from transforms_lib.sources.voc_layout import Collection, Xmls
from transforms_lib.sources.voc_lists import ids_in
from transforms_lib.sources.voc_xml import XMLS_A_BATCH, read_xml
from transforms_lib.storage import File

_MASK_FOLDER = re.compile(r"(?:^|/)Segmentation\w*/", re.IGNORECASE)

Entry = tuple[Sample, File | None, str]  # a sample that lacks only its XML's content, that XML, and its name


class Member(NamedTuple):
    split: str
    id: str
    class_mask: File | None


class Xml(NamedTuple):
    name: str
    file: File
    split_folder: str | None
    members: list[Member]  # none where no chosen split has it


class Unpaired(NamedTuple):
    """An XML file whose stem no image has."""

    xml: Xml
    stated: str  # the image's name in it


class Spare(NamedTuple):
    """An image that no XML file has claimed by its stem."""

    image: File
    stem_is_an_id: bool


def images_in(listings: Listings, origin: Origin) -> list[File]:
    listing = listings.images if origin.images else listings.source
    return [file for name, file in listing.items() if is_image(name) and not _MASK_FOLDER.search(name)]


class Pairing:
    def __init__(
        self, origin: Origin, listings: Listings, images: list[File], collection: Collection, settings: Settings
    ) -> None:
        self._listing, self._collection, self._settings = listings.source, collection, settings
        self._image_root = origin.images or f"{origin.root}/{collection.folder}".rstrip("/")
        self._images = [file for file in images if file.path.startswith(self._image_root + "/")]
        self._finder = ImageFinder(self._images, [origin.images or origin.root])
        self.entries: list[Entry] = []
        self.unlisted: list[str] = []
        self.unannotated: list[str] = []

    def pair_by_stem(
        self, xmls: Xmls, lines: Mapping[str, Sequence[str]], splits: list[str], any_images: bool
    ) -> list[Unpaired | Spare]:
        """Make the entries that it can, and return what is left. `lines` are those of each split's list."""
        by_name = {name: Xml(name, self._listing[name], split, []) for (split, _), name in xmls.items()}
        claimed: set[File] = set()
        owned = {file for _, image_id in xmls if "/" in image_id for file in self._by_ending(image_id)}
        for split in splits:
            for image_id, name in self._members(split, xmls, lines.get(split, ())):
                if name:
                    by_name[name].members.append(self._member(split, image_id))
                else:
                    self._add([self._member(split, image_id)], None, self._by_stem(image_id, owned), claimed)
        if self._collection.uses_lists or self._collection.lists.keys() & set(splits):
            self.unlisted = [xml.name for xml in by_name.values() if not xml.members]

        images = {name: self._nearest(self._by_stem(key[1], owned), by_name[name]) for key, name in xmls.items()}
        stated = _stated_names([xml for xml in by_name.values() if any_images and len(images[xml.name]) != 1])
        left: list[Unpaired | Spare] = []
        for name, found in images.items():
            named = self._finder.by_name(stated[name], self._image_root) if name in stated else []
            is_anothers = owned.intersection(named) and name_key(stated[name]) == name_key(name)
            if stated.get(name) and not found and not is_anothers:
                left.append(Unpaired(by_name[name], stated[name]))
                continue
            self._add(by_name[name].members, by_name[name], [file for file in found if file in named] or found, claimed)
        ids = {image_id for _, image_id in xmls}
        return left + [Spare(image, stem_of(image.path) in ids) for image in self._images if image not in claimed]

    def pair_by_stated_name(self, left: Sequence[Unpaired | Spare], splits: list[str]) -> None:
        claimed: set[File] = set()
        for xml, stated in (item for item in left if isinstance(item, Unpaired)):
            self._add(xml.members, xml, self._nearest(self._finder.by_name(stated, self._image_root), xml), claimed)
        self._add_negatives([item for item in left if isinstance(item, Spare) and item.image not in claimed], splits)

    def _members(self, split: str, xmls: Xmls, lines: Sequence[str]) -> list[tuple[str, str | None]]:
        """Each id of the split, with its XML if it has one."""
        if split not in self._collection.lists:
            in_split = [] if self._collection.uses_lists else [key for key in xmls if (key[0] or "train") == split]
            return [(key[1], xmls[key]) for key in in_split]
        by_id = {image_id: name for (_, image_id), name in xmls.items()}
        by_id |= {f"{folder}/{image_id}": name for (folder, image_id), name in xmls.items() if folder}
        return [(image_id, xmls.get((split, image_id)) or by_id.get(image_id)) for image_id in ids_in(lines, by_id)]

    def _member(self, split: str, image_id: str) -> Member:
        mask = f"{self._collection.folder}SegmentationClass/{image_id}.png"
        return Member(split, image_id, self._listing.get(mask) if self._settings.masks else None)

    def _by_ending(self, image_id: str) -> list[File]:
        return self._finder.by_ending(image_id, self._image_root)

    def _by_stem(self, image_id: str, owned: set[File]) -> list[File]:
        """`a/1` may be `1.jpg` in any folder, but not one that is `owned`, as `b/1.jpg` is by `b/1.xml`."""
        return self._by_ending(image_id) or [
            file for file in self._finder.by_stem(image_id, self._image_root) if file not in owned
        ]

    def _nearest(self, found: list[File], xml: Xml) -> list[File]:
        """Those beside the XML; else those of its split; never those of another split."""
        beside = posixpath.dirname(xml.file.path)
        if xml.split_folder:
            found = [file for file in found if self._split_folder(file) in (xml.split_folder, None)]
            found = [file for file in found if self._split_folder(file)] or found
        return [file for file in found if posixpath.dirname(file.path) == beside] or found

    def _split_folder(self, image: File) -> str | None:
        folders = image.path[len(self._image_root) + 1 :].lower().split("/")[:-1]
        return next((folder for folder in folders if folder in self._collection.split_folders), None)

    def _add(self, members: Iterable[Member], xml: Xml | None, found: list[File], claimed: set[File]) -> None:
        claimed.update(found)
        for split, image_id, class_mask in members:
            image, notes = self._finder.settle(found, f"{self._image_root}/{image_id}.jpg")
            name = posixpath.basename(image.path) if image else ""
            sample = Sample(safe_split(split), self._collection.id_prefix + image_id, name, image, notes=notes)
            sample.class_mask = class_mask
            if xml is None and not (image and self._settings.keep_unannotated):
                sample.notes = []
                sample = sample.with_drop("missing_xml", f"{split} lists it, but there is no {image_id}.xml")
            self.entries.append((sample, xml.file, xml.name) if xml else (sample, None, ""))

    def _add_negatives(self, spares: list[Spare], splits: list[str]) -> None:
        training = next(filter(is_training, splits), None)
        stems = collections.Counter(stem_of(spare.image.path) for spare in spares)
        for image, stem_is_an_id in spares:
            split = self._split_folder(image) or training
            shown = self._finder.shown(image.path)
            if split in splits and split and self._settings.keep_unannotated:
                image_id = shown if stem_is_an_id or stems[stem_of(image.path)] > 1 else stem_of(image.path)
                self._add([self._member(split, image_id)], None, [image], set())
            elif split in splits or not self._split_folder(image):
                self.unannotated.append(shown)


def _stated_names(xmls: Sequence[Xml]) -> dict[str, str]:
    """The image's name in each, by the XML file's own."""
    stated = workers.current().map_batches(_read_names, [xml.file for xml in xmls], XMLS_A_BATCH)
    return dict(zip((xml.name for xml in xmls), stated, strict=True))


def _read_names(xmls: Sequence[File]) -> list[str]:
    names = [""] * len(xmls)
    for position, xml in enumerate(xmls):
        with contextlib.suppress(UnusableImageError):  # reported when the XML is read in earnest
            names[position] = read_xml(xml, "").file_name
    return names
