"""What a layout provides: a record's files under safe names, a split's indexes, and a count of what it can't hold."""

import collections
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.records import Annotation, source_id
from transforms_lib.settings.export import ExportSettings
from transforms_lib.sources.files.finding import base_name
from transforms_lib.sources.files.listing import is_image, stem_of
from transforms_lib.sources.splits import is_training, meaning_of, split_named_in
from transforms_lib.storage.names import safe_stem

MESSAGES = {
    "captions": "{count} captions are left out. Only --to coco holds them.",
    "image_labels": "The classes of {count} whole images are left out. Only --to folder holds them.",
    "objects": "{count} objects are left out, since {title} labels only whole images or pixels.",
    "corners": "{count} oriented boxes become upright. --to dota holds them, and so does --to yolo --task obb.",
    "corners_clipped": "{count} oriented boxes have corners moved into their image, as YOLO requires.",
    "names_changed": "{count} labels have a class whose name {title} can't hold, so some characters are replaced.",
    "no_class_mask": "{count} images have no class mask, so theirs is all void.",
    "class_masks": "{count} class masks are left out. --to masks holds them, and so does --to voc.",
    "masks": "{count} objects lose their masks. --to coco holds them, and so does --to yolo --task segment.",
    "keypoints": "{count} objects lose their keypoints. --to coco holds them, and so does --to yolo --task pose.",
    "flags": "{count} objects lose `difficult`, `truncated` or `pose`. Only --to voc holds those.",
    "fields": "{count} values of your own fields are left out. --to coco holds those not named like its own keys.",
    "arrays": "{count} arrays, such as embeddings, are left out.",
    "float_pixels": "{count} images are stored as floats. Their normalisation is undone, and they have 8 bits.",
    "lossless_pixels": "{count} images become JPEG files of quality 100, since {title} has no others.",
    "crowds": "{count} crowds are left out, since YOLO would take each for one object.",
    "crowds_as_difficult": "{count} crowds are marked `difficult`, which is as near as {title} comes.",
    "crowds_as_objects": "{count} crowds look like any other object, since {title} has no mark for them.",
    "background": "{count} objects of the background class are left out, since YOLO has no number for it.",
    "masks_joined": "{count} masks have holes or several parts. Each is one polygon, joined by seams of no width.",
    "masks_empty": "{count} objects have an empty mask, so the polygon is their box.",
    "boxes_moved": "{count} boxes are over a pixel from their masks' bounds, and YOLO takes a box from its polygon.",
    "unused_classes": "{count} classes have no objects, so {title} does not name them. Convert with --classes DATASET.",
    "control_characters": "{count} objects have control characters in their text, which XML forbids. Each is now _.",
    "renamed": "{count} images share a name or a number with another, so their file names end in @ and a number.",
}
_KEPT_BY_UPDATE = ("captions", "class_masks", "flags", "fields", "arrays", "crowds_as_objects")
Lines = Callable[[str, str], Iterator[bytes]]  # of one split and list, in the order of the records
Indexes = dict[str, Iterable[bytes]]  # each file's content, in parts, by its path


class Name(NamedTuple):
    split: str
    stem: str
    number: int  # COCO's image id


def wanted_name(split: str, annotation: Annotation) -> Name:
    """After the image's own file, with the number that the loaders give it."""
    name = base_name(annotation.file_name) or annotation.id
    return Name(split, safe_stem(stem_of(name) if is_image(name) else name), source_id(annotation.id))


def own_name(split: str, annotation: Annotation, position: int) -> Name:
    """For an image whose wanted name is another's too. No wanted name has an `@`."""
    _, stem, number = wanted_name(split, annotation)
    is_padded = annotation.id != str(number) and annotation.id.isdigit()  # 007 gives way to 7
    return Name(split, f"{stem}@{position}", source_id(f"@{annotation.id}") if is_padded else number)


def lasting_number(split: str, image_id: str) -> int:
    """For `own_name`, where the name must mean the same image in later versions of the dataset."""
    return source_id(f"{split}/{image_id}") % 10**9


def split_roles(splits: Iterable[str]) -> dict[str, str]:
    """The split that serves as `train`, `val` and `test`, which are all that YOLO's and VOC's tools look for."""
    names = sorted(splits, key=lambda name: (len(name), name))  # train before trainval
    roles: dict[str, str] = {}
    for name in names:
        usual = "train" if is_training(name) else split_named_in(name) or ""
        if meaning_of(usual) in ("train", "val", "test"):
            roles.setdefault(usual if usual == "train" else "test" if usual.startswith("test") else "val", name)
    roles |= {name: name for name in names if name in roles}
    return {role: roles[role] for role in ("train", "val", "test") if role in roles} or {"train": names[0]}


def losses_in(record: Record, held: Collection[str]) -> dict[str, int]:
    """How much the record has of each kind of label that is not among those `held`."""
    about = record.annotation
    present = {
        "captions": len(about.captions),
        "image_labels": int(bool(record.image_labels)),
        "class_masks": int(bool(record.encoded.class_mask)),
        "masks": sum(bool(item.mask) for item in about.objects),
        "keypoints": sum(any(item.keypoints or ()) for item in about.objects),
        "corners": sum(bool(item.corners) for item in about.objects),
        "flags": sum(item.difficult or item.truncated or item.pose != "Unspecified" for item in about.objects),
        "fields": _stated(about.fields) + sum(_stated(item.fields) for item in about.objects),
    }
    present["arrays"] = len(record.encoded.arrays)
    return {kind: count for kind, count in present.items() if kind not in held}


def _stated(fields: dict[str, object]) -> int:
    return sum(value is not None for value in fields.values())


def explain(losses: Mapping[str, int], target: "Target") -> list[str]:
    messages = [MESSAGES[kind].format(count=f"{count:,}", title=target.title) for kind, count in losses.items()]
    is_kept = target.comes_back and not losses.keys().isdisjoint(_KEPT_BY_UPDATE)
    return messages + ["`convert --update` keeps the labels that are left out here."] * is_kept


@dataclasses.dataclass
class Entry:
    """All that is written for one record."""

    files: dict[str, bytes] = dataclasses.field(default_factory=dict)  # by path
    lines: dict[str, list[bytes]] = dataclasses.field(default_factory=dict)  # for the indexes, by list
    losses: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    objects_left_out: int = 0


class Target(ABC):
    title: ClassVar[str]
    holds: frozenset[str]  # kinds of label, as `MESSAGES` names them
    lists_classes: ClassVar[bool] = True
    numbers_images: ClassVar[bool] = False
    needs_jpeg: ClassVar[bool] = False
    comes_back: ClassVar[bool] = False  # to `--update`, so that a file's name must be unique in the whole dataset

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        self.manifest, self.splits, self.roles = manifest, splits, split_roles(splits)

    @abstractmethod
    def image_folder(self, split: str) -> str: ...

    def image_path(self, record: Record, split: str, image_file: str) -> str:
        return f"{self.image_folder(split)}/{image_file}"

    def image_folders(self, split: str) -> list[str]:
        return [self.image_folder(split)]

    def label_folders(self, split: str) -> dict[str, str]:
        """The extension of the files in each."""
        return {}

    @abstractmethod
    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        """All but the image itself."""

    @abstractmethod
    def indexes(self, lines: Lines) -> Indexes:
        """They are written last, so no tool finds a dataset before it is whole. Call `lines` only as they are read."""

    def warnings(self) -> list[str]:
        return []
