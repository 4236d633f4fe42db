"""Check the receipts against the plan, and make the dataset exist by writing its manifest last."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from transforms_lib import storage
from transforms_lib.converting import output
from transforms_lib.converting.drafts import drafting
from transforms_lib.converting.fields import FieldKinds
from transforms_lib.converting.job import Job
from transforms_lib.converting.plan import Plan
from transforms_lib.converting.reasons import ASKED_FOR, REMEDIES, merge_reasons
from transforms_lib.converting.receipts import Receipt, ShardDone, receipt_path
from transforms_lib.converting.shard_files import ShardFiles
from transforms_lib.converting.summary import Summary, summarise_dataset
from transforms_lib.errors import InputError, ShardwrightError, TooManyDroppedError
from transforms_lib.images.normalization import Normalization
from transforms_lib.shards.format import Format
from transforms_lib.shards.manifest import (
    LEDGER,
    MANIFEST,
    STATE,
    VOCABULARY,
    Contents,
    FileEntry,
    Manifest,
    Split,
    load_manifest,
)
from transforms_lib.text.vocabulary import Vocabulary

_PARALLEL_REQUESTS = 16
_PARALLEL_RETYPES = 4
_PASSING_STATE = (f"{STATE}/next-", f"{STATE}/receipts/")


def commit(job: Job, plan: Plan, done: Iterable[ShardDone], repeated: int) -> Summary:
    if plan.folder is None:
        _tidy_after_a_stop(job)
        return summarise_dataset(job, plan, load_manifest(job.output), 0, [])
    claim = output.check_claim(job.output, plan.fingerprint)
    shards = {(shard.receipt.split, shard.receipt.number): shard for shard in done if shard.plan == plan.fingerprint}
    files, contents = ShardFiles(job, plan, plan.folder), plan.contents
    if job.step:
        contents = _with_step_fields(job, contents, shards.values(), claim)
        with ThreadPoolExecutor(_PARALLEL_RETYPES) as threads:
            retyped = threads.map(lambda shard: files.retype(shard, contents), shards.values())
            shards = dict(zip(shards, retyped, strict=True))
    receipts = _checked_receipts(plan, plan.folder, shards)
    manifest = _manifest(job, plan, contents, receipts, repeated)
    manifest.files.append(_write(plan.folder, LEDGER, _ledger(files, receipts)))
    if excess := _too_many_dropped(job, manifest, sum(receipt.step_drops for receipt in receipts)):
        output.end_claim(job.output, claim)
        raise TooManyDroppedError(f"{excess} The ledger is {storage.join(plan.folder, LEDGER)}.")
    manifest.files += _write_metadata(plan, plan.folder, manifest)
    names = [*(file.path for file in manifest.all_files), *(receipt_path(*key) for key in plan.keys)]
    warnings = _renumbering(job.output, plan) if plan.folder != job.output else []
    _publish(job, plan, plan.folder, manifest, names)
    written = sum(len(plan.formats) for shard in shards.values() if shard.receipt.files and not shard.reused)
    return summarise_dataset(job, plan, manifest, written, warnings)


def _with_step_fields(job: Job, contents: Contents, shards: Iterable[ShardDone], claim: output.Claim) -> Contents:
    kinds = FieldKinds()
    for shard in shards:
        kinds.merge(shard.receipt.fields)
    try:
        return kinds.typed(contents)
    except InputError:
        output.end_claim(job.output, claim)
        raise


def _checked_receipts(plan: Plan, folder: str, shards: dict[tuple[str, int], ShardDone]) -> list[Receipt]:
    if lacking := [key for key in plan.keys if key not in shards]:
        raise ShardwrightError(f"Shard {lacking[0][1]} of split {lacking[0][0]!r} was not written. Run again.")
    receipts = [shards[key].receipt for key in plan.keys]
    files = [file for receipt in receipts for file in receipt.files.values()]
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as threads:
        present = threads.map(lambda file: file.is_at(storage.join(folder, file.path)), files)
        if changed := [file.path for file, same in zip(files, present, strict=True) if not same]:
            raise ShardwrightError(f"Something else changed {changed[0]} in {folder} during this run. Run again.")
    return receipts


def _manifest(job: Job, plan: Plan, contents: Contents, receipts: list[Receipt], repeated: int) -> Manifest:
    splits = {name: Split() for name in plan.layouts}
    files = []
    for receipt in receipts:
        splits[receipt.split].add(receipt.counts)
        for role, file in receipt.files.items():
            if role in plan.formats:
                splits[receipt.split].shards.append(receipt.entry(role))
            else:
                files.append(FileEntry(file.path, file.bytes, file.sha256))
    for name, split in splits.items():
        split.shards.sort(key=lambda shard: shard.path)
        read = plan.identity.splits[name]
        if (read.read, read.objects) != (split.written + split.dropped, split.objects + split.objects_dropped):
            raise ShardwrightError(f"The counts of split {name!r} do not balance, so nothing was committed: {split}")
    return Manifest(
        source=job.source,
        source_format=plan.source_format,
        settings=job.settings.values("records", "plan", "path"),
        step=plan.identity.step,
        codecs=plan.codecs,
        normalization=Normalization.of(job.settings),
        contents=contents,
        classes=plan.classes.classes,
        keypoint_names=plan.keypoint_names,
        splits=splits,
        ledger=merge_reasons(reason for receipt in receipts for reason in receipt.reasons),
        repeated_across_splits=repeated,
        files=sorted(files, key=lambda file: file.path),
    )


def _ledger(files: ShardFiles, receipts: list[Receipt]) -> Iterable[bytes]:
    """One shard's lines at a time."""
    for brief in receipts:
        if brief.reasons:
            yield msgspec.json.Encoder().encode_lines(files.whole_receipt(brief).ledger)


def _too_many_dropped(job: Job, manifest: Manifest, step_drops: int) -> str | None:
    drops = [item for item in manifest.ledger if item.action == "dropped_image"]
    unusable = [item for item in drops if item.reason not in ASKED_FOR]
    read = sum(split.read for split in manifest.splits.values())
    count = sum(item.count for item in unusable) - step_drops
    allowed = job.settings.drops_allowed(read)
    if count > allowed:
        problem = f"{count:,} of {read:,} images are unusable, and --max-dropped allows {int(allowed):,}."
    elif not any(split.written for split in manifest.splits.values()):
        problem = f"All {read:,} images were dropped, so there is no dataset."
    else:
        return None
    causes = (f"{item.count:,} {item.reason}, as {item.example}. {REMEDIES.get(item.reason, '')}" for item in drops)
    return " ".join([problem, *causes])


def _write_metadata(plan: Plan, folder: str, manifest: Manifest) -> list[FileEntry]:
    contents = {VOCABULARY: plan.vocabulary.to_json()} if plan.vocabulary else {}
    for format in (Format.of(name, manifest) for name in plan.formats):
        contents.update(zip(format.metadata_paths, format.metadata(manifest), strict=True))
    return [_write(folder, name, [data]) for name, data in contents.items()]


def _write(folder: str, name: str, pieces: Iterable[bytes]) -> FileEntry:
    with drafting(folder, name) as draft:
        for piece in pieces:
            draft.write(piece)
    written = draft.describe(name)
    return FileEntry(name, written.bytes, written.sha256)


def _renumbering(dataset: str, plan: Plan) -> list[str]:
    """Warnings that a model trained on the dataset being replaced would misread the new one."""
    try:
        old = load_manifest(dataset)
        tokens = Vocabulary.load(storage.join(dataset, VOCABULARY)).tokens if old.contents.captions else []
    except InputError:
        return []
    names, warnings = {item.name for item in plan.classes.classes}, []
    if moved := [item.name for item in old.classes if item.name in names and item not in plan.classes.classes]:
        warnings.append(
            f"{len(moved):,} classes, such as {moved[0]!r}, have another label or index than in the dataset that "
            "was replaced. Keep the numbers with --classes or --reuse."
        )
    new = plan.vocabulary
    if new and (moved := [word for number, word in enumerate(tokens) if word in new and new(word) != number]):
        warnings.append(
            f"{len(moved):,} words, such as {moved[0]!r}, have another token id than in the dataset that was "
            "replaced. Keep the numbers with --vocab or --reuse."
        )
    return warnings


def _publish(job: Job, plan: Plan, folder: str, manifest: Manifest, names: list[str]) -> None:
    """A replacement is copied, not moved, so that a run that is killed here finds it whole and does this again."""
    root = job.output
    claim = output.check_claim(root, plan.fingerprint)
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as threads:
        if folder != root:
            storage.delete(storage.join(root, MANIFEST))
            list(threads.map(lambda name: storage.copy(storage.join(folder, name), storage.join(root, name)), names))
        stale = set(claim.files).difference(names, [MANIFEST])
        list(threads.map(storage.delete, [storage.join(root, name) for name in stale & storage.listing(root).keys()]))
    present = storage.listing(root)
    finished = output.Finished(plan.fingerprint, plan.identity, {name: present[name].stamp for name in names})
    output.check_claim(root, plan.fingerprint)
    storage.write(storage.join(root, output.FINISHED), msgspec.json.encode(finished))
    _write(root, MANIFEST, [manifest.to_json()])
    _tidy(root, plan.fingerprint, names)


def _tidy(root: str, plan: str, names: Iterable[str]) -> None:
    kept = set(names)
    for name in storage.listing(root):
        if name not in kept and (name.startswith(_PASSING_STATE) or output.is_draft(name)):
            storage.delete(storage.join(root, name))
    storage.prune(root)
    files = [*sorted(name for name in kept if not name.startswith(f"{STATE}/")), MANIFEST]
    output.end_claim(root, output.Claim(plan, "", files, "ended"))


def _tidy_after_a_stop(job: Job) -> None:
    """Clear away a replacement that was given up, or finish a commit that was killed after its manifest."""
    claim, finished = output.read_claim(job.output), output.read_finished(job.output)
    ours_or_dead = claim.plan == finished.plan or not output.may_be_running(claim, job)
    if ours_or_dead and (claim.state != "ended" or claim.folder):
        _tidy(job.output, finished.plan, finished.stamps)
