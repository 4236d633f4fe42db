"""Asks whether the result is believable, whatever the format was: before the plan, and again before the commit."""

import collections
import dataclasses
from collections.abc import Iterator

from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.statistics import DatasetStatistics
from transforms_lib.conversion.reasons import ASKED_FOR, NOT_FETCHED, REMEDIES
from transforms_lib.conversion.reuse.receipts import Receipt
from transforms_lib.dataset.manifest import Contents, Manifest
from transforms_lib.errors import InputError, some_of
from transforms_lib.selection.filters import FILTERED
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog

_UNWANTED = ("not_chosen", "excluded", "where_false")  # which say nothing of whether an image was usable
_FEW_BOXES = 4  # of which any share may cross an edge by chance


def refuse_unlikely_labels(job: Job, catalog: Catalog, statistics: DatasetStatistics, contents: Contents) -> None:
    source, settings, splits = " and ".join(job.sources) or "The source", job.settings, statistics.splits
    has_labels = contents != Contents() or any(split.objects or split.aside for split in splits.values())
    if catalog.unread_files and not (has_labels or settings.split or settings.source_format == "images"):
        raise InputError(
            f"{source} would have no labels, though {some_of(catalog.unread_files)} went unread. "
            "Give that as SOURCE, or write the images alone with --source-format images."
        )
    numbered = [name for name, split in splits.items() if split.numbers_as_names and not split.other_names]
    named = [name for name, split in splits.items() if split.other_names and not split.numbers_as_names]
    if numbered and named and catalog.is_nameless:
        raise InputError(
            f"In {source}, split {min(named)!r} has names for its classes and {min(numbered)!r} has numbers, so they "
            "would share none. Name the numbers in a classes.txt, or with --rename NUMBER=NAME."
        )


@dataclasses.dataclass
class Losses:
    """By split: what there was to store, and what faults have cost."""

    counts: dict[str, collections.Counter[str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(collections.Counter)
    )
    is_clipped: bool = False  # whether an image's values left their range

    def add(self, receipt: Receipt) -> None:
        counts = self.counts[receipt.split]
        images, objects = receipt.counts.uncut
        counts.update(images=images, objects=objects, cut=receipt.cut_boxes)
        counts["lost images"] -= receipt.step_drops
        drops = sum(line.action == "dropped_image" and line.reason not in ASKED_FOR for line in receipt.ledger)
        for line in receipt.ledger:
            is_fault = line.reason not in ASKED_FOR
            if line.action == "dropped_object" and line.reason != "caption_of_unknown_image":
                counts["lost objects" if is_fault else "objects"] += 1 if is_fault else -1
            elif line.action == "dropped_image" and line.reason in _UNWANTED:
                counts.subtract({"images": 1, "objects": line.objects})
            elif line.action == "dropped_image" and is_fault:
                is_by_step = receipt.step_drops == drops or (receipt.step_drops and line.reason not in REMEDIES)
                counts.update({"lost images": 1, "lost objects": 0 if is_by_step else line.objects})
            self.is_clipped |= line.reason == "pixel_range" and "clipped" in line.detail and "NaN" not in line.detail


def why_unbelievable(settings: Settings, catalog: Catalog, manifest: Manifest, losses: Losses) -> str | None:
    """With the causes and their remedies."""
    if not (problem := next(_problems(settings, catalog, manifest, losses), None)):
        return None
    faults = (
        item for item in manifest.ledger if item.action != "repaired" or item.reason in ("box_clipped", "pixel_range")
    )
    causes = (f"{item.count:,} {item.reason}, as {item.example}. {REMEDIES.get(item.reason, '')}" for item in faults)
    return " ".join([problem, *causes])


def _problems(settings: Settings, catalog: Catalog, manifest: Manifest, losses: Losses) -> Iterator[str]:
    counts, given = losses.counts, settings.max_dropped is not None
    for name, (split, lost) in catalog.lost_records.items():
        if lost is None and not given:
            yield f"{name} is cut short, and nothing tells how much of it is lost. To use the rest, give --max-dropped."
        counts[split].update({"images": lost or 0, "lost images": lost or 0})
    read = sum(split.uncut[0] for split in manifest.splits.values())
    wanted = read - sum(item.count for item in manifest.ledger if item.reason in FILTERED)
    wanted += sum(lost or 0 for _, lost in catalog.lost_records.values())
    unusable = sum(own["lost images"] for own in counts.values())
    unusable -= 0 if given else sum(item.count for item in manifest.ledger if item.reason in NOT_FETCHED)
    if unusable > (allowed := settings.drops_allowed(wanted)):
        cut = f" That counts what may be lost from {some_of(catalog.lost_records)}." if catalog.lost_records else ""
        yield f"{unusable:,} of {wanted:,} images are unusable, and --max-dropped allows {int(allowed):,}.{cut}"
    if not any(split.written for split in manifest.splits.values()):
        yield f"All {read:,} images were dropped, so there is no dataset."

    def is_excess(part: int, whole: int) -> bool:
        return 2 * part > whole and not (given and part <= settings.drops_allowed(whole))

    for split, own in sorted(counts.items()):
        for kind in ("images", "objects"):
            if is_excess(lost := own[f"lost {kind}"], own[kind]):
                yield (
                    f"Split {split!r} would lose {lost:,} of its {own[kind]:,} {kind}. "
                    "If that is right, allow such a share with --max-dropped."
                )
        if own["cut"] > _FEW_BOXES and is_excess(own["cut"], boxes := max(own["cut"], own["objects"])):
            yield (
                f"In split {split!r}, {own['cut']:,} of {boxes:,} boxes reach well over an edge. "
                "Check --box-format and the images' sizes, or allow such a share with --max-dropped."
            )
    is_decided = any(each.pixel_range for each in catalog.decisions.values())
    misfits = sum(item.count for item in manifest.ledger if item.reason == "pixel_range")
    if not (settings.pixel_range or settings.fetch) and (
        losses.is_clipped or misfits > (wanted / 2 if is_decided else 0)
    ):
        yield "Some images of over 8 bits do not suit the range of values that was chosen. Give --pixel-range."
