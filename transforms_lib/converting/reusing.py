"""What an earlier run has left: which records each of its shards holds, and whether a shard is still good."""

import hashlib
from collections.abc import Collection

import msgspec

from transforms_lib import storage
from transforms_lib.converting.corrections import is_corrected
from transforms_lib.converting.fingerprints import digest, encode_sample
from transforms_lib.converting.job import Job
from transforms_lib.converting.plan import Plan, PlannedShard
from transforms_lib.converting.receipts import IDS, Receipt, find_receipt, shard_paths
from transforms_lib.converting.vanishing import has_vanished
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.shards.manifest import ShardIds


def old_members(job: Job, split: str, number: int) -> list[str]:
    """From the receipt, which also names the images that proved unusable; else from the dataset's own ids."""
    old = job.reused or ""
    if receipt := find_receipt(old, split, number):
        return receipt.members
    path = storage.join(old, shard_paths((), split, number, 0)[IDS])
    try:
        return msgspec.json.decode(storage.read(path), type=ShardIds).id
    except (FileNotFoundError, msgspec.DecodeError):
        raise InputError(f"{path} is missing or damaged, so {old} can't be reused. Leave out --reuse.") from None


def old_sides(job: Job, training: Collection[str]) -> dict[str, str]:
    """By id, where the reused dataset's holdout put each image: the split, or "" for training."""
    sides = dict.fromkeys(training, "") | {name: name for name, _ in job.settings.holdout}
    counts = job.old_shard_counts if job.old and job.old.settings["holdout"] else {}
    shards = ((split, number) for split in sides for number in range(counts.get(split, 0)))
    return {image_id: sides[split] for split, number in shards for image_id in old_members(job, split, number)}


def shard_fingerprint(job: Job, plan: Plan, samples: list[Sample]) -> str:
    step = [job.step.info] if job.step else []
    recipe = digest([job.settings.values("records"), plan.codecs, plan.contents, *step])
    fingerprint = hashlib.blake2b(recipe.encode(), digest_size=16)
    for sample in samples:
        fingerprint.update(b"".join(encode_sample(sample)))
        if sample.id in plan.clashing_ids.get(sample.split, ()):
            fingerprint.update(b"clashes")
    return fingerprint.hexdigest()


def find_done(job: Job, plan: Plan, shard: PlannedShard) -> tuple[str, Receipt] | None:
    """Where this very shard is already, and its receipt: in the plan's folder, the output or the reused dataset."""
    origins = () if job.settings.rewrite else filter(None, (plan.folder, job.output, job.reused))
    receipts = {origin: receipt for origin in origins if (receipt := find_receipt(origin, shard.split, shard.number))}
    if not receipts:
        return None
    samples = shard.samples(plan)
    fingerprint = shard_fingerprint(job, plan, samples)
    for origin, receipt in receipts.items():
        if receipt.fingerprint != fingerprint or has_vanished(samples, receipt.ledger):
            continue
        if not is_corrected(samples, receipt.ledger, job.settings.max_pixels) and receipt.is_at(origin):
            return origin, receipt
    return None
