"""Read what is needed of a dataset, once, for both the summary and the page."""

import collections
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from transforms_lib.dataset.manifest import Manifest, load_manifest
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.reports.inspection.counting import SplitCounts
from transforms_lib.reports.inspection.sampling import choose_runs

MOST_REPEATS = 1_000
PARALLEL_READS = 8


class RecordRef(NamedTuple):
    split: str
    position: int


class Inspection(NamedTuple):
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
