"""What a plan warns of."""

import collections
from collections.abc import Iterator, Mapping

from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.statistics import DatasetStatistics, SplitStatistics
from transforms_lib.selection.holdout import splits_to_carve
from transforms_lib.selection.names import unmatched
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.parsers import NLTK
from transforms_lib.sources.catalog import Catalog, some_of

_CLASSES_SHOWN = 100
_LARGEST_EXCESS = 1.25

Splits = Mapping[str, SplitStatistics]


def cautions(job: Job, catalog: Catalog, statistics: DatasetStatistics, splits: Splits) -> Iterator[str]:
    settings = job.settings
    yield from (f"Split {name!r} has no images." for name, split in splits.items() if not split.read)
    for split in sorted({split for each in catalog.decisions.values() for split in each.unlabelled_splits}):
        yield f"Split {split!r} has no label files, so its images are stored as unlabelled. Do not score against it."
    if catalog.has_masks and not settings.masks:
        yield "The source has masks, which are left out. Carry them with --masks."
    if settings.reuse and not job.old:
        yield f"There is no finished dataset in {settings.reuse} to reuse, so this is a full run."
    if job.old and job.old.contents.captions and job.old.settings.get("tokenizer", NLTK) != settings.tokenizer:
        yield f"{job.reused} was made with another --tokenizer, so its token ids may not be kept."
    if settings.dry_run and (lacking := sum(split.read - split.found for split in splits.values())):
        yield f"{lacking:,} images were not found. See --images."
    for name in statistics.fields.lacking(name for name in settings.fields if name != "all"):
        yield f"No image or object has a field {name!r}. Check --fields."
    if (chosen := job.chosen_classes) and not (settings.classes == "voc" and catalog.named_as_voc):
        real = [item.name for item in chosen.table if item.index is not None] if chosen.table else chosen.names
        present = {*(name for name, _ in statistics.used), *(category.name for category in catalog.categories)}
        yield from unmatched("--classes", real, present)
    if settings.holdout:
        yield from _one_sided(settings, splits)


def _one_sided(settings: Settings, splits: Splits) -> Iterator[str]:
    held_out = sorted(dict(settings.holdout))
    training = splits_to_carve([name for name in splits if name not in held_out], settings.holdout)
    sides = {" or ".join(map(repr, training)): sum((splits[name].classes for name in training), collections.Counter())}
    sides |= {repr(name): splits[name].classes for name in held_out}
    names = set().union(*sides.values())
    remedy = "They are in too few images to be on each side." if settings.stratify else "Add --stratify to spread them."
    for side, present in sides.items():
        if side and (lacking := sorted(names.difference(present))):
            shown = some_of(lacking, _CLASSES_SHOWN)
            yield f"{len(lacking):,} of {len(names):,} classes have no example in {side}: {shown}. {remedy}"
    usable = {name: splits[name].read - splits[name].aside for name in (*training, *held_out)}
    for name, wanted in settings.holdout:
        share = usable[name] / max(1, sum(usable.values()))
        if settings.group_by and not wanted / _LARGEST_EXCESS <= share <= _LARGEST_EXCESS * wanted:
            yield f"With whole groups, {name!r} has {share:.0%} of the images, and not {wanted:.0%}."
        elif settings.stratify and share > _LARGEST_EXCESS * wanted:
            yield f"--stratify put {share:.0%} of the images in {name!r}, not {wanted:.0%}, to give it rare classes."
