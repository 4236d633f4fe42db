"""How a dataset's classes, its source's category ids and the model's channels correspond."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.dataset.manifest import ClassInfo
from transforms_lib.detection.coco_classes import COCO_IDS, COCO_NAMES
from transforms_lib.errors import InputError, some_of
from transforms_lib.selection.classes import ClassTable, Use, build_classes, loose_name
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.values import to_name

NO_CLASS = -1
UNLABELLED = "unlabelled"  # as ADE20K's class 0 is called
NO_NAME = "N/A"  # for a model's channel that stands for no class


class RunModel(NamedTuple):
    """What scoring needs to know of a MODEL."""

    name: str
    names: tuple[str, ...] = ()  # of its channels, where it states them
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    room: int = 0  # as in `Protocol`
    has_threshold: bool = False  # on scores, built in
    task: str | None = None  # as --iou-type, where it tells one


class ClassMapping(NamedTuple):
    """A class is a position in `names`. Nothing here grows with the images, so every worker can have it."""

    table: ClassTable
    names: list[str]
    category_ids: list[int]  # the source's own, even where a conversion numbered the classes afresh
    of_label: dict[int, int]  # by the table's label; NO_CLASS for a background or an unused parent
    of_channel: np.ndarray  # NO_CLASS for a channel whose name the ground truth lacks
    warnings: list[str]
    is_named: bool  # whether the channels have names
    left_out: frozenset[int] = frozenset()  # the source's category ids that the dataset lacks

    def numbered(self, numbering: str) -> dict[int, int]:
        """The class that each number stands for, in one of NUMBERINGS."""
        if numbering.startswith("index"):
            return dict(enumerate(self.of_channel.tolist(), int(numbering == "index-from-1")))
        if numbering == "dataset":
            return self.of_label
        by_name = match_names(COCO_NAMES.values(), self.names) if numbering == "coco" else []
        if any(index != NO_CLASS for index in by_name):
            return dict(zip(COCO_NAMES, by_name, strict=True))
        if numbering == "coco" and len(self.names) == len(COCO_NAMES):
            return {number: index for index, number in enumerate(COCO_NAMES)}
        placeholders = {label: index for label, index in self.of_label.items() if index == NO_CLASS}
        return placeholders | {number: index for index, number in enumerate(self.category_ids)}

    def of_numbers(self, numbers: Iterable[int], numbering: str) -> np.ndarray:
        class_of = self.numbered(numbering)
        return np.array([class_of.get(number, NO_CLASS) for number in numbers], int)

    def of_channels(self, channels: int, settings: PredictionSettings, confident: Mapping[int, int]) -> np.ndarray:
        """The class of each channel of a model that has so many. `confident` counts the detections of each."""
        numbering = "index"
        if settings.has_fractions and channels == COCO_IDS != len(self.names) and not self.is_named:
            numbering = "coco"
        elif channels == len(self.of_channel) + 1 and confident.get(channels - 1, 0) > confident.get(0, 0):
            numbering = "index-from-1"  # RF-DETR has a column to spare: its last, or its first on Roboflow's data
        return self.of_numbers(range(channels), settings.numbering or numbering)


def map_classes(
    catalog: Catalog,
    used: Collection[Use],
    stored: Sequence[ClassInfo] | None,
    path: str | None,
    model: RunModel | None,
) -> ClassMapping:
    """`stored` are the classes of the dataset, if there is one, and `path` is `--names`."""
    table = build_classes(catalog, used) if stored is None else ClassTable(stored)
    real = sorted((item for item in table.classes if item.index is not None), key=lambda item: item.index or 0)
    names = [item.name for item in real]
    own = build_classes(catalog, ()) if catalog.categories else table
    own_names = {item.name for item in own.classes}
    category_ids = [own.label_of(item.name, item.label) if item.name in own_names else item.label for item in real]
    of_label = {item.label: NO_CLASS for item in table.classes} | {item.label: at for at, item in enumerate(real)}
    left_out = frozenset(item.label for item in own.classes).difference(category_ids)
    is_named = bool(path or (model and model.names))
    return ClassMapping(table, names, category_ids, of_label, *_channels(names, path, model), is_named, left_out)


def read_channel_names(path: str) -> list[str]:
    """Of a line such as `n01440764 tench`, the synset."""
    names = filter(None, map(to_name, storage.read_text(path).splitlines()))
    return [re.sub(r"^(n\d{8})\s.*", r"\1", name) for name in names]


def count_shared(names: Iterable[str], class_names: Sequence[str]) -> int:
    return len(set(match_names(names, class_names)) - {NO_CLASS})


def pixel_classes(classes: Iterable[ClassInfo], reduce_zero_label: bool) -> dict[int, str]:
    """The names of the labels that class masks may hold, in order. The background is one, even with no name."""
    names = dict(sorted((item.label, item.name) for item in classes))
    names = names and {0: "background"} | names
    return {label: name for label, name in names.items() if label or not reduce_zero_label}


def pixel_labels(channels: int, classes: Mapping[int, str], names: Sequence[str], first: int) -> np.ndarray:
    """The label that each channel of a model of class masks stands for. Nameless labels count from `first`."""
    if count_shared(names, list(classes.values())) * 2 > min(len(names), len(classes)):
        labels = np.array([*classes, NO_CLASS])[match_names(names, list(classes.values()))]
        if labels[0] == NO_CLASS and 0 in classes and 0 not in labels and "background" in loose_name(names[0]):
            labels[0] = 0
        if 0 not in classes or 0 in labels or classes[0] != UNLABELLED:
            return labels
        channels = len(classes) - 1
    if not classes:
        return np.arange(channels) + first
    if channels != len(classes):
        is_ade = channels == len(classes) - 1 and 0 in classes
        remedy = f"If {classes.get(0)!r} is the void, give --reduce-zero-label. Otherwise list" if is_ade else "List"
        raise ValueError(
            f"has {channels} classes, and the class masks have {len(classes)}. "
            f"{remedy} the model's in order with --names."
        )
    return np.array(list(classes))


def _channels(class_names: list[str], path: str | None, model: RunModel | None) -> tuple[np.ndarray, list[str]]:
    """The class of each channel, by the names of `--names` or of the model, and warnings."""
    in_order = np.arange(len(class_names))
    names = read_channel_names(path) if path else model.names if model else ()
    if not (path or names):
        return in_order, []
    if not count_shared(names, class_names):
        unshared = f"{path or (model and model.name)} names none of the truth's classes ({some_of(class_names)})"
        if not path and len(names) == len(class_names):
            return in_order, [f"{unshared}, so they are taken to be in its order. Otherwise give --names."]
        raise InputError(f"{unshared}. Give --names one name a line, in the order of the model's channels.")
    classes, who, warnings = match_names(names, class_names), "--names" if path else "The model", []
    used = COCO_NAMES if len(names) == COCO_IDS and loose_name(names[1]) == COCO_NAMES[1] else range(len(names))
    if strangers := [names[channel] for channel in used if classes[channel] == NO_CLASS and names[channel] != NO_NAME]:
        warnings.append(f"{who} has classes that the truth lacks, which get no figure: {some_of(strangers)}.")
    if unnamed := [class_names[index] for index in sorted(set(range(len(class_names))) - set(classes))]:
        warnings.append(f"{who} lacks classes of the truth, which can't be detected: {some_of(unnamed)}.")
    return np.array(classes), warnings


def match_names(names: Iterable[str], class_names: Sequence[str]) -> list[int]:
    """The class of each name: as it is written, else regardless of case and separators."""
    exact = {name: index for index, name in enumerate(class_names)}
    loose = {loose_name(name): index for index, name in enumerate(class_names)}
    return [exact.get(name, loose.get(loose_name(name), NO_CLASS)) for name in names]
