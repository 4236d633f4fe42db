"""Counts over the records that were read, which stay small however many there are."""

import dataclasses
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import field

import numpy as np

from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.reports.inspection.pixels import count_levels, mask_shares
from transforms_lib.reports.inspection.sampling import Run
from transforms_lib.text.vocabulary import Vocabulary

_CANDIDATES_IN_A_RUN = 40
EXAMPLES_OF_A_CLASS = 3


@dataclasses.dataclass
class SplitCounts:
    records: int = 0
    decoded: int = 0
    unknown_tokens: int = 0
    classes: Counter[int] = field(default_factory=Counter)  # objects by label; images, for class folders
    objects_per_image: Counter[int] = field(default_factory=Counter)
    box_sizes: Counter[int] = field(default_factory=Counter)  # square root of the area, rounded down
    box_shapes: Counter[int] = field(default_factory=Counter)  # log2 of width over height, rounded
    caption_lengths: Counter[int] = field(default_factory=Counter)
    image_sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    levels: np.ndarray = field(default_factory=lambda: np.zeros((3, 256), np.int64))
    candidates: list[tuple[int, set[Hashable]]] = field(default_factory=list)  # a position, and what it would show
    examples: list[tuple[float, int, int]] = field(default_factory=list)  # a class's share of an image, label, position

    @classmethod
    def of(cls, dataset: Dataset, run: Run) -> "SplitCounts":
        tally = cls(records=len(run.positions), decoded=run.decoded)
        largest: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
        for number, record in enumerate(dataset.read(run.positions)):
            tally._count(record)
            if dataset.vocabulary:
                tally._count_tokens(record, dataset.vocabulary)
            if number < run.decoded:
                tally.levels += count_levels(record, dataset)
            if number < _CANDIDATES_IN_A_RUN:
                tally.candidates.append((run.positions[number], _traits(record)))
            for label, share in _class_shares(record, with_mask=number < run.decoded).items():
                keep = heapq.heappush if len(largest[label]) < EXAMPLES_OF_A_CLASS else heapq.heappushpop
                keep(largest[label], (share, label, run.positions[number]))
        tally.examples = [example for examples in largest.values() for example in examples]
        return tally

    def __add__(self, other: "SplitCounts") -> "SplitCounts":
        return SplitCounts(*(getattr(self, item.name) + getattr(other, item.name) for item in dataclasses.fields(self)))

    def _count(self, record: Record) -> None:
        about = record.annotation
        self.classes.update(record.labels.tolist())
        self.objects_per_image[len(about.objects)] += 1
        self.image_sizes[about.width, about.height] += 1
        for x1, y1, x2, y2 in (item.box for item in about.objects):
            # TFRecord's float32 fractions would put a side of exactly 32 on either side of it.
            width, height = (max(round(side, 2), 0.01) for side in (x2 - x1, y2 - y1))
            self.box_sizes[int(math.sqrt(width * height))] += 1
            self.box_shapes[round(math.log2(width / height))] += 1

    def _count_tokens(self, record: Record, vocabulary: Vocabulary) -> None:
        ends = vocabulary.bos_token_id, vocabulary.eos_token_id
        for tokens in record.tokens:
            self.caption_lengths[sum(token not in ends for token in tokens)] += 1
            self.unknown_tokens += tokens.count(vocabulary.unk_token_id)


def _class_shares(record: Record, with_mask: bool) -> dict[int, float]:
    """For each label, how much of the image its largest object fills."""
    about, shares = record.annotation, mask_shares(record) if with_mask else {}
    for item in about.objects:
        share = 0 if item.crowd else item.area / (about.width * about.height)
        shares[item.label] = max(shares.get(item.label, 0), share)
    return shares | dict.fromkeys(record.image_labels, 1)


def _traits(record: Record) -> set[Hashable]:
    objects = record.annotation.objects
    kinds = {
        "keypoints": any(item.keypoints and any(item.keypoints) for item in objects),
        "class mask": record.encoded.class_mask,
        "crowd": any(item.crowd for item in objects),
        "empty": not objects,
    }
    return {*record.labels.tolist(), *(kind for kind, present in kinds.items() if present)}
