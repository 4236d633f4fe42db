"""What describes a YOLO dataset: a YAML, or Darknet's .data and .names, or only a list of classes."""

import dataclasses
import posixpath
import re
from typing import Literal

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.files.listing import Origin, Part, extension
from transforms_lib.sources.parsers.class_names import YAML, load_yaml, names_given, names_in_yaml, read_class_names
from transforms_lib.sources.splits import safe_split

SPLIT_KEYS = ("train", "val", "valid", "validation", "test", "eval", "holdout")
_OTHER = "_split"  # ends the key of any other split, as `export` writes it
_NAME_FILES = ("classes.txt", "_darknet.labels", "labels.txt", "class_names.txt")
_USUAL_LIST = re.compile(r"(?:train|val|valid|validation|test|eval|holdout)(?:20\d\d)?\.txt", re.IGNORECASE)
_CONFIG = re.compile("|".join([r".*\.(?:ya?ml|data|names)", _USUAL_LIST.pattern, *_NAME_FILES]), re.IGNORECASE)
_KEY = re.compile(rb"""(?:^|[\r{,])\s*["']?(names|nc|classes|train)["']?\s*[:=]""", re.MULTILINE | re.IGNORECASE)
_NOTHING = ("", "~", "null", "None")
_COCO_PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_KEYPOINTS = ("nose", *(f"{side}_{part}" for part in _COCO_PAIRS for side in ("left", "right")))
_COCO_FLIP = [0, *(number + step for number in range(1, 17, 2) for step in (1, 0))]


@dataclasses.dataclass
class Config:
    name: str = ""  # of its file
    paths: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # of folders and lists, by split
    base: str = ""  # what those are relative to, as the file states it
    names: dict[int, str] = dataclasses.field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None  # how many, and the numbers for each
    keypoint_names: dict[int, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # by class
    long_lines: Literal["polygons", "corners", "keypoints"] | None = None  # as a sample tells, without kpt_shape
    pixel_format: str | None = None  # the box format, where the lines are in pixels


def is_config(name: str) -> bool:
    return bool(_CONFIG.fullmatch(name, name.rfind("/") + 1))


def is_usual_list(name: str) -> bool:
    return bool(_USUAL_LIST.fullmatch(name.rpartition("/")[2]))


def _names_classes(name: str) -> bool:
    return extension(name) == ".names" or name.rpartition("/")[2].lower() in _NAME_FILES


def describes_dataset(file: Part) -> bool:
    """As opposed to a model, or the settings of a training run."""
    keys = {key.lower() for key in _KEY.findall(file.peek())} if extension(file.name) in (*YAML, ".data") else set()
    return b"names" in keys or (b"train" in keys and len(keys) > 1)


def read_config(origin: Origin, indexes: list[Part], settings: Settings) -> Config:
    files = [origin.only] if origin.only else list(filter(describes_dataset, indexes))
    best = min(map(_precedence, files), default=None)
    configs = [_read(file, indexes) for file in files if _precedence(file) == best]
    config = configs[0] if configs else Config()
    for other in configs[1:]:
        if posixpath.dirname(other.name) != posixpath.dirname(config.name) and other.names == config.names:
            return dataclasses.replace(config, paths={})  # several datasets of the same classes, side by side
        if dataclasses.replace(other, name=config.name) != config:
            raise InputError(f"{config.name} and {other.name} differ. Give the one that you mean as SOURCE.")
    config.names = config.names or _listed_names([part for part in indexes if _names_classes(part.name)])
    config.names = config.names or names_given(settings.classes)
    return config


def _precedence(file: Part) -> tuple[int, bool, bool]:
    return file.name.count("/"), extension(file.name) not in YAML, not file.name.endswith(("data.yaml", "dataset.yaml"))


def _read(file: Part, indexes: list[Part]) -> Config:
    if extension(file.name) in YAML:
        content = load_yaml(file)
    else:
        pairs = (line.partition("=") for line in file.text().splitlines())
        content = {key.strip().lower(): value.strip() for key, _, value in pairs}
    keys = {key: key for key in SPLIT_KEYS} | {key: key[: -len(_OTHER)] for key in content if key.endswith(_OTHER)}
    paths = {safe_split(split): own for key, split in keys.items() if (own := _paths(content.get(key)))}
    config = Config(file.name, paths)
    config.base = "".join(_paths(content.get("path"))[:1])
    if isinstance(stated := content.get("names"), str):  # the path of a list
        name = posixpath.basename(stated.replace("\\", "/"))
        config.names = _listed_names([part for part in indexes if posixpath.basename(part.name) == name])
    else:
        config.names = names_in_yaml(content, file.name)
    if content.get("kpt_shape"):
        _add_keypoints(config, content)
    return config


def _paths(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [path.strip().replace("\\", "/") for path in values if isinstance(path, str) and path not in _NOTHING]


def _listed_names(files: list[Part]) -> dict[int, str]:
    """A tool adds to its list as labelling goes on, so one folder's may be the start of another's."""
    lists = sorted(((read_class_names(file)[0], file.name) for file in files), key=lambda each: -len(each[0]))
    for names, name in lists[1:]:
        if not names.items() <= lists[0][0].items():
            raise InputError(f"{lists[0][1]} and {name} number the classes differently. Remove the one that is wrong.")
    return lists[0][0] if lists else {}


def _add_keypoints(config: Config, content: Json) -> None:
    from transforms_lib.augment.targets import (
        mirrored_order,  # slow to load, and seldom needed
        tell_sides,
    )

    try:
        count, numbers = map(int, content["kpt_shape"])
        flipped = list(map(int, content.get("flip_idx") or ()))
        stated = {str(key): tuple(map(str, names)) for key, names in (content.get("kpt_names") or {}).items()}
        if count < 1 or numbers not in (2, 3) or sorted(flipped) not in ([], list(range(len(flipped)))):
            raise ValueError
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"In {config.name}, kpt_shape must be a count and 2 or 3, flip_idx must have each keypoint's number once, "
            "and kpt_names must be a list for each class. Correct them."
        ) from None
    config.keypoint_shape = count, numbers
    for label, name in config.names.items():
        own = stated.get(str(label)) or stated.get(name) or ()
        agrees = own and (len(own) != len(flipped) or (tell_sides(own) and mirrored_order(own) == flipped))
        config.keypoint_names[label] = own if agrees else _names_for(flipped)


def _names_for(flipped: list[int]) -> tuple[str, ...]:
    """Our flips swap keypoints by `left` and `right` in their names, so these say what flip_idx does."""
    if flipped == _COCO_FLIP:
        return _COCO_KEYPOINTS
    return tuple(
        f"{'point' if other == number else 'left' if number < other else 'right'}_{min(number, other)}"
        for number, other in enumerate(flipped)
    )
