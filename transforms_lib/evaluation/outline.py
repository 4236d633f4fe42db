"""What decoding must know of the truth. It grows with the classes, and not with the images."""

import collections
import dataclasses
import math
from typing import NamedTuple

from transforms_lib.classes import ClassTable, Use, build_classes, uses_in
from transforms_lib.errors import InputError
from transforms_lib.evaluation.channels import Channels, read_channels
from transforms_lib.evaluation.job import Job
from transforms_lib.records import Object, Sample
from transforms_lib.sources.catalog import Catalog

_IMAGE_ONLY_FAULTS = ("missing_image", "ambiguous_image")  # which leave the annotations whole


@dataclasses.dataclass
class Tally:
    """Of the truth's samples, in a form that adds up in any order."""

    used: set[Use] = dataclasses.field(default_factory=set)
    readable: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # by split
    boxed: set[str] = dataclasses.field(default_factory=set)  # the splits that have a box

    def add(self, sample: Sample) -> None:
        self.used |= uses_in(sample)
        self.readable[sample.split] += sample.listed and is_readable(sample)
        if sample.listed and any(map(is_usable, sample.objects)):
            self.boxed.add(sample.split)

    def merge(self, other: "Tally") -> None:
        self.used |= other.used
        self.readable += other.readable
        self.boxed |= other.boxed


class Outline(NamedTuple):
    catalog: Catalog
    splits: set[str]  # those to score
    images: int
    table: ClassTable
    channels: Channels

    def includes(self, sample: Sample) -> bool:
        return sample.listed and sample.split in self.splits


def outline_truth(job: Job, catalog: Catalog, tally: Tally) -> Outline:
    table = ClassTable(job.classes) if job.classes else build_classes(catalog, tally.used)
    if not job.split and len(catalog.splits) > 1:
        raise InputError(f"{job.source} has several splits. Give --split one of: {', '.join(catalog.splits)}.")
    # A lone JSON file need not name its split as the dataset does.
    splits = {job.split} if job.split in catalog.splits else set(catalog.splits) - dict(job.reading.holdout).keys()
    if not splits & tally.boxed:
        raise no_boxes(job)
    images = job.images if job.classes else sum(tally.readable[split] for split in splits)
    channels = read_channels(job.settings.names, [name for name, _ in real_classes(table)])
    return Outline(catalog, splits, images, table, channels)


def real_classes(table: ClassTable) -> list[tuple[str, int]]:
    """The name and label of each class that has an index, in that order."""
    indexed = sorted((item.index, item.name, item.label) for item in table.classes if item.index is not None)
    return [(name, label) for _, name, label in indexed]


def is_readable(sample: Sample) -> bool:
    return all(note.reason in _IMAGE_ONLY_FAULTS for note in sample.notes)


def is_usable(item: Object) -> bool:
    return item.name is not None and item.box is not None and math.isfinite(sum(item.box))


def no_boxes(job: Job) -> InputError:
    return InputError(f"{job.source} has no boxes to score against. Check --truth and --split.")
