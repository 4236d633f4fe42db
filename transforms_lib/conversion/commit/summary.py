"""What a conversion tells its caller, which is also what `convert --json` prints."""

from typing import Any

import msgspec

from transforms_lib.conversion.commit.estimating import estimate_bytes
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.reasons import REMEDIES
from transforms_lib.dataset.manifest import Manifest, ReasonCount
from transforms_lib.sources.catalog import some_of

Summary = dict[str, Any]


def summarise_plan(job: Job, plan: Plan, reusable: int) -> Summary:
    splits = {name: {"read": split.read, "objects": split.objects} for name, split in plan.identity.splits.items()}
    planned = {name: layout.shards for name, layout in plan.layouts.items()}
    assert plan.preview, "the plan of a dry run has one"
    size, ledger = estimate_bytes(job, plan, plan.preview.probe), _with_remedies(plan.preview.filtered)
    foreseen = {"shards_planned": planned, "estimated_bytes": size, "ledger": ledger}
    return _summary(job, plan, splits, 0, reusable * len(plan.formats), plan.warnings) | foreseen


def summarise_dataset(job: Job, plan: Plan, manifest: Manifest, written: int) -> Summary:
    warnings = list(plan.warnings)
    if vanished := plan.vanished_images(manifest):
        warnings.append(
            f"{vanished:,} images went missing or changed while this run read them, and were dropped. "
            "Once they are back, the same command adds them."
        )
    if repeated := manifest.repeated_across_splits:
        warnings.append(f"{repeated:,} images are in more than one split. `shardwright inspect --html` shows them.")
    reused = sum(len(split.shards) for split in manifest.splits.values()) - written
    ledger = _with_remedies(manifest.ledger)
    return _summary(job, plan, msgspec.to_builtins(manifest.splits), written, reused, warnings) | {"ledger": ledger}


def _with_remedies(ledger: list[ReasonCount]) -> list[dict[str, Any]]:
    return [msgspec.to_builtins(item) | {"remedy": REMEDIES.get(item.reason, "")} for item in ledger]


def _summary(job: Job, plan: Plan, splits: Any, written: int, reused: int, warnings: list[str]) -> Summary:
    columns = list(plan.catalog.unread_columns)
    return {
        "output": job.output,
        "dry_run": job.settings.dry_run,
        "source_format": plan.source_format,
        **({"parent": job.parent or job.reused} if job.settings.reuse else {}),
        "classes": sum(item.index is not None for item in plan.classes.classes),
        **({"classes_joined": plan.catalog.joined} if job.merged or job.settings.rename else {}),
        "decisions": msgspec.json.decode(msgspec.json.encode(plan.catalog.decisions)),
        "splits": splits,
        "shards_written": written,
        "shards_reused": reused,
        "columns_left_out": columns,
        "notes": [f"These columns are not stored: {some_of(columns, 30)}. Keep them with --fields."] if columns else [],
        "warnings": warnings,
    }
