"""Find the shards of an earlier run that are still good, and tell each sample which of them holds it."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.fingerprints import digest, encode_sample
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.layout import bucket_of
from transforms_lib.conversion.plan.plan import Plan, PlannedShard, ShardKey
from transforms_lib.conversion.reasons import has_vanished
from transforms_lib.conversion.reuse.receipts import Receipt, find_receipt
from transforms_lib.conversion.step import step_key, step_recipe
from transforms_lib.dataset.manifest import LedgerLine, ReasonCount, ids_path, read_ids_file
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.decoding import SourceImage
from transforms_lib.images.tiles import whole_of
from transforms_lib.iterables import grouped
from transforms_lib.parallel.parcels import SAMPLES, Batch, Packer, Parcel, has_fields, pack_samples, samples_in
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings

_UNOPENED = re.compile(r"(?:is not an image|needs shardwright's `heic` extra)$")
# No run gives these words any more.
_CORRECTED = {
    "corrupt_image": re.compile(r"does not decode \([^()]*MAX_TEXT_(?:CHUNK|MEMORY)\)$"),
    "empty_mask": re.compile(r"got `array` - at `\$\[\d+\]\[\d+\]`\)$"),
}
_RECORDS_A_GROUP = 5000
_MOST_GROUPS = 4096
_IDS = Packer(str)

Met = tuple[ShardKey | None, Parcel]  # an old shard and some of its ids, or None and some samples


def has_lost_alpha(ledger: Iterable[LedgerLine | ReasonCount], settings: Settings) -> bool:
    return settings.background is None and any(line.reason == "alpha_dropped" for line in ledger)


def is_corrected(samples: Iterable[Sample], ledger: Sequence[LedgerLine], settings: Settings) -> bool:
    if has_lost_alpha(ledger, settings):
        return True
    if any(line.reason in _CORRECTED and _CORRECTED[line.reason].search(line.detail) for line in ledger):
        return True
    unopened = {line.id for line in ledger if line.action == "dropped_image" and _UNOPENED.search(line.detail)}
    return any(
        _opens(sample.image, settings.max_pixels) for sample in samples if sample.id in unopened and sample.image
    )


def _opens(file: storage.File, max_pixels: int) -> bool:
    """As HEIC does once its extra is installed."""
    try:
        return bool(SourceImage(storage.content(file), max_pixels))
    except (UnusableImageError, FileNotFoundError):
        return False


def old_members(job: Job, split: str, number: int) -> list[str]:
    """From the receipt, which also names the images that proved unusable; else from the dataset's own ids."""
    old = job.reused or ""
    if receipt := find_receipt(old, split, number):
        return receipt.members
    try:
        ids = read_ids_file(old, split, number).id
    except (FileNotFoundError, msgspec.DecodeError):
        path = storage.join(old, ids_path(split, number))
        raise InputError(f"{path} is missing or damaged, so {old} can't be reused. Leave out --reuse.") from None
    return [whole_of(name)[0] for name in ids] if job.old and job.old.made_with.tile else ids


def shard_fingerprint(job: Job, plan: Plan, samples: list[Sample]) -> str:
    step = [job.step.info] if job.step else []
    recipe = digest([job.settings.values("records"), plan.codecs, plan.contents, *step])
    fingerprint = hashlib.blake2b(recipe.encode(), digest_size=16)
    for sample in samples:
        fingerprint.update(b"".join(encode_sample(sample)))
        if sample.id in plan.clashing_ids.get(sample.split, ()):
            fingerprint.update(b"clashes")
    return fingerprint.hexdigest()


def with_step_results(job: Job, shard: PlannedShard, samples: list[Sample]) -> list[Sample]:
    """Those that an earlier run's step has seen just as they are need not go through it again."""
    origins = filter(None, (job.output, job.reused)) if job.step and not job.settings.rewrite else ()
    receipts = (find_receipt(origin, shard.split, shard.number) for origin in origins)
    saved = (msgspec.msgpack.decode(each.step_results) for each in receipts if each and each.step_results)
    if not (results := {key: result for own in saved for key, result in own.items()}):
        return samples
    recipe = step_recipe(job.settings, job.step)
    return [
        replace(each, step_result=results.get(step_key(recipe, each), b"")) if not each.dropped else each
        for each in samples
    ]


def find_done(job: Job, plan: Plan, shard: PlannedShard) -> tuple[str, Receipt] | None:
    """Where this very shard is already, and its receipt: in the plan's folder, the output or the reused dataset."""
    origins = () if job.settings.rewrite else dict.fromkeys(filter(None, (plan.folder, job.output, job.reused)))
    receipts = {origin: receipt for origin in origins if (receipt := find_receipt(origin, shard.split, shard.number))}
    if not receipts:
        return None
    samples = shard.samples(plan)
    fingerprint = shard_fingerprint(job, plan, samples)
    for origin, receipt in receipts.items():
        if receipt.fingerprint != fingerprint or has_vanished(samples, receipt.ledger):
            continue
        if not is_corrected(samples, receipt.ledger, job.settings) and receipt.is_at(origin):
            return origin, receipt
    return None


class PreviousShards(NamedTuple):
    job: Job

    def deal_members(self, shard: ShardKey) -> list[tuple[int, Met]]:
        members, count = old_members(self.job, *shard), self._groups
        groups = grouped((bucket_of(image_id, 0) % count, image_id) for image_id in members)
        return [(group, (shard, parcel)) for group, parcel in _IDS.pack_each(groups).items()]

    def deal_samples(self, batch: Batch) -> list[tuple[int, Met]]:
        samples, count = samples_in(batch), self._groups
        groups = grouped((bucket_of(sample.id, 0) % count, sample) for sample in samples)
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
