"""COCO's 80 classes by category id, as many detectors number them whatever they are scored on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.selection.classes import ClassTable, Use, build_classes, loose_name
from transforms_lib.settings.prediction import QUERY_HEADS
from transforms_lib.sources.catalog import Catalog, some_of
from transforms_lib.sources.parsers.values import to_name

_IN_ORDER = """
    person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, , stop sign,
    parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, , backpack, umbrella, , ,
    handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
    surfboard, tennis racket, bottle, , wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
    broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, , dining table, , , toilet, , tv,
    laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, , book, clock, vase,
    scissors, teddy bear, hair drier, toothbrush
"""
COCO_NAMES = {number: name.strip() for number, name in enumerate(_IN_ORDER.split(","), 1) if name.strip()}
COCO_IDS = max(COCO_NAMES) + 1  # the channels of a model that has one for each id, used or not
NO_CLASS = -1
NO_NAME = "N/A"  # for a model's channel that stands for no class


class ClassMapping(NamedTuple):
    """A class is a position in `names`. Nothing here grows with the images, so every worker can have it."""

    table: ClassTable
    names: list[str]
    category_ids: list[int]  # the source's own, even where a conversion numbered the classes afresh
    of_label: dict[int, int]  # by the table's label; NO_CLASS for a background or an unused parent
    of_channel: np.ndarray  # NO_CLASS for a channel whose name the ground truth lacks
    warnings: list[str]
    left_out: frozenset[int] = frozenset()  # the source's category ids that the dataset lacks

    def numbered(self, numbering: str) -> dict[int, int]:
        """The class that each number stands for, in one of NUMBERINGS."""
        if numbering.startswith("index"):
            return dict(enumerate(self.of_channel.tolist(), int(numbering == "index-from-1")))
        if numbering == "dataset":
            return self.of_label
        by_name = _match(COCO_NAMES.values(), self.names) if numbering == "coco" else []
        if any(index != NO_CLASS for index in by_name):
            return dict(zip(COCO_NAMES, by_name, strict=True))
        if numbering == "coco" and len(self.names) == len(COCO_NAMES):
            return {number: index for index, number in enumerate(COCO_NAMES)}
        placeholders = {label: index for label, index in self.of_label.items() if index == NO_CLASS}
        return placeholders | {number: index for index, number in enumerate(self.category_ids)}

    def of_numbers(self, numbers: Iterable[int], numbering: str) -> np.ndarray:
        class_of = self.numbered(numbering)
        return np.array([class_of.get(number, NO_CLASS) for number in numbers], int)

    def of_channels(self, channels: int, plan: EvaluationPlan, confident: Mapping[int, int]) -> np.ndarray:
        """The class of each channel of a model that has so many. `confident` counts the detections of each."""
        named, numbering = bool(plan.settings.names or (plan.model and plan.model.names)), "index"
        if plan.settings.head in QUERY_HEADS and channels == COCO_IDS != len(self.names) and not named:
            numbering = "coco"
        elif channels == len(self.of_channel) + 1 and confident.get(channels - 1, 0) > confident.get(0, 0):
            numbering = "index-from-1"  # RF-DETR has a column to spare: its last, or its first on Roboflow's data
        return self.of_numbers(range(channels), plan.settings.numbering or numbering)


def map_classes(plan: EvaluationPlan, catalog: Catalog, used: Collection[Use]) -> ClassMapping:
    table = ClassTable(plan.dataset.classes) if plan.dataset else build_classes(catalog, used)
    real = sorted((item for item in table.classes if item.index is not None), key=lambda item: item.index or 0)
    names = [item.name for item in real]
    own = build_classes(catalog, ()) if catalog.categories else table
    own_names = {item.name for item in own.classes}
    category_ids = [own.label_of(item.name, item.label) if item.name in own_names else item.label for item in real]
    of_label = {item.label: NO_CLASS for item in table.classes} | {item.label: at for at, item in enumerate(real)}
    left_out = frozenset(item.label for item in own.classes).difference(category_ids)
    return ClassMapping(table, names, category_ids, of_label, *_channels(plan, names), left_out)


def read_channel_names(path: str) -> list[str]:
    return list(filter(None, map(to_name, storage.read_text(path).splitlines())))


def share_a_class(names: Iterable[str], class_names: Sequence[str]) -> bool:
    return any(index != NO_CLASS for index in _match(names, class_names))


def _channels(plan: EvaluationPlan, class_names: list[str]) -> tuple[np.ndarray, list[str]]:
    """The class of each channel, by the names of `--names` or of the model, and warnings."""
    path, in_order = plan.settings.names, np.arange(len(class_names))
    names = read_channel_names(path) if path else plan.model.names if plan.model else ()
    if not (path or names):
        return in_order, []
    if not share_a_class(names, class_names):
        unshared = f"{path or plan.outputs} names none of the truth's classes ({some_of(class_names)})"
        if not path and len(names) == len(class_names):
            return in_order, [f"{unshared}, so they are taken to be in its order. Otherwise give --names."]
        raise InputError(f"{unshared}. Give --names one name a line, in the order of the model's channels.")
    classes, who, warnings = _match(names, class_names), "--names" if path else "The model", []
    used = COCO_NAMES if len(names) == COCO_IDS and loose_name(names[1]) == COCO_NAMES[1] else range(len(names))
    if strangers := [names[channel] for channel in used if classes[channel] == NO_CLASS and names[channel] != NO_NAME]:
        warnings.append(f"{who} has classes that the truth lacks, which are not scored: {some_of(strangers)}.")
    if unnamed := [class_names[index] for index in sorted(set(range(len(class_names))) - set(classes))]:
        warnings.append(f"{who} lacks classes of the truth, which can't be detected: {some_of(unnamed)}.")
    return np.array(classes), warnings


def _match(names: Iterable[str], class_names: Sequence[str]) -> list[int]:
    """The class of each name: as it is written, else regardless of case and separators."""
    exact = {name: index for index, name in enumerate(class_names)}
    loose = {loose_name(name): index for index, name in enumerate(class_names)}
    return [exact.get(name, loose.get(loose_name(name), NO_CLASS)) for name in names]
