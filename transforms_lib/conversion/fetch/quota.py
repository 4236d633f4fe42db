"""How many URLs `--limit N` needs. They are fetched in its order, in rounds, until N have given an image."""

import collections
import dataclasses
import math
import re
from array import array

import numpy as np

from transforms_lib.conversion.fetch.fetcher import Share, is_pending
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.reasons import NOT_FETCHED
from transforms_lib.parallel.parcels import SAMPLES
from transforms_lib.records import Sample
from transforms_lib.selection.filters import leave_out, turn_of

MARGINS = (1, 1.2, 2, 10)  # of each round, over what should be enough. Beam has no loops
_LEAST_RATE = 0.05  # of links that work, below which the limit may not be reached
_OF_PIXELS = re.compile(r"\b(?:width|height|embedding)\b", re.IGNORECASE)
_FETCHED, _PENDING, _FAILED = range(3)


def wanted_by(job: Job) -> int | None:
    """From each split, where the limit is a number. A holdout, or a filter that comes later, needs some to spare."""
    settings = job.settings
    if not settings.limit or settings.limit.endswith("%"):
        return None
    fractions = [fraction for _, fraction in settings.holdout]
    count = int(settings.limit) / min([*fractions, 1 - sum(fractions)])
    filters = settings.dedupe, settings.min_size, settings.decontaminate, _OF_PIXELS.search(settings.where or "")
    return math.ceil(2 * count + 10 if fractions or any(filters) or job.models.batch_step is not None else count)


def candidates_for(job: Job) -> str | None:
    """The limit on rows that might be fetched."""
    wanted = wanted_by(job)
    return job.settings.limit if wanted is None else str(math.ceil(wanted / _LEAST_RATE) + 100)


@dataclasses.dataclass
class Tally:
    turns: dict[tuple[str, int], array] = dataclasses.field(  # by split and state
        default_factory=lambda: collections.defaultdict(_no_turns)
    )

    @classmethod
    def of(cls, share: Share) -> "Tally":
        tally = cls()
        for sample in SAMPLES.unpack_all(share.parcels):
            if not sample.dropped or _has_failed(sample):
                state = _PENDING if is_pending(sample) else _FAILED if sample.dropped else _FETCHED
                tally.turns[sample.split, state].append(turn_of(sample.id))
        return tally

    def merge(self, other: "Tally") -> None:
        for key, turns in other.turns.items():
            self.turns[key].extend(turns)

    def last_turns(self, wanted: int, margin: float) -> dict[str, int]:
        """For each split, the turn by which it should have so many images. With no end to the margin: does have."""
        last = {}
        for split in {split for split, _ in self.turns}:
            fetched, pending, failed = (self.turns[split, state] for state in (_FETCHED, _PENDING, _FAILED))
            rate = max(_LEAST_RATE, (len(fetched) + 1) / (len(fetched) + len(failed) + 1))
            turns = np.frombuffer(fetched + pending, np.uint64)
            order = turns.argsort()
            expected = np.cumsum(np.where(order < len(fetched), 1, rate / margin))
            if (place := expected.searchsorted(wanted)) < len(turns):
                last[split] = int(turns[order[place]])
        return last

    def count_due(self, last_turns: dict[str, int]) -> int:
        pending = ((split, turns) for (split, state), turns in self.turns.items() if state == _PENDING)
        return sum(turn <= last_turns.get(split, math.inf) for split, turns in pending for turn in turns)


def _no_turns() -> array:
    return array("Q")


def _has_failed(sample: Sample) -> bool:
    return any(note.reason in NOT_FETCHED for note in sample.notes)


def within_quota(sample: Sample, last_turns: dict[str, int]) -> Sample:
    """What was fetched to spare is left out with the rest, so the result does not depend on the rounds."""
    if is_pending(sample) or turn_of(sample.id) > last_turns.get(sample.split, math.inf):
        return leave_out(sample, "over_limit", "its split is full by --limit")
    return sample
