"""The names of splits, and the split that a path names."""

import functools
import itertools
import re
from collections.abc import Collection, Sequence

from transforms_lib.errors import InputError

_WORDS = "train|training|trainval|val|valid|validation|dev|test|testing|eval|evaluation|holdout|heldout"
_USUAL = re.compile(rf"(?:{_WORDS})\d*")
_JOINED = re.compile(rf"({_WORDS})(sets?|data|images|imgs)")  # as in `testset`
_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_ONE_WORD = re.compile(r"(hold|held|dev|train)[\W_]?(out|kit|(?-i:(?<=[a-z])V)al)(?![a-z])|JPEGImages", re.IGNORECASE)
_TRAINING = re.compile(r"(?<![a-z])(?i:train)|(?<=[a-z])Train")
_MEANINGS = {"train": "train", "val": "val", "dev": "val", "test": "test"}


def is_usual_split(name: str) -> bool:
    return bool(_USUAL.fullmatch(name.lower()))


def words_in(name: str) -> list[str]:
    """In lower case, however they are joined: `seg_train`, `TrainData` or `testset`."""
    words = _BREAK.split(_ONE_WORD.sub(lambda match: re.sub(r"[\W_]", "", match[0].lower()), name))
    return _JOINED.sub(r"\1 \2", " ".join(words).lower()).split()


@functools.lru_cache(maxsize=4096)
def split_named_in(name: str) -> str | None:
    """The usual split name among the words of a file's or folder's name, such as `val` in `lvis_val_100`."""
    return next(filter(is_usual_split, words_in(name)), None)


def split_of(path: str, ignored: Collection[str] = ()) -> str:
    """The split that a file's name tells, or else a folder above it. Empty where none does.

    A folder's path ends in a slash. `ignored` has the paths of folders in whose names a split's word means nothing.
    """
    *folders, file_name = path.split("/")
    whole = (name.lower() for name in reversed(folders) if is_usual_split(name))
    depths = (depth for depth in reversed(range(len(folders))) if "/".join(folders[: depth + 1]) not in ignored)
    within = (split_named_in(folders[depth]) for depth in depths)
    return next(filter(None, itertools.chain([split_named_in(file_name)], whole, within)), "")


def stated_split(name: str) -> str:
    """As a row or an element gives it."""
    name = name.strip()
    return name.lower() if is_usual_split(name) or not name else safe_split(name)


def safe_split(name: str) -> str:
    """A split's name goes into file names and shell patterns."""
    return re.sub(r"[^\w-]", "_", name)[:64].lstrip("-") or "_"


def is_training(split: str) -> bool:
    return bool(_TRAINING.search(split))


def meaning_of(split: str) -> str:
    """`train`, `val` or `test`, or else the name itself. `default` is CVAT's name for an only split."""
    usual = "train" if split == "default" else split_named_in(split) or ""
    return next((meaning for start, meaning in _MEANINGS.items() if usual.startswith(start)), split)


def standing_of(split: str) -> int:
    """Of two copies of an image, the one in the split of the lower standing is kept."""
    meaning = meaning_of(split)
    return 3 if is_training(meaning) else {"test": 0, "val": 1}.get(meaning, 2)


def are_apart(one: str, other: str) -> bool:
    """Whether no image should be in both. `trainval` overlaps others, and so may a split of an unknown name."""
    words = [split_named_in(name) or "trainval" for name in (one, other)]
    return meaning_of(one) != meaning_of(other) and not any(word.startswith("trainval") for word in words)


def refuse_unknown_splits(wanted: Sequence[str], present: Collection[str], source: str) -> None:
    for name in wanted:
        if safe_split(name) not in present:
            raise InputError(f"{source} has no split {name!r}. Give --split one of: {', '.join(sorted(present))}.")
