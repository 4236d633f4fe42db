"""The names of splits."""

import re
from collections.abc import Collection, Sequence

from transforms_lib.errors import InputError

_USUAL = re.compile(r"(train|training|trainval|val|valid|validation|dev|test|testing)\d*")
_TRAINING = re.compile(r"(?<![a-z])train", re.IGNORECASE)
_MEANINGS = {"train": "train", "val": "val", "dev": "val", "test": "test"}


def is_usual_split(name: str) -> bool:
    return bool(_USUAL.fullmatch(name.lower()))


def split_named_in(name: str) -> str | None:
    """The usual split name among the words of a file's or folder's name, such as `val` in `lvis_val_100`."""
    return next(filter(is_usual_split, re.split(r"[\W_]+", name.lower())), None)


def safe_split(name: str) -> str:
    """A split's name goes into file names and shell patterns."""
    return re.sub(r"[^\w-]", "_", name)[:64].lstrip("-") or "_"


def is_training(split: str) -> bool:
    return bool(_TRAINING.search(split))


def meaning_of(split: str) -> str:
    """`train`, `val` or `test`, or else the name itself. `default` is CVAT's name for an only split."""
    usual = "train" if split == "default" else split_named_in(split) or ""
    return next((meaning for start, meaning in _MEANINGS.items() if usual.startswith(start)), split)


def refuse_unknown_splits(wanted: Sequence[str], present: Collection[str], source: str) -> None:
    for name in wanted:
        if safe_split(name) not in present:
            raise InputError(f"{source} has no split {name!r}. Give --split one of: {', '.join(sorted(present))}.")
