"""Which of the truth's classes each of a model's class channels stands for."""

import re
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.sources.catalog import some_of
from transforms_lib.sources.values import to_name

NO_CLASS = -1
# Darknet's coco.names has VOC's words for these classes.
_COCO_WORD = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class Channels(NamedTuple):
    classes: np.ndarray  # for each channel, a position in the truth's classes, or NO_CLASS
    warnings: list[str]


def read_channels(path: str | None, class_names: list[str]) -> Channels:
    """Match the lines of a names file to the classes: as written, else regardless of case and separators."""
    if path is None:
        return Channels(np.arange(len(class_names)), [])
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
    return Channels(np.array(classes), warnings)


def _plain(name: str) -> str:
    word = re.sub(r"[\s_-]", "", name.casefold())
    return _COCO_WORD.get(word, word)
