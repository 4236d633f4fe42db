"""Check the receipts against the plan, and make the dataset exist by writing its manifest last."""

import collections
from collections.abc import Iterable, Iterator

import msgspec
import tenacity

from transforms_lib import storage
from transforms_lib.conversion.commit import swap
from transforms_lib.conversion.commit.claim import may_be_running
from transforms_lib.conversion.commit.summary import Summary, summarise_dataset
from transforms_lib.conversion.fields import FieldKinds
from transforms_lib.conversion.job import Job, unpacked_in
from transforms_lib.conversion.plan.checks import Losses, why_unbelievable
from transforms_lib.conversion.plan.plan import Plan, ShardKey
from transforms_lib.conversion.reasons import merge_reasons
from transforms_lib.conversion.reuse.receipts import IDS, Receipt, ShardDone, receipt_path
from transforms_lib.conversion.write.shard_writer import ShardFiles
from transforms_lib.dataset.formats.base import Format
from transforms_lib.dataset.manifest import (
    KEPT_IDS,
    LEDGER,
    REMOVED,
    Contents,
    FileEntry,
    Manifest,
    SourceInfo,
    Split,
    read_ids_file,
)
from transforms_lib.errors import InputError, ShardwrightError, TooManyDroppedError
from transforms_lib.images.normalization import Normalization
from transforms_lib.iterables import grouped
from transforms_lib.selection.holdout import splits_to_carve
from transforms_lib.sources.splits import meaning_of
from transforms_lib.storage.output_folder import Claim, OutputFolder

_RETYPES = 4  # at once
_ATTEMPTS = 3

Shards = dict[ShardKey, ShardDone]


def commit(job: Job, plan: Plan, done: Iterable[ShardDone], repeated: int) -> Summary:
    """A runner may repeat this, or run it twice at once. One attempt's tidying can then fail a step of the other."""
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _was_overtaken(error, job, plan)),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )
    with job.folder.noticing_removal():
        return attempts(_commit, job, plan, list(done), repeated)


def _commit(job: Job, plan: Plan, done: list[ShardDone], repeated: int) -> Summary:
    storage.clear(unpacked_in(job.output))
    shards = {(shard.receipt.split, shard.receipt.number): shard for shard in done if shard.plan == plan.fingerprint}
    if plan.folder and not _is_published(job, plan):
        shards = _publish(job, plan, plan.folder, shards, repeated)
    with swap.looking_at(job.output):
        manifest, finished = swap.settle(job.output), swap.find_finished(job.output)
        if not (manifest and finished) or manifest.staging:
            raise job.folder.removed()
        claim = job.folder.read_claim()
    is_ours = claim.plan == finished.plan and claim.folder in ("", finished.folder)
    if is_ours or not may_be_running(claim, job):
        swap.tidy(job.output, manifest, finished, claim, plan.catalog.downloads if is_ours else None)
    written = sum(len(plan.formats) for shard in shards.values() if shard.receipt.files and not shard.reused)
    return summarise_dataset(job, plan, manifest, written, sum(shard.receipt.tiny_boxes for shard in shards.values()))


def _staging(job: Job, folder: str) -> str:
    return folder.removeprefix(job.output).lstrip("/")


def _is_published(job: Job, plan: Plan) -> bool:
    return not plan.folder or swap.is_published(job.output, plan.fingerprint, _staging(job, plan.folder))


def _was_overtaken(error: BaseException, job: Job, plan: Plan) -> bool:
    return isinstance(error, FileNotFoundError | ShardwrightError) and _is_published(job, plan)


def _publish(job: Job, plan: Plan, folder: str, shards: Shards, repeated: int) -> Shards:
    """Gives the shards as they were published."""
    claim = job.folder.check_claim(plan.fingerprint)
    files, contents = ShardFiles(job, plan, folder), plan.contents
    if job.step:
        contents = _with_step_fields(job, contents, shards.values(), claim)
        retyped = storage.in_threads(lambda shard: files.retype(shard, contents), shards.values(), threads=_RETYPES)
        shards = dict(zip(shards, retyped, strict=True))
    receipts = _checked_receipts(plan, folder, shards)
    manifest = _manifest(job, plan, contents, receipts, repeated)
    losses = Losses()
    manifest.files.append(write_file(folder, LEDGER, _ledger(files, receipts, losses)))
    if excess := why_unbelievable(job.settings, plan.catalog, manifest, losses):
        job.folder.end_claim(claim)
        raise TooManyDroppedError(f"{excess} The ledger is {storage.join(folder, LEDGER)}.")
    manifest.files += _write_metadata(job, plan, folder, manifest)
    names = [*(file.path for file in manifest.all_files), *(receipt_path(*key) for key in plan.keys)]
    finished = swap.Finished(plan.fingerprint, plan.identity, dict.fromkeys(names, ""), _staging(job, folder))
    swap.publish(job.output, manifest, finished)
    return shards


def _with_step_fields(job: Job, contents: Contents, shards: Iterable[ShardDone], claim: Claim) -> Contents:
    kinds = FieldKinds()
    for shard in shards:
        kinds.merge(shard.receipt.fields)
    try:
        return kinds.typed(contents)
    except InputError:
        job.folder.end_claim(claim)
        raise


def _checked_receipts(plan: Plan, folder: str, shards: Shards) -> list[Receipt]:
    if lacking := [key for key in plan.keys if key not in shards]:
        raise ShardwrightError(f"Shard {lacking[0][1]} of split {lacking[0][0]!r} was not written. Run again.")
    receipts = [shards[key].receipt for key in plan.keys]
    files = [file for receipt in receipts for file in receipt.files.values()]
    present = storage.in_threads(lambda file: file.is_at(storage.join(folder, file.path)), files)
    if changed := [file.path for file, same in zip(files, present, strict=True) if not same]:
        raise ShardwrightError(f"Something else changed {changed[0]} in {folder} during this run. Run again.")
    return receipts


def _manifest(job: Job, plan: Plan, contents: Contents, receipts: list[Receipt], repeated: int) -> Manifest:
    splits = {name: Split(most_objects=plan.most_objects.get(name, 0)) for name in plan.layouts}
    files = []
    for receipt in receipts:
        splits[receipt.split].add(receipt.counts)
        for role, file in receipt.files.items():
            if role in plan.formats:
                splits[receipt.split].shards.append(receipt.entry(role))
            else:
                files.append(FileEntry(file.path, file.bytes, file.sha256))
    for name, split in splits.items():
        if _is_predicted(name, job, plan):
            split.predicted = True
        elif job.settings.conf is not None:
            split.predicted = False
        split.shards.sort(key=lambda shard: shard.path)
        read = plan.identity.splits[name]
        settled = split.written + split.dropped, split.objects + split.objects_dropped
        if (read.read, read.objects) != split.uncut or (split.read, split.objects_read) != settled:
            raise ShardwrightError(f"The counts of split {name!r} do not balance, so nothing was committed: {split}")
    return Manifest(
        source=job.source if isinstance(job.source, str) else None,
        sources={name: SourceInfo(path, plan.catalog.formats.get(name, "")) for name, path in job.merged.items()}
        or msgspec.UNSET,
        source_format=plan.source_format,
        parent=job.parent or msgspec.UNSET,
        settings=job.settings.recorded(),
        decisions=plan.catalog.decisions,
        step=plan.identity.step,
        step_helpers=(job.step and job.step.helpers) or msgspec.UNSET,
        codecs=plan.codecs,
        normalization=Normalization.of(job.settings),
        contents=contents,
        classes=plan.classes.classes,
        keypoint_names=plan.keypoint_names,
        special_token_ids=job.subwords.special_ids if job.subwords and plan.vocabulary else msgspec.UNSET,
        splits=splits,
        ledger=merge_reasons(reason for receipt in receipts for reason in receipt.reasons),
        repeated_across_splits=repeated,
        files=sorted(files, key=lambda file: file.path),
    )


def _is_predicted(split: str, job: Job, plan: Plan) -> bool:
    """A split that is held out has the labels of those that it was carved from."""
    holdout = job.settings.holdout
    own = [name for name in plan.layouts if name not in dict(holdout)]
    origins = [split] if split in own else splits_to_carve(own, holdout)
    predicted = {meaning_of(name) for each in plan.catalog.decisions.values() for name in each.predicted_splits}
    return not predicted.isdisjoint(map(meaning_of, origins))


def _ledger(files: ShardFiles, receipts: list[Receipt], losses: Losses) -> Iterable[bytes]:
    """One shard's lines at a time, which are added to `losses` on their way."""
    for brief in receipts:
        losses.add(receipt := files.whole_receipt(brief) if brief.reasons else brief)
        yield msgspec.json.Encoder().encode_lines(receipt.ledger)


def _write_metadata(job: Job, plan: Plan, folder: str, manifest: Manifest) -> list[FileEntry]:
    contents = {plan.vocabulary.file_name: plan.vocabulary.to_json()} if plan.vocabulary else {}
    if plan.catalog.kept_ids:
        contents[KEPT_IDS] = msgspec.json.encode(plan.catalog.kept_ids)
    if job.removed:
        contents[REMOVED] = job.removed.to_json()
    contents |= stock_files(manifest)
    return storage.in_threads(lambda name: write_file(folder, name, [contents[name]]), contents)


def stock_files(manifest: Manifest) -> dict[str, bytes]:
    """Those that the formats' own readers want."""
    formats = (Format.of(name, manifest) for name in manifest.made_with.format)
    return dict(each for own in formats for each in zip(own.metadata_paths, own.metadata(manifest), strict=True))


def write_file(folder: str, name: str, pieces: Iterable[bytes]) -> FileEntry:
    written = OutputFolder(folder).write(name, pieces)
    return FileEntry(name, written.size, written.sha256)


def grouped_digests(receipt: Receipt, folder: str, output: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """(group, (split, digests)) for the images of one shard."""
    if IDS not in receipt.files:
        return
    with OutputFolder(output).noticing_removal():
        try:
            ids = read_ids_file(folder, receipt.split, receipt.number)
        except FileNotFoundError:  # a runner repeats this step after the commit has moved the file
            ids = read_ids_file(output, receipt.split, receipt.number)
    for group, digests in grouped((digest[:2], digest) for digest in ids.digest).items():
        yield group, (receipt.split, " ".join(digests))


def count_repeats(group: Iterable[tuple[str, str]]) -> int:
    splits = collections.defaultdict(set)
    for split, digests in group:
        for digest in digests.split():
            splits[digest].add(split)
    return sum(len(holders) > 1 for holders in splits.values())
