"""Pairs a VOC collection's XML files with their lists and images, by name alone where that settles it."""

import collections
import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

from transforms_lib import workers
from transforms_lib.errors import UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.finding import ImageFinder
from transforms_lib.sources.listing import Listing, is_image, list_files, without_extension
from transforms_lib.sources.splits import is_training, safe_split
from transforms_lib.sources.voc_layout import Collection
from transforms_lib.sources.voc_lists import DEFAULT_LISTS, find_lists, read_list
from transforms_lib.sources.voc_xml import XMLS_A_BATCH, read_xml
from transforms_lib.storage import File

_MASK_FOLDER = re.compile(r"(?:^|/)Segmentation\w*/", re.IGNORECASE)

Entry = tuple[Sample, File | None, str]  # a sample that lacks only its XML's content, that XML, and its name


class Pairing:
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
        images = self._pair()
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

    def _pair(self) -> dict[str, list[File]]:
        """The images that each XML may be for: by its own stem, and where that leaves a doubt, by what it says."""
        images, doubtful = {}, []
        for (split, image_id), xml in self._collection.xmls.items():
            images[xml] = self._nearest(self._finder.by_stem(image_id, self._image_root), split, xml)
            if len(images[xml]) != 1 and self._images:
                doubtful.append((split, xml))
        stated = workers.current().map_batches(_stated_names, [self._listing[xml] for _, xml in doubtful], XMLS_A_BATCH)
        for (split, xml), name in zip(doubtful, stated, strict=True):
            found, named = images[xml], self._finder.by_name(name, self._image_root)
            images[xml] = [file for file in found if file in named] or found or self._nearest(named, split, xml)
        return images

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


def _stated_names(xmls: Sequence[File]) -> list[str]:
    names = [""] * len(xmls)
    for position, xml in enumerate(xmls):
        with contextlib.suppress(UnusableImageError):  # reported when the XML is read in earnest
            names[position] = read_xml(xml, "").file_name
    return names
