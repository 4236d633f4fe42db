"""What `convert --json` prints, with an estimate of the size for a dry run."""

import contextlib
import math

import msgspec

from transforms_lib.conversion.fetch.packs import DOWNLOADS
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.plan.sizes import Probe, stored_bytes
from transforms_lib.conversion.reasons import REMEDIES
from transforms_lib.conversion.write.chunks import Encoder, render_chunk
from transforms_lib.conversion.write.record import Renderer
from transforms_lib.dataset.manifest import Manifest, ReasonCount
from transforms_lib.errors import StorageError, some_of
from transforms_lib.images.decoding import read_contents
from transforms_lib.images.tiles import tiny_warning
from transforms_lib.json_values import Json
from transforms_lib.records import Sample

_BYTES_A_DROP = 150  # in the ledger
_BYTES_OF_METADATA = 8000  # for each format
_TO_TILES = "To keep their detail, cut the images up with --tile, or give a larger --size."

Summary = Json


def estimate_bytes(job: Job, plan: Plan, probe: Probe) -> int:
    """Of all formats together. Where no image is there, each counts as a usual photograph of its stated size."""
    formats, stored_a_guessed = len(plan.formats), float(len(plan.formats))
    with contextlib.suppress(StorageError):  # then the guess stands
        if chosen := probe.weighted(job.settings):
            stored = _stored_bytes(job, plan, [sample for sample, _ in chosen])
            guessed = sum(weight * stored_bytes(sample, job.settings) for sample, weight in chosen)
            stored_a_guessed = sum(weight * size for (_, weight), size in zip(chosen, stored, strict=True)) / guessed
    records = stored_a_guessed * probe.guessed_bytes or formats * probe.absent_bytes(job.settings)
    dropped = sum(split.read for split in plan.identity.splits.values()) - probe.count
    vocabulary = len(plan.vocabulary.to_json()) if plan.vocabulary else 0
    return round(records + _BYTES_A_DROP * dropped + _BYTES_OF_METADATA * formats + vocabulary)


def _stored_bytes(job: Job, plan: Plan, samples: list[Sample]) -> list[float]:
    """What each adds to the shards, with an even share of their indexes and footers."""
    renderer, encoder = Renderer(job.settings, plan.contents), Encoder.of(job.settings, plan.contents, "", frozenset())
    written: list[int] = []
    writers = {name: format.writer(lambda data: written.append(len(data))) for name, format in encoder.formats.items()}
    sizes = []
    for sample, content in zip(samples, read_contents([sample.image for sample in samples]), strict=True):
        records = render_chunk(renderer, None, [plan.numbered(sample)], [content]).records
        for name, batch in encoder.encode_packed(records).items():
            writers[name].add(batch)
        sizes.append(len(records) * len(writers))
    indexes = sum(len(writer.close()) for writer in writers.values())
    return [size + (sum(written) + indexes - sum(sizes)) / len(sizes) for size in sizes]


def summarise_plan(job: Job, plan: Plan, reusable: int) -> Summary:
    splits = {name: {"read": split.read, "objects": split.objects} for name, split in plan.identity.splits.items()}
    planned = {name: layout.shards for name, layout in plan.layouts.items()}
    assert plan.preview, "the plan of a dry run has one"
    size, ledger = estimate_bytes(job, plan, plan.preview.probe), with_remedies(plan.preview.filtered)
    foreseen = {"shards_planned": planned, "estimated_bytes": size, "ledger": ledger}
    return _summary(job, plan, splits, 0, reusable * len(plan.formats), plan.warnings) | foreseen


def summarise_dataset(job: Job, plan: Plan, manifest: Manifest, written: int, tiny_boxes: int) -> Summary:
    objects = sum(split.objects for split in manifest.splits.values())
    warnings = [*plan.warnings, *tiny_warning(tiny_boxes, objects, _TO_TILES)]
    if vanished := plan.vanished_images(manifest):
        warnings.append(
            f"{vanished:,} images went missing or changed while this run read them, and were dropped. "
            "Once they are back, the same command adds them."
        )
    if repeated := manifest.repeated_across_splits:
        warnings.append(f"{repeated:,} images are in more than one split. `shardwright inspect --html` shows them.")
    reused = sum(len(split.shards) for split in manifest.splits.values()) - written
    ledger = with_remedies(manifest.ledger)
    return _summary(job, plan, msgspec.to_builtins(manifest.splits), written, reused, warnings) | {"ledger": ledger}


def with_remedies(ledger: list[ReasonCount]) -> list[Json]:
    return [msgspec.to_builtins(item) | {"remedy": REMEDIES.get(item.reason, "")} for item in ledger]


def _summary(job: Job, plan: Plan, splits: object, written: int, reused: int, warnings: list[str]) -> Summary:
    columns = list(plan.catalog.unread_columns)
    notes = [f"These columns are not stored: {some_of(columns, 30)}. Keep them with --fields."] if columns else []
    if downloaded := sum(plan.catalog.downloads.values()):
        notes.append(
            f"The downloads, {math.ceil(downloaded / 1e6):,} MB, stay in {job.folder.file(DOWNLOADS)} for --reuse. "
            "The dataset does not need that folder."
        )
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
        "notes": notes,
        "warnings": warnings,
    }
