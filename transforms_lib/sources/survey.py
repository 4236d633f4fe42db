"""Evidence about a source, which is gathered as it is read and adds up in any order. `decisions.py` weighs it."""

import bisect
import collections
import dataclasses
import operator
import zlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.records import Object, Sample
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, extension
from transforms_lib.storage.base import File

LARGEST_FRACTION = 1.5  # with room for a box that is over the edge
UNSIZED = "unsized"
_SLACK = 2  # pixels, by which a sound box may cross an edge
_OBJECTS_AN_IMAGE = 3  # so that no crowded image outvotes the rest
_EXAMPLES = 64
_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")  # which have 8 bits, and no alpha
_CROWD, _SEGMENTATION = operator.attrgetter("crowd"), operator.attrgetter("segmentation")

Counts = collections.Counter[str]


class Example(NamedTuple):
    rank: tuple[int, str, str]
    image: File
    objects: list[Object]


@dataclasses.dataclass
class Survey:
    counts: dict[str, Counts] = dataclasses.field(default_factory=lambda: collections.defaultdict(Counts))  # by split
    # A fair sample of the images of each extension, and of those whose boxes come with no size.
    examples: dict[str, list[Example]] = dataclasses.field(default_factory=dict)
    stated_folders: set[str] = dataclasses.field(default_factory=set)  # as in `FolderNames`
    keypoints: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # a class, and the name of a point
    split_values: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # an unread column, and a split or ""
    class_lists: set[str] = dataclasses.field(default_factory=set)  # the cells of a column such as `labels`
    shard_records: set[tuple[str, int]] = dataclasses.field(default_factory=set)  # a split, and a whole shard's count
    cut_shards: set[tuple[str, str, int]] = dataclasses.field(default_factory=set)  # split, name and records read
    assumes_box_format: bool = False  # whether four numbers were taken for x, y, width, height with no word of it

    @classmethod
    def merged(cls, surveys: Iterable["Survey"]) -> "Survey":
        total = cls()
        for survey in surveys:
            for split, counts in survey.counts.items():
                total.counts[split].update(counts)
            for kind, examples in survey.examples.items():
                total.examples[kind] = sorted(total.examples.get(kind, []) + examples, key=_rank)[:_EXAMPLES]
            for name in vars(total).keys() - {"counts", "examples"}:
                setattr(total, name, operator.ior(getattr(total, name), getattr(survey, name)))
        return total

    @property
    def total(self) -> Counts:
        return sum(self.counts.values(), Counts())

    def add(self, sample: Sample, weighs_boxes: bool) -> None:
        if sample.image and not sample.file_name.lower().endswith(_JPEG):
            suffix = extension(sample.file_name)
            self._offer(suffix if suffix in IMAGE_EXTENSIONS else "", sample, [])
        if not (objects := sample.objects):
            return
        counts, first = self.counts[sample.split], objects[:_OBJECTS_AN_IMAGE]
        counts["objects"] += len(objects)
        if crowds := sum(map(_CROWD, objects)):
            counts["crowds"] += crowds
        if any(map(_SEGMENTATION, objects)):
            counts["outlines"] += 1
        if objects[-1].score is not None or first[0].score is not None:
            counts["scored"] += sum(item.score is not None and 0 <= item.score < 1 for item in objects)
        if weighs_boxes:
            weigh_boxes(counts, first, sample.width, sample.height)
            if not (sample.width and sample.height):
                self._offer(UNSIZED, sample, first)

    def _offer(self, kind: str, sample: Sample, objects: list[Object]) -> None:
        examples, rank = self.examples.setdefault(kind, []), (zlib.crc32(sample.id.encode()), sample.id, sample.split)
        if sample.image and sample.image.path and (len(examples) < _EXAMPLES or rank < examples[-1].rank):
            bisect.insort(examples, Example(rank, sample.image, objects), key=_rank)
            del examples[_EXAMPLES:]


def _rank(example: Example) -> tuple[int, str, str]:
    return example.rank


def weigh_boxes(counts: Counts, objects: list[Object], width: int, height: int) -> None:
    """Count what speaks for each meaning of their numbers, which were read as x, y, width and height."""
    for item in objects:
        if not item.box:
            continue
        x, y, right, bottom = item.box
        third, fourth = right - x, bottom - y
        if third > LARGEST_FRACTION or max(fourth, x, y) > LARGEST_FRACTION:
            counts["pixels"] += 1
        elif third <= 0 or fourth <= 0:
            pass  # an empty box tells nothing
        elif any(value % 1 > 0 for value in item.box):
            counts["fractions"] += 1
        else:
            counts["either"] += 1  # as 0, 0, 1, 1
        if x < third and y < fourth:
            counts["xyxy"] += not width or (third <= width + _SLACK and fourth <= height + _SLACK)
            if item.area and _is_near(item.area, (third - x) * (fourth - y)):
                counts["area of xyxy"] += not _is_near(item.area, third * fourth)
        if third <= 2 * (x + _SLACK) and fourth <= 2 * (y + _SLACK):
            counts["cxcywh"] += not width or (x + third / 2 <= width + _SLACK and y + fourth / 2 <= height + _SLACK)
        if width and (right > width + _SLACK or bottom > height + _SLACK):
            counts["over the edge"] += 1


def _is_near(area: float, other: float) -> bool:
    return abs(area - other) <= 0.01 * area + 0.5


def box_traits(sample: Sample, known: Collection[str]) -> tuple[str, ...]:
    """To add to those that are known of its source."""
    if not sample.objects or sample.normalized or "pixel boxes" in known:
        return ()
    return ("boxes" if all(_within_one(item.box) for item in sample.objects if item.box) else "pixel boxes",)


def refuse_normalised(source: str, traits: Collection[str]) -> None:
    if "boxes" in traits and "pixel boxes" not in traits:
        raise InputError(
            f"Every box in {source} lies within 0-1, so they look normalised, and pixels are expected. "
            "Multiply them by each image's width and height, or export them again."
        )


def _within_one(box: tuple[float, float, float, float]) -> bool:
    """As corner and size, since a normalised COCO box may end past 1, and with room for a box over the edge."""
    return max(box[0], box[1], box[2] - box[0], box[3] - box[1]) <= 1.01
