"""Which records of a split to read.

A shard's order follows a hash of the ids, so neighbours are as good as a random draw, and come in one request.
"""

import math
from typing import NamedTuple

from transforms_lib.dataset.reader import Dataset

MOST_RECORDS = 5_000
MOST_BYTES = 400_000_000
MOST_DECODED = 200
_FEWEST_RECORDS = 50  # however large they are
_RUNS = 25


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
