"""Splits carved out of the training split. Images go to a side in groups, so that no picture is on two."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.selection.filters import as_copy_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.reading import value_of
from transforms_lib.sources.splits import is_training

Holdout = Sequence[tuple[str, float]]
TRAINING = ""  # the side of what is not held out

_AUGMENTED = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{20,32}\.\w+$")  # Roboflow's copies of one photograph


def holdout_point(group: str) -> float:
    return int.from_bytes(hashlib.sha256(b"holdout:" + group.encode()).digest()[:8]) / 2**64


def side_by_chance(group: str, holdout: Holdout) -> str:
    """From the group alone, so that it never changes side as the dataset grows."""
    point = holdout_point(group)
    for name, fraction in sorted(holdout):
        if point < fraction:
            return name
        point -= fraction
    return TRAINING


def stated_group(sample: Sample, settings: Settings) -> str:
    """By --group-by, or empty."""
    if field := settings.group_field:
        return sample.group or value_of(sample, field)
    return group_in_name(settings.group_by, sample.file_name, sample.id) if settings.group_by else ""


def group_in_name(expression: str, file_name: str, image_id: str) -> str:
    """The expression's first group, in the file's own name, or else its path, or else the id. Or empty."""
    found = (re.search(expression, name) for name in (posixpath.basename(file_name), file_name, image_id))
    return next((match[1] for match in found if match and match[1]), "")


def group_of(sample: Sample, settings: Settings) -> str:
    if settings.group_by and (stated := stated_group(sample, settings)):
        return f"group:{stated}"
    return f"photograph:{match[1]}" if (match := _AUGMENTED.search(sample.file_name)) else sample.id


class Sides(NamedTuple):
    carved: Collection[str]  # as `splits_to_carve` gives them
    known: Mapping[str, str]  # the sides of those groups that are not left to chance
    settings: Settings

    def split_of(self, split: str, group: str) -> str:
        if split not in self.carved:
            return split
        side = self.known.get(group)
        if side is None and not self.settings.stratify:
            side = side_by_chance(group, self.settings.holdout)
        return side or split


def carve(sample: Sample, sides: Sides) -> Sample:
    if betters := [(sides.split_of(split, group), own, group) for split, own, group in sample.copy_of]:
        sample = as_copy_of(sample, betters)
    return replace(sample, split=sides.split_of(sample.split, group_of(sample, sides.settings)))


def splits_in(samples: list[Sample]) -> set[str]:
    return {sample.split for sample in samples}


def splits_to_carve(splits: Collection[str], holdout: Holdout) -> list[str]:
    for name, _ in holdout:
        if name in splits:
            raise InputError(
                f"--holdout {name} would mix with the source's own split {name!r}. "
                "Choose another name, or leave that split out with --split."
            )
    training = sorted(splits if len(splits) <= 1 else filter(is_training, splits))
    if splits and not training:
        names = ", ".join(sorted(splits))
        raise InputError(f"--holdout needs a training split, and these are {names}. Pick one with --split.")
    return training
