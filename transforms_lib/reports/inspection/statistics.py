"""Read a sample of a dataset once, and count what both the summary and the page need.

A shard's order follows a hash of the ids, so neighbours are as good as a random draw, and come in one request.
"""

import collections
import dataclasses
import functools
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from transforms_lib.dataset.manifest import Manifest, load_manifest
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.record import Record
from transforms_lib.images.resizing import void_of
from transforms_lib.reports.record_pictures import visible_image
from transforms_lib.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from transforms_lib.reports.ledger import Ledger

MOST_RECORDS = 5_000
MOST_BYTES = 400_000_000
MOST_DECODED = 200
_FEWEST_RECORDS = 50  # however large they are
_RUNS = 25
_CANDIDATES_IN_A_RUN = 40
EXAMPLES_OF_A_CLASS = 3
MOST_REPEATS = 1_000
PARALLEL_READS = 8


class Run(NamedTuple):
    positions: range
    decoded: int  # how many of the first have their pixels measured


def choose_runs(dataset: Dataset, read_all: bool) -> list[Run]:
    """Runs of neighbouring records, spread evenly over the split."""
    total = len(dataset)
    wanted = total if read_all else min(total, _affordable(dataset))
    decoded = total if read_all else min(wanted, MOST_DECODED)
    count = min(_RUNS, wanted)
    runs = []
    for number in range(count):
        read, skipped = _part(wanted, number, count), _part(total - wanted, number, count)
        positions = range(read.start + skipped.start, read.stop + skipped.start)
        runs.append(Run(positions, read.stop * decoded // wanted - read.start * decoded // wanted))
    return runs


def _affordable(dataset: Dataset) -> int:
    stored = sum(shard.bytes for shard in dataset.shards)
    within_budget = math.floor(MOST_BYTES * len(dataset) / max(stored, 1))
    return min(MOST_RECORDS, max(within_budget, _FEWEST_RECORDS))


def _part(total: int, number: int, parts: int) -> range:
    return range(total * number // parts, total * (number + 1) // parts)


@dataclasses.dataclass
class SplitCounts:
    records: int = 0
    decoded: int = 0
    unknown_tokens: int = 0
    classes: Counter[int] = field(default_factory=Counter)  # objects by label; images, for class folders
    mask_images: Counter[int] = field(default_factory=Counter)  # by label, those whose class mask has it
    mask_pixels: Counter[int] = field(default_factory=Counter)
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
            pixels = _mask_pixels(record)
            tally._count(record, pixels)
            if dataset.vocabulary:
                tally._count_tokens(record, dataset.vocabulary)
            if number < run.decoded:
                tally.levels += _count_levels(record, dataset)
            if number < _CANDIDATES_IN_A_RUN:
                tally.candidates.append((run.positions[number], _traits(record)))
            for label, share in _class_shares(record, pixels).items():
                keep = heapq.heappush if len(largest[label]) < EXAMPLES_OF_A_CLASS else heapq.heappushpop
                keep(largest[label], (share, label, run.positions[number]))
        tally.examples = [example for examples in largest.values() for example in examples]
        return tally

    def __add__(self, other: "SplitCounts") -> "SplitCounts":
        return SplitCounts(*(getattr(self, item.name) + getattr(other, item.name) for item in dataclasses.fields(self)))

    def _count(self, record: Record, pixels: dict[int, int]) -> None:
        about = record.annotation
        self.mask_images.update(pixels.keys())
        self.mask_pixels.update(pixels)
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


def _mask_pixels(record: Record) -> dict[int, int]:
    """Of each label in the class mask, but for the void."""
    if record.class_mask is None:
        return {}
    values = record.class_mask.ravel()
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]), values.size - 1)  # runs are far fewer than pixels
    counts = np.bincount(values[ends], np.diff(ends, prepend=-1))[: void_of(values)]
    return {label: int(counts[label]) for label in np.flatnonzero(counts).tolist()}


def _count_levels(record: Record, dataset: Dataset) -> np.ndarray:
    """(3, 256): how many pixels have each level of red, green and blue. Padding is left out."""
    about = record.annotation
    left, top = (max(0, round(offset)) for offset in about.offset)
    content = visible_image(record, dataset).crop((left, top, left + about.content_width, top + about.content_height))
    return np.reshape(content.histogram(), (3, 256))


def _class_shares(record: Record, pixels: dict[int, int]) -> dict[int, float]:
    """For each label, how much of the image its largest object, or its part of the class mask, fills."""
    about = record.annotation
    shares = {label: count / (about.width * about.height) for label, count in pixels.items()}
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


class RecordRef(NamedTuple):
    split: str
    position: int


@dataclasses.dataclass(frozen=True)
class Inspection:
    path: str
    manifest: Manifest
    datasets: dict[str, Dataset]
    tallies: dict[str, SplitCounts]
    repeats: list[list[RecordRef]]  # for an image that several splits hold, its first place in each

    @classmethod
    def of(cls, path: str, read_all: bool) -> "Inspection":
        manifest = load_manifest(path)
        datasets = {name: open_dataset(path, name) for name in manifest.splits}
        tallies = {name: _tally(dataset, read_all) for name, dataset in datasets.items()}
        return cls(path, manifest, datasets, tallies, _repeats(datasets) if manifest.repeated_across_splits else [])

    @functools.cached_property
    def ledger(self) -> "Ledger":
        from transforms_lib.reports.ledger import Ledger  # pyarrow is slow to load, and a summary seldom needs it

        return Ledger.whole(next(iter(self.datasets.values())).snapshot)

    def id_at(self, place: RecordRef) -> str:
        return self.datasets[place.split].ids.id[place.position]


def _tally(dataset: Dataset, read_all: bool) -> SplitCounts:
    with ThreadPoolExecutor(PARALLEL_READS) as threads:
        return sum(
            threads.map(functools.partial(SplitCounts.of, dataset), choose_runs(dataset, read_all)), SplitCounts()
        )


def _repeats(datasets: dict[str, Dataset]) -> list[list[RecordRef]]:
    holders = collections.Counter(digest for dataset in datasets.values() for digest in set(dataset.ids.digest))
    repeated = sorted(digest for digest, count in holders.items() if count > 1)[:MOST_REPEATS]
    places: dict[str, dict[str, RecordRef]] = {digest: {} for digest in repeated}
    for name, dataset in datasets.items():
        for position, digest in enumerate(dataset.ids.digest):
            if digest in places:
                places[digest].setdefault(name, RecordRef(name, position))
    return [list(copies.values()) for copies in places.values()]
