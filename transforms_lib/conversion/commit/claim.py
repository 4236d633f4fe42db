"""Who may write to an output, and where. One run at a time holds the claim, and only it may publish."""

import contextlib
import os
from collections.abc import Iterable

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.commit import swap
from transforms_lib.conversion.commit.swap import Finished
from transforms_lib.conversion.fingerprints import Identity, digest
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.write.adoption import has_lost_alpha
from transforms_lib.dataset.manifest import MANIFEST, Manifest, has_manifest, standing_manifest
from transforms_lib.errors import InputError, some_of
from transforms_lib.sources.files.archives import is_zip
from transforms_lib.sources.files.listing import folder_of_images
from transforms_lib.storage.folders import last_change
from transforms_lib.storage.output_folder import STATE, Claim, OutputFolder, is_draft


def refuse_unfit(job: Job) -> None:
    refuse_output(job.output, (*job.sources, job.settings.images, job.settings.reuse))


def refuse_output(output: str, inputs: Iterable[str | None]) -> None:
    """Whatever the flags, we never write among the source's files or other people's."""
    for path in filter(None, inputs):
        if storage.lies_in(path, output):
            raise InputError(f"OUTPUT {output} holds the input {path}. Choose a new or empty folder.")
    OutputFolder(output).refuse_if_file()
    present = [name for name in storage.listing(output) if not name.startswith(f"{STATE}/")]
    ours = our_files(output) if present else set()
    if foreign := [name for name in present if name not in ours and not _is_litter(name)]:
        raise InputError(
            f"OUTPUT {output} holds files that shardwright did not write: {some_of(foreign)}. "
            "Move them, or choose a new or empty folder."
        )


def _is_litter(name: str) -> bool:
    return is_draft(name) or storage.is_system_file(name)


def our_files(output: str) -> set[str]:
    claim = OutputFolder(output).find_claim()
    if claim:
        return set(claim.files)
    manifest = standing_manifest(output)
    return {MANIFEST, *(file.path for file in manifest.all_files)} if manifest else set()


def claim_output(job: Job, plan: Plan) -> None:
    """Give the plan its folder, unless the output already is this dataset."""
    with swap.looking_at(job.output):
        _claim(job, plan)


def _claim(job: Job, plan: Plan) -> None:
    refuse_unfit(job)
    old, earlier, staging = _settled_manifest(job.output), job.folder.find_claim(), ""
    if has_manifest(job.output):
        finished = swap.find_finished(job.output)
        is_same = finished is not None and not finished.identity.differences(plan.identity)
        is_sound = finished and old and is_same and not old.staging and _is_untouched(job.output, finished)
        if (
            old
            and is_sound
            and not job.settings.rewrite
            and not (plan.vanished_images(old) or has_lost_alpha(old.ledger, job.settings))
        ):
            return
        if not (
            is_sound
            or (finished and (finished.plan == plan.fingerprint or _is_upgrade(job, old, finished, plan.identity)))
        ):
            _require_overwrite(job, finished, plan.identity)
        staging = swap.STAGING + digest([plan.fingerprint, finished and finished.folder])
        plan.warnings += _renumbering(job.output, old, plan) if old else []
    elif earlier and earlier.plan != plan.fingerprint and may_be_running(earlier, job) and not job.settings.overwrite:
        raise _busy(job.output)
    ours = sorted(our_files(job.output).union(plan.files))
    claim = Claim(plan.fingerprint, staging, ours, "locked" if job.has_lock else "running", job.parent)
    with job.folder.noticing_removal():
        try:
            job.folder.write_claim(claim, exclusive=not storage.stat(job.folder.file(job.folder.claim_name)))
        except FileExistsError:
            if job.folder.read_claim().plan != plan.fingerprint:
                raise _busy(job.output) from None
    plan.folder = storage.join(job.output, staging).rstrip("/")


def _settled_manifest(output: str) -> Manifest | None:
    """Of the dataset in the output, once any swap that was stopped is finished."""
    with contextlib.suppress(FileNotFoundError, InputError):  # another attempt has done so, or this run must mend it
        swap.settle(output)
    return standing_manifest(output)


def may_be_running(claim: Claim, job: Job) -> bool:
    return claim.state == "running" or (claim.state == "locked" and not job.has_lock)


def _busy(output: str) -> InputError:
    return InputError(
        f"A run with other input or settings has claimed {output} and not finished. "
        "Wait for it or run it again; if it is dead and unwanted, take over with --overwrite."
    )


def _is_untouched(output: str, finished: Finished) -> bool:
    files = storage.listing(output)
    return all(name in files and files[name].stamp == stamp for name, stamp in finished.stamps.items())


def _is_upgrade(job: Job, old: Manifest | None, finished: Finished, now: Identity) -> bool:
    """Whether the dataset differs only because an earlier release read the same files in another way."""
    settings = job.settings
    if not old or old.decisions is not msgspec.UNSET or finished.identity.step != now.step:
        return False
    if sorted(job.sources) != sorted(old.source_paths.values()) or not old.has_settings(settings.recorded()):
        return False
    inputs = [folder_of_images(path) if storage.stat(path) and not is_zip(path) else path for path in job.sources]
    named = (settings.images, settings.classes, settings.only, settings.exclude, settings.vocab)
    inputs += [path for path in named if path and path != "voc"]
    if any(map(storage.scheme, (*inputs, job.output))):  # whose stamps are no times
        return False
    written = os.stat(storage.join(job.output, MANIFEST)).st_mtime_ns
    return all(last_change(path, but=job.output) < written for path in inputs)


def _require_overwrite(job: Job, finished: Finished | None, identity: Identity) -> None:
    if job.settings.overwrite:
        return
    if finished is None:
        cause = f"its {STATE} folder, which says what it was made from, is gone"
    else:
        differences = finished.identity.differences(identity)
        differences += ["pictures were taken out of it"] * bool(job.removed and differences)
        cause = "; ".join(differences) or "some of its files changed, and so did the codecs or the dataset it reuses"
    raise InputError(
        f"{job.output} holds another dataset: {cause}. "
        "Replace it with --overwrite, or write to a new folder, with --reuse to keep the shards that are the same."
    )


def _renumbering(dataset: str, old: Manifest, plan: Plan) -> list[str]:
    """Warnings that a model trained on the dataset being replaced would misread the new one."""
    classes, warnings = set(plan.classes.classes), []
    names = {item.name for item in classes}
    if moved := [item.name for item in old.classes if item.name in names and item not in classes]:
        warnings.append(
            f"{len(moved):,} classes, such as {moved[0]!r}, have another label or index than in the dataset that "
            "was replaced. Keep the numbers with --classes or --reuse."
        )
    try:
        earlier = old.vocabulary(lambda name: storage.read(storage.join(dataset, name)))
        tokens = earlier.tokens if earlier else []
    except (FileNotFoundError, ValueError, KeyError):  # the damage that this run mends
        tokens = []
    new = plan.vocabulary
    if new and (moved := [word for number, word in enumerate(tokens) if word in new and new(word) != number]):
        warnings.append(
            f"{len(moved):,} words, such as {moved[0]!r}, have another token id than in the dataset that was "
            "replaced. Keep the numbers with --vocab, --reuse or the same --tokenizer."
        )
    return warnings
