"""The names of splits, and which images belong to a held-out one."""

import hashlib
import re
from collections.abc import Collection, Sequence

from transforms_lib.errors import InputError

_USUAL = re.compile(r"(train|training|trainval|val|valid|validation|dev|test|testing)\d*")
_TRAINING = re.compile(r"(?<![a-z])train", re.IGNORECASE)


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


def choose_splits(wanted: Sequence[str], present: Collection[str], source: str) -> list[str]:
    for name in wanted:
        if safe_split(name) not in present:
            raise InputError(f"{source} has no split {name!r}. Give --split one of: {', '.join(sorted(present))}.")
    return sorted({safe_split(name) for name in wanted} or present)


def splits_to_carve(splits: Sequence[str], holdout: Sequence[tuple[str, float]]) -> list[str]:
    """The splits that give up images to `holdout`."""
    if not holdout:
        return []
    for name, _ in holdout:
        if name in splits:
            raise InputError(
                f"--holdout {name} would mix with the source's own split {name!r}. "
                "Choose another name, or leave that split out with --split."
            )
    training = list(splits) if len(splits) == 1 else list(filter(is_training, splits))
    if not training:
        raise InputError(f"--holdout needs a training split, and these are {', '.join(splits)}. Pick one with --split.")
    return training


def held_out_split(image_id: str, holdout: Sequence[tuple[str, float]]) -> str | None:
    """From the id alone, so that an image never changes side as the dataset grows."""
    point = int.from_bytes(hashlib.sha256(b"holdout:" + image_id.encode()).digest()[:8]) / 2**64
    for name, fraction in sorted(holdout):
        if point < fraction:
            return name
        point -= fraction
    return None
