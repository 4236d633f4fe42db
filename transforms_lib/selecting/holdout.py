"""Splits carved out of the training split."""

import hashlib
from collections.abc import Collection, Sequence

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.sources.splits import is_training

Holdout = Sequence[tuple[str, float]]


def holdout_point(image_id: str) -> float:
    return int.from_bytes(hashlib.sha256(b"holdout:" + image_id.encode()).digest()[:8]) / 2**64


def held_out_split(image_id: str, holdout: Holdout) -> str | None:
    """From the id alone, so that an image never changes side as the dataset grows."""
    point = holdout_point(image_id)
    for name, fraction in sorted(holdout):
        if point < fraction:
            return name
        point -= fraction
    return None


def carve(sample: Sample, carved: Collection[str], holdout: Holdout) -> Sample:
    """`carved` is what `splits_to_carve` gives."""
    split = sample.split in carved and held_out_split(sample.id, holdout)
    return msgspec.structs.replace(sample, split=split) if split else sample


def own_splits(samples: list[Sample], holdout: Holdout) -> set[str | None]:
    """With None for those that have been held out already."""
    return {None if _is_held_out(sample, holdout) else sample.split for sample in samples}


def _is_held_out(sample: Sample, holdout: Holdout) -> bool:
    return sample.split in dict(holdout) and sample.split == held_out_split(sample.id, holdout)


def splits_to_carve(splits: list[str], holdout: Holdout, begun: bool) -> list[str]:
    """`begun` is whether some samples have been held out already."""
    for name, _ in holdout:
        if name in splits:
            raise InputError(
                f"--holdout {name} would mix with the source's own split {name!r}. "
                "Choose another name, or leave that split out with --split."
            )
    training = splits if len(splits) <= 1 else list(filter(is_training, splits))
    if splits and not training and not begun:
        raise InputError(f"--holdout needs a training split, and these are {', '.join(splits)}. Pick one with --split.")
    return training
