"""Splits carved out of the training split."""

import hashlib
from collections.abc import Sequence

from transforms_lib.errors import InputError
from transforms_lib.sources.splits import is_training

Holdout = Sequence[tuple[str, float]]


def held_out_split(image_id: str, holdout: Holdout) -> str | None:
    """From the id alone, so that an image never changes side as the dataset grows."""
    point = int.from_bytes(hashlib.sha256(b"holdout:" + image_id.encode()).digest()[:8]) / 2**64
    for name, fraction in sorted(holdout):
        if point < fraction:
            return name
        point -= fraction
    return None


def splits_to_carve(splits: list[str], holdout: Holdout) -> list[str]:
    for name, _ in holdout:
        if name in splits:
            raise InputError(
                f"--holdout {name} would mix with the source's own split {name!r}. "
                "Choose another name, or leave that split out with --split."
            )
    training = splits if len(splits) == 1 else list(filter(is_training, splits))
    if not training:
        raise InputError(f"--holdout needs a training split, and these are {', '.join(splits)}. Pick one with --split.")
    return training
