"""What an earlier run has left: which records each of its shards holds, and whether a shard is still good."""

import hashlib

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.fingerprints import digest, encode_sample
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan, PlannedShard
from transforms_lib.conversion.reuse.receipts import IDS, Receipt, find_receipt, shard_paths
from transforms_lib.conversion.step import step_key, step_recipe
from transforms_lib.conversion.vanishing import has_vanished
from transforms_lib.conversion.write.corrections import is_corrected
from transforms_lib.dataset.manifest import ShardIds
from transforms_lib.errors import InputError
from transforms_lib.records import Sample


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
    return [replace(sample, step_result=results.get(step_key(recipe, sample), b"")) for sample in samples]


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
        if not is_corrected(samples, receipt.ledger, job.settings) and receipt.is_at(origin):
            return origin, receipt
    return None
