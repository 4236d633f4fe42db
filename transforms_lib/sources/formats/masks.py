"""Images, and class masks of the same stem: in a folder that is named for masks, or with an ending such as _mask."""

import posixpath
import re

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.bases.source import Evidence
from transforms_lib.sources.catalog import Category
from transforms_lib.sources.files.finding import name_key
from transforms_lib.sources.files.folders import IMAGE_ENDING, MASK_ENDING, is_named_for_images, is_named_for_masks
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listing, Listings, Part, is_image, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.parsers import mask_colors
from transforms_lib.sources.parsers.class_names import names_given
from transforms_lib.sources.splits import words_in

_NAME_FILES = ("class_names.txt", "classes.txt", "labels.txt", "codes.txt", "_classes.csv", "objectinfo150.txt")
_UNLABELLED = re.compile(r"(?i)_*(?:background|unlabell?ed|other|void|ignored?|none|0)_*")
_LIST = re.compile(r"(?:^|/)(?:ImageSets/Segmentation/)?(train|val|test)\.txt$", re.IGNORECASE)
_OTHER_KIND = re.compile(r"object|instance|visuali|panoptic", re.IGNORECASE)  # of mask, or a picture of one
_FILES_OPENED = 3


class ClassMasks(Sidecar):
    title = "class masks"
    suffixes = tuple(sorted(IMAGE_EXTENSIONS))
    max_label_bytes = 1 << 40  # they are not opened here, and --max-pixels holds where they are

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return mask_colors.looks_like_mask(label)

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """By their pixels too, since `mask` may be a class of photographs. VOC reads its own."""
        if overview.origin.only or (overview.count(".xml") and any("Segmentation" in f for f, _ in overview.groups)):
            return None
        sampled = ([part for part in parts if is_image(part.name)] for parts in overview.stems.values())
        pictured = (parts for parts in sampled if any(_is_picture(part.name) for part in parts))
        masks = [part for parts in pictured for part in parts if _is_mask(part.name)]
        return next((Evidence(mask.name) for mask in masks[:_FILES_OPENED] if cls.recognises(mask)), None)

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return _names_classes(part.name) or mask_colors.is_table(part.name) or bool(_LIST.search(part.name))

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        sampled = [part for parts in overview.stems.values() for part in parts if is_image(part.name)]
        folders = overview.folders(*IMAGE_EXTENSIONS)
        self._standard = any("SegmentationClass" in folder.split("/") for folder in folders)
        self._all_are_masks = bool(overview.origin.images) and not any(_is_mask(part.name) for part in sampled)
        super().__init__(overview, indexes, settings)
        own = (
            part
            for part in sampled + overview.examples(*IMAGE_EXTENSIONS)
            if part.file.path.startswith(self.origin.root)
        )
        masks = [part for part in own if self.is_label(part.name)]
        if not masks:
            raise InputError(f"{self.origin.root} has no folder of masks. Call it `masks`, beside one of `images`.")
        listed = [part for part in indexes if _names_classes(part.name)]
        names = mask_colors.read_names(listed[0]) if listed else {}
        names = names or names_given(settings.classes)
        if settings.reduce_zero_label and 0 in names and not _UNLABELLED.fullmatch(names[0]):
            names = {index + 1: name for index, name in names.items()}  # a list that starts after the void
        names, self._colors = mask_colors.classes_of(masks, indexes, names)
        self._are_wide = not self._colors and mask_colors.are_wide(masks, names)
        self.catalog.categories = [Category(name, label) for label, name in names.items()]
        self.catalog.numbered_from_zero = True
        self.catalog.is_nameless = all(name == str(label) for label, name in names.items())
        self.catalog.mask_classes = {"": names} if names else {}
        matches = ((part, _LIST.search(part.name)) for part in indexes if "ImageSets/Main" not in part.name)
        self.lists = [part._replace(split=match[1].lower()) for part, match in matches if match]

    def label_folders(self, overview: Overview) -> list[str]:
        return [folder for folder in overview.folders(*IMAGE_EXTENSIONS) if self.is_label(f"{folder}/_")]

    def labelled_folders(self, overview: Overview) -> list[str]:
        return [folder for folder in overview.image_folders() if not _in_mask_folder(f"{folder}/")]

    def is_label(self, name: str) -> bool:
        if not (is_image(name) or name.endswith("/_")):
            return False
        return "SegmentationClass/" in name if self._standard else self._all_are_masks or _is_mask(name)

    def images_in(self, listings: Listings) -> Listing:
        return {name: file for name, file in super().images_in(listings).items() if _is_picture(name)}

    def stem(self, label: str) -> str:
        return MASK_ENDING.sub("", stem_of(label))

    def image_stem(self, image: str) -> str:
        return (
            IMAGE_ENDING.sub("", stem_of(image)) if IMAGE_ENDING.search(stem_of(image)) else super().image_stem(image)
        )

    def key(self, name: str) -> str:
        return IMAGE_ENDING.sub("", name_key(self.stem(name) if is_image(name) else name))

    def is_stray(self, label: Part) -> bool:
        return False

    def read_label(self, label: Part, sample: Sample) -> None:
        sample.class_mask, sample.mask_colors, sample.wide_mask = label.file, self._colors, self._are_wide


def _names_classes(name: str) -> bool:
    return posixpath.basename(name).lower() in _NAME_FILES


def _in_mask_folder(name: str) -> bool:
    """The innermost folder that is named for either decides, as in `segmentation/images`."""
    for folder in reversed(name.split("/")[:-1]):
        if is_named_for_masks(folder) or is_named_for_images(folder):
            return is_named_for_masks(folder)
    return False


def _is_picture(name: str) -> bool:
    return not (_in_mask_folder(name) or MASK_ENDING.search(stem_of(name)))


def _is_mask(name: str) -> bool:
    is_other_kind = any(_OTHER_KIND.search(word) for folder in name.split("/")[-3:-1] for word in words_in(folder))
    return (_in_mask_folder(name) or bool(MASK_ENDING.search(stem_of(name)))) and not is_other_kind
