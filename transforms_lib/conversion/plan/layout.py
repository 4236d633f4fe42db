"""Which shard a sample goes to, where in it, and under which WebDataset key.

A sample's rank follows a seeded hash of its id. Counts for each bucket of hashes give every bucket's
first rank, so no worker sorts a whole split: a bucket goes to each shard that its ranks reach, and
the shard keeps its own.
"""

import bisect
import collections
import hashlib
import itertools
import math
import struct
from array import array
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from transforms_lib.dataset.formats.webdataset import record_key
from transforms_lib.errors import InputError
from transforms_lib.records import Sample

SHARD_BYTES = 190_000_000  # at most, by estimate; so a split of two shards or more has at least half that in each
BUCKETS = 1 << 16
_ASIDE_GROUP = 50_000
_TYPED_FROM = 3  # readers that guess types look at no fewer records than this
Holder = tuple[str, str]  # split, id


def order_key(image_id: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{image_id}".encode()).digest()


def bucket_of(image_id: str, seed: int) -> int:
    return int.from_bytes(order_key(image_id, seed)[:2])


class SplitLayout(msgspec.Struct):
    """Shards are numbered from 0. Samples that are already dropped go to groups numbered down from -1."""

    seed: int
    kept_shards: int  # from the dataset that is reused
    new_shards: int
    aside_groups: int
    new_samples: int
    # Packed, since Beam weighs a side input by visiting every object in it.
    buckets: bytes  # those that have samples, in order
    first_ranks: bytes  # of each of those, and last the total

    @classmethod
    def of(cls, counts: Mapping[int, int], aside: int, kept_shards: int, new_shards: int, seed: int) -> "SplitLayout":
        buckets = sorted(counts)
        ranks = array("Q", itertools.accumulate(map(counts.__getitem__, buckets), initial=0))
        groups, packed = math.ceil(aside / _ASIDE_GROUP), (array("H", buckets).tobytes(), ranks.tobytes())
        return cls(seed, kept_shards, min(new_shards, ranks[-1]), groups, ranks[-1], *packed)

    def to_json(self) -> bytes:
        """With a rank for every bucket, which is the form on which the fingerprints of stored plans rest."""
        places = np.frombuffer(self.buckets, np.uint16).searchsorted(np.arange(BUCKETS + 1))
        values = msgspec.structs.asdict(self) | {"first_ranks": np.frombuffer(self.first_ranks, "Q")[places].tobytes()}
        return msgspec.json.encode({name: value for name, value in values.items() if name != "buckets"})

    @property
    def shards(self) -> int:
        return self.kept_shards + self.new_shards

    @property
    def numbers(self) -> range:
        return range(-self.aside_groups, self.shards)

    def destinations(self, sample: Sample) -> Iterable[int]:
        if sample.dropped:
            return [-1 - bucket_of(sample.id, 0) % self.aside_groups]
        if sample.previous_shard is not None:
            return [sample.previous_shard]
        first, end = self._bucket_ranks(sample)
        return range(self._shard_of(first), self._shard_of(end - 1) + 1)

    def arrange(self, number: int, arrived: Iterable[Sample]) -> list[Sample]:
        """The shard's own samples, in order, from all that `destinations` sent to it."""
        samples = sorted(arrived, key=lambda sample: (order_key(sample.id, self.seed), sample.file_name))
        if number < 0:
            return samples
        _refuse_repeats(samples)
        if number >= self.kept_shards:
            first_rank, _ = self._bucket_ranks(samples[0])
            samples = [sample for rank, sample in enumerate(samples, first_rank) if self._shard_of(rank) == number]
        return _lead_with_full_records(samples)

    def _bucket_ranks(self, sample: Sample) -> tuple[int, ...]:
        """The first rank of the sample's bucket, and that of the next."""
        place = bisect.bisect_left(memoryview(self.buckets).cast("H"), bucket_of(sample.id, self.seed))
        return struct.unpack_from("2Q", self.first_ranks, 8 * place)

    def _shard_of(self, rank: int) -> int:
        return self.kept_shards + rank * self.new_shards // self.new_samples


def _refuse_repeats(samples: list[Sample]) -> None:
    for one, other in itertools.pairwise(samples):
        if one.id == other.id:
            raise InputError(
                f"In split {one.split!r}, id {one.id} stands for both {one.file_name} and {other.file_name}. "
                "Give each an id of its own."
            )


def _lead_with_full_records(samples: list[Sample]) -> list[Sample]:
    """Hugging Face `datasets` takes its types from a shard's first records, and an empty list has none."""
    for field in ("captions", "objects"):
        first = next((place for place, sample in enumerate(samples) if getattr(sample, field)), 0)
        if first >= _TYPED_FROM:
            samples.insert(0, samples.pop(first))
    return samples


def nested_prefixes(splits: Iterable[str]) -> tuple[str, ...]:
    """How the keys start that more than one of these splits could have."""
    prefixes = [f"{name}_" for name in splits]
    return tuple(one for one in prefixes if any(one != other and one.startswith(other) for other in prefixes))


def contested_key(sample: Sample, prefixes: tuple[str, ...]) -> str | None:
    key = record_key(sample.split, sample.id)
    return key if key.startswith(prefixes) and not sample.dropped else None


def yielding(holders: Iterable[Holder]) -> list[Holder]:
    """Of those that want one key, all but the one whose split has the shortest name."""
    return sorted(set(holders))[1:]


def by_split(holders: Iterable[Holder]) -> dict[str, frozenset[str]]:
    ids = collections.defaultdict(set)
    for split, image_id in holders:
        ids[split].add(image_id)
    return {split: frozenset(members) for split, members in ids.items()}
