"""Joins the samples with the members of the reused dataset's shards, in groups of ids."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.layout import bucket_of
from transforms_lib.conversion.plan.plan import ShardKey
from transforms_lib.conversion.write.adoption import old_members
from transforms_lib.parallel.parcels import SAMPLES, Batch, Packer, Parcel, has_fields, pack_samples, samples_in

_RECORDS_A_GROUP = 5000
_MOST_GROUPS = 4096
_IDS = Packer(str)

Met = tuple[ShardKey | None, Parcel]  # an old shard and some of its ids, or None and some samples


class PreviousShards(NamedTuple):
    job: Job

    def deal_members(self, shard: ShardKey) -> list[tuple[int, Met]]:
        groups, count = collections.defaultdict(list), self._groups
        for image_id in old_members(self.job, *shard):
            groups[bucket_of(image_id, 0) % count].append(image_id)
        return [(group, (shard, parcel)) for group, parcel in _IDS.pack_each(groups).items()]

    def deal_samples(self, batch: Batch) -> list[tuple[int, Met]]:
        samples, groups, count = samples_in(batch), collections.defaultdict(list), self._groups
        for sample in samples:
            groups[bucket_of(sample.id, 0) % count].append(sample)
        parcels = SAMPLES.pack_each(groups, verbatim=has_fields(samples))
        return [(group, (None, parcel)) for group, parcel in parcels.items()]

    def tell(self, met: list[Met]) -> Iterator[Parcel]:
        """A group's samples, each with its `previous_shard`."""
        previous = {(shard[0], member): shard[1] for shard, ids in met if shard for member in _IDS.unpack(ids)}
        samples = list(SAMPLES.unpack_all(parcel for shard, parcel in met if not shard))
        for sample in samples:
            sample.previous_shard = previous.get((sample.split, sample.id))
        return pack_samples(samples)

    @property
    def _groups(self) -> int:
        records = sum(split.read for split in self.job.old.splits.values()) if self.job.old else 0
        return min(1 + records // _RECORDS_A_GROUP, _MOST_GROUPS)
