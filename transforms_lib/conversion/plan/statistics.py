"""All that planning needs to know of the samples, in a form that adds up in any order."""

import collections
import dataclasses
import hashlib
import operator
from collections.abc import Iterator
from typing import Any

from transforms_lib.conversion.fields import FieldKinds
from transforms_lib.conversion.fingerprints import encode_sample
from transforms_lib.conversion.plan.layout import bucket_of
from transforms_lib.conversion.plan.sizes import Probe, Unsized, stored_bytes
from transforms_lib.conversion.reasons import MISSING, was_listed
from transforms_lib.dataset.manifest import Contents, ReasonCount
from transforms_lib.records import Sample
from transforms_lib.selection.classes import Use, uses_in
from transforms_lib.selection.filters import FILTERED
from transforms_lib.selection.strata import classes_in
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.splits import is_training
from transforms_lib.sources.survey import box_traits

_SEGMENTATION = operator.attrgetter("segmentation")


@dataclasses.dataclass
class SplitStatistics:
    read: int = 0
    objects: int = 0
    aside: int = 0  # already dropped
    found: int = 0  # with an image file
    absent: int = 0  # whose image is known to be missing
    new_bytes: int = 0
    unsized: Unsized = dataclasses.field(default_factory=Unsized)  # among the new
    annotations_digest: int = 0  # sums of hashes
    images_digest: int = 0
    buckets: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # of new samples
    numbers_as_names: int = 0  # images whose first class is called by a number
    other_names: int = 0
    kept: int = 0  # which keep the shard that they have in the dataset that is reused
    classes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # only with a holdout


@dataclasses.dataclass
class DatasetStatistics:
    splits: dict[str, SplitStatistics] = dataclasses.field(default_factory=dict)
    used: set[Use] = dataclasses.field(default_factory=set)
    present: set[str] = dataclasses.field(default_factory=set)  # `box_traits`, and the fields of Contents
    keypoints: int = 0
    most_objects: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # by split
    fields: FieldKinds = dataclasses.field(default_factory=FieldKinds)
    keypoint_names: set[tuple[str, tuple[str, ...]]] = dataclasses.field(default_factory=set)  # with the class
    drops: dict[str, str] = dataclasses.field(default_factory=dict)  # an example of each reason
    drop_counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    words: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    training_words: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    probe: Probe = dataclasses.field(default_factory=Probe)  # only in a dry run

    def add(self, sample: Sample, settings: Settings) -> None:
        split = self.splits.get(sample.split) or self.splits.setdefault(sample.split, SplitStatistics())
        split.read += sample.listed
        split.objects += sample.objects_read or 0
        split.found += sample.image is not None
        annotations, images = encode_sample(sample)
        split.annotations_digest += int.from_bytes(hashlib.blake2b(annotations, digest_size=16).digest())
        split.images_digest += int.from_bytes(hashlib.blake2b(images, digest_size=16).digest())
        self.used |= uses_in(sample)
        if sample.dropped:
            split.aside += 1
            for note in sample.notes:
                if note.action == "dropped_image":
                    self._add_drop(note.reason, f"{sample.split}/{sample.id}: {note.detail}")
                    if note.reason == MISSING:
                        split.absent += 1
                        self.probe.add_absent(sample)
                    elif note.reason in FILTERED:  # so that a subset has the numbers of the whole
                        self.used.update((name, None) for name in sample.classes)
                    self.drop_counts[note.reason] += 1
            return
        self.most_objects[sample.split] = max(self.most_objects[sample.split], len(sample.objects))
        if sample.words:
            words = [word for caption in sample.words for word in caption]
            self.words.update(words)
            self.training_words.update(words if is_training(sample.split) else ())
        bucket, guess = bucket_of(sample.id, settings.seed), stored_bytes(sample, settings)
        if settings.dry_run:
            self.probe.add(sample, guess, bucket)
        if settings.holdout:
            split.classes.update(classes_in(sample, settings))
        split.absent += not was_listed(sample.image)
        if sample.previous_shard is None:
            split.buckets[bucket] += 1
            split.new_bytes += guess
            split.unsized.add(sample, settings)
        else:
            split.kept += 1
        if classes := sample.classes:
            self.used.update((name, None) for name in classes)
        if name := classes[0] if classes else sample.objects and sample.objects[0].name:
            split.numbers_as_names += name.isdigit()
            split.other_names += not name.isdigit()
        self.fields.add(sample.split, sample)
        self.keypoint_names.update(sample.keypoint_names.items())
        self.present.update(self._traits(sample))

    def _traits(self, sample: Sample) -> Iterator[str]:
        if sample.captions:
            yield "captions"
        if sample.classes:
            yield "image_labels"
        if sample.class_names:
            yield "multi_label"
        if sample.class_mask:
            yield "class_masks"
        if sample.wide_mask:
            yield "wide_masks"
        if "masks" not in self.present and any(map(_SEGMENTATION, sample.objects)):
            yield "masks"
        yield from box_traits(sample, self.present)
        for item in sample.objects:
            if item.corners:
                yield from ("corners", "masks")  # which can be drawn from them
            if item.keypoints:
                self.keypoints = max(self.keypoints, len(item.keypoints) // 3)

    def _add_drop(self, reason: str, example: str) -> None:
        self.drops[reason] = min(example, self.drops.get(reason, example))

    def merge(self, other: "DatasetStatistics") -> None:
        for name, theirs in other.splits.items():
            ours = self.splits.setdefault(name, SplitStatistics())
            for field in dataclasses.fields(SplitStatistics):
                _add_field(ours, theirs, field.name)
        self.used |= other.used
        self.most_objects |= other.most_objects
        for name in ("drop_counts", "words", "training_words"):
            _add_field(self, other, name)
        self.probe.merge(other.probe)
        self.present |= other.present
        self.fields.merge(other.fields)
        self.keypoint_names |= other.keypoint_names
        self.keypoints = max(self.keypoints, other.keypoints)
        for reason, example in other.drops.items():
            self._add_drop(reason, example)

    def contents(self, with_masks: bool) -> Contents:
        """Less the types of the fields."""
        present = self.present if with_masks else self.present - {"masks"}
        switches: dict[str, Any] = dict.fromkeys(present.intersection(Contents.__struct_fields__), True)
        return Contents(**switches, keypoints=self.keypoints)

    @property
    def filtered(self) -> list[ReasonCount]:
        reasons = sorted(FILTERED.intersection(self.drops))
        return [
            ReasonCount("dropped_image", reason, self.drop_counts[reason], self.drops[reason]) for reason in reasons
        ]


def _add_field(total: object, other: object, name: str) -> None:
    ours, theirs = getattr(total, name), getattr(other, name)
    if isinstance(ours, collections.Counter):
        ours.update(theirs)  # whereas `+` goes through all of its own too
    else:
        setattr(total, name, ours + theirs)
