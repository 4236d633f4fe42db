"""How the ground truth's classes, its category ids and the model's channels correspond."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.classes import ClassTable, Use, build_classes
from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.sources.catalog import Catalog, some_of
from transforms_lib.sources.values import to_name

NO_CLASS = -1
# Darknet's coco.names has VOC's words for these classes.
_COCO_WORD = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class ClassMapping(NamedTuple):
    """A class is a position in `names`. Nothing here grows with the images, so every worker can have it."""

    table: ClassTable
    names: list[str]
    category_ids: list[int]  # the source's own, even where a conversion numbered the classes afresh
    of_label: dict[int, int]  # by the table's label; NO_CLASS for a background or an unused parent
    of_channel: np.ndarray  # NO_CLASS for a channel whose name the ground truth lacks
    warnings: list[str]

    def of_category_id(self) -> dict[int, int]:
        placeholders = {label: index for label, index in self.of_label.items() if index == NO_CLASS}
        return placeholders | {number: index for index, number in enumerate(self.category_ids)}


def map_classes(plan: EvaluationPlan, catalog: Catalog, used: Collection[Use]) -> ClassMapping:
    table = ClassTable(plan.dataset.classes) if plan.dataset else build_classes(catalog, used)
    real = sorted((item for item in table.classes if item.index is not None), key=lambda item: item.index or 0)
    names = [item.name for item in real]
    own = build_classes(catalog, ()) if catalog.categories else table
    own_names = {item.name for item in own.classes}
    category_ids = [own.label_of(item.name, item.label) if item.name in own_names else item.label for item in real]
    of_label = {item.label: NO_CLASS for item in table.classes} | {item.label: at for at, item in enumerate(real)}
    return ClassMapping(table, names, category_ids, of_label, *_read_channels(plan.settings.names, names))


def _read_channels(path: str | None, class_names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Match the lines of a names file to the classes: as written, else regardless of case and separators."""
    if path is None:
        return np.arange(len(class_names)), []
    names = list(filter(None, map(to_name, storage.read_text(path).splitlines())))
    exact = {name: index for index, name in enumerate(class_names)}
    loose = {_plain(name): index for index, name in enumerate(class_names)}
    classes = [exact.get(name, loose.get(_plain(name), NO_CLASS)) for name in names]
    strangers = [name for name, index in zip(names, classes, strict=True) if index == NO_CLASS]
    if len(strangers) == len(names):
        raise InputError(
            f"{path} names none of the truth's classes ({some_of(class_names)}). "
            "Give one name a line, in the order of the model's channels."
        )
    warnings = []
    if strangers:
        warnings.append(f"--names has classes that the truth lacks, which are not scored: {some_of(strangers)}.")
    if unnamed := [class_names[index] for index in sorted(set(range(len(class_names))) - set(classes))]:
        warnings.append(f"--names lacks classes of the truth, which can't be detected: {some_of(unnamed)}.")
    return np.array(classes), warnings


def _plain(name: str) -> str:
    word = re.sub(r"[\s_-]", "", name.casefold())
    return _COCO_WORD.get(word, word)
