"""Layouts that are only folders of images: one for each class, or one of class masks beside the images."""

import collections

import numpy as np

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.export.target import Entry, Indexes, Lines, Name, Target
from transforms_lib.images.encoding import encode_png
from transforms_lib.settings.export import ExportSettings
from transforms_lib.storage.names import folded, safe_stem
from transforms_lib.text.tables import encode_csv


class ClassFolders(Target):
    """SPLIT/CLASS/, as torchvision's ImageFolder reads it."""

    title = "a folder of classes"
    holds = frozenset(("image_labels",))

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        super().__init__(manifest, splits, settings)
        if not manifest.contents.single_label:
            raise InputError("--to folder needs one class for each whole image, and the dataset has none or several.")
        wanted = {
            item.label: " ".join(map(safe_stem, item.name.split())).rstrip(".") or "_" for item in manifest.classes
        }
        counts = collections.Counter(map(folded, wanted.values()))
        self._folders = {
            label: name if counts[folded(name)] == 1 else f"{name}@{label}" for label, name in wanted.items()
        }

    def image_folder(self, split: str) -> str:
        return split

    def image_folders(self, split: str) -> list[str]:
        return [f"{split}/{folder}" for folder in self._folders.values()]

    def image_path(self, record: Record, split: str, image_file: str) -> str:
        if record.label is None:
            raise InputError(f"Image {record.id} has no class, so it has no folder. Convert with --exclude.")
        return f"{split}/{self._folders[record.label]}/{image_file}"

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        entry = _without_objects(record)
        entry.losses["names_changed"] += self._folders.get(record.label or 0) != record.annotation.name
        return entry

    def indexes(self, lines: Lines) -> Indexes:
        return {}


class MaskFolders(Target):
    """images/SPLIT/ and masks/SPLIT/, whose PNG files hold labels, with the name of each in _classes.csv."""

    title = "a folder of masks"
    holds = frozenset(("class_masks",))

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        super().__init__(manifest, splits, settings)
        if not manifest.contents.class_masks:
            raise InputError(
                "--to masks needs class masks, and the dataset has none. For instance masks, give --to coco."
            )

    def image_folder(self, split: str) -> str:
        return f"images/{split}"

    def label_folders(self, split: str) -> dict[str, str]:
        return {f"masks/{split}": ".png"}

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        entry, mask = _without_objects(record), record.encoded.class_mask
        entry.losses["no_class_mask"] += not mask
        dtype = np.uint16 if self.manifest.contents.wide_masks else np.uint8
        mask = mask or encode_png(np.full(record.size[::-1], np.iinfo(dtype).max, dtype))
        entry.files[f"masks/{name.split}/{name.stem}.png"] = mask
        return entry

    def indexes(self, lines: Lines) -> Indexes:
        rows = [(item.label, item.name) for item in self.manifest.classes]
        return {"_classes.csv": [encode_csv([("Pixel Value", "Class"), *rows])]} if rows else {}


def _without_objects(record: Record) -> Entry:
    count = len(record.annotation.objects)
    return Entry(losses=collections.Counter(objects=count), objects_left_out=count)
