"""From the statistics to the plan: the classes, the vocabulary, the shards of every split, and any warnings."""

import collections
import dataclasses
import hashlib
import importlib.metadata
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from transforms_lib.conversion.fingerprints import Identity, SplitIdentity, digest
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.checks import refuse_unlikely_labels
from transforms_lib.conversion.plan.layout import SplitLayout, nested_prefixes
from transforms_lib.conversion.plan.sizes import Probe, count_shards
from transforms_lib.conversion.plan.statistics import DatasetStatistics, SplitStatistics
from transforms_lib.conversion.reasons import MISSING, REMEDIES
from transforms_lib.conversion.reuse.receipts import IDS, WHOLE_IMAGES, shard_paths
from transforms_lib.dataset.formats.base import format_class
from transforms_lib.dataset.formats.stock_metadata import refusals
from transforms_lib.dataset.manifest import (
    FORMAT_VERSION,
    KEPT_IDS,
    LEDGER,
    MANIFEST,
    REMOVED,
    Contents,
    Manifest,
    ReasonCount,
    standing_manifest,
)
from transforms_lib.errors import InputError, some_of
from transforms_lib.parallel.parcels import SAMPLES, Parcel
from transforms_lib.records import Sample, whole_images_path
from transforms_lib.selection.class_names import unmatched
from transforms_lib.selection.classes import ClassTable, build_classes
from transforms_lib.selection.holdout import splits_to_carve
from transforms_lib.selection.mask_tables import MaskTables, mask_tables
from transforms_lib.selection.merge import source_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.splits import safe_split
from transforms_lib.sources.survey import refuse_normalised
from transforms_lib.text.tokenizer import unspaced_warnings
from transforms_lib.text.vocabulary import Vocabulary

_CLASSES_SHOWN = 100
_LARGEST_EXCESS = 1.25

Splits = Mapping[str, SplitStatistics]
_CODECS = ("numpy", "opencv-python-headless", "pillow", "pycocotools", "simplejpeg")
_RENDERING = 1  # raise this when a change of ours alters the bytes of a record, so that no old receipt matches

ShardKey = tuple[str, int]  # split, number


def cautions(job: Job, catalog: Catalog, statistics: DatasetStatistics, splits: Splits) -> Iterator[str]:
    settings = job.settings
    yield from (f"Split {name!r} has no images." for name, split in splits.items() if not split.read)
    for split in sorted({split for each in catalog.decisions.values() for split in each.unlabelled_splits}):
        yield f"Split {split!r} has no label files, so its images are stored as unlabelled. Do not score against it."
    if catalog.has_masks and not settings.masks:
        yield "The source has masks, which are left out. Carry them with --masks."
    if settings.reuse and not job.old:
        yield f"There is no finished dataset in {settings.reuse} to reuse, so this is a full run."
    if job.old and job.old.contents.captions and job.old.made_with.tokenizer != settings.tokenizer:
        yield f"{job.reused} was made with another --tokenizer, so its token ids may not be kept."
    if settings.dry_run and (lacking := sum(split.read - split.found for split in splits.values())):
        yield f"{lacking:,} images were not found. See --images."
    if settings.dry_run and settings.fetch:
        yield "A dry run fetches nothing. It takes each new URL for a usual photograph, so its size is a guess."
    if failed := statistics.drop_counts["fetch_failed"]:
        yield f"{failed:,} downloads failed for reasons that may pass. --reuse or --overwrite tries them again."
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


class Preview(NamedTuple):
    """What a dry run tells from, as it has no receipts."""

    probe: Probe
    filtered: list[ReasonCount]
    reuses: bool


@dataclasses.dataclass
class Plan:
    """Its size follows the numbers of shards, classes and words, and not that of the records."""

    formats: tuple[str, ...]
    source_format: str | None
    classes: ClassTable
    keypoint_names: dict[int, list[str]]
    vocabulary: Vocabulary | None
    contents: Contents  # with a step, less the types of the fields, which only the commit knows
    layouts: dict[str, SplitLayout]
    identity: Identity
    codecs: dict[str, str]
    warnings: list[str]
    absent_images: int
    most_objects: dict[str, int] = dataclasses.field(default_factory=dict)  # in one image, by split
    clashing_ids: dict[str, frozenset[str]] = dataclasses.field(default_factory=dict)  # by split, once they are found
    folder: str | None = None  # where to write, once the output is claimed; None if there is nothing to do
    masks: MaskTables = dataclasses.field(default_factory=dict)
    catalog: Catalog = dataclasses.field(default_factory=Catalog)  # for what the commit and the summary tell
    preview: Preview | None = None  # in a dry run
    has_removed: bool = False  # whether it lists pictures that were taken down

    @property
    def has_shards(self) -> bool:
        """Whether the samples must go to their shards: to be written, or to be compared with stored ones."""
        return bool(self.folder) or bool(self.preview and self.preview.reuses)

    @cached_property
    def fingerprint(self) -> str:
        """That of `[identity, codecs, layouts]` as JSON, of which only one layout is in memory at a time."""
        sha256 = hashlib.sha256(msgspec.json.encode([self.identity, self.codecs])[:-1] + b",{")
        for place, (split, layout) in enumerate(self.layouts.items()):
            sha256.update(b"," * bool(place) + msgspec.json.encode(split) + b":" + layout.to_json())
        sha256.update(b"}]")
        return sha256.hexdigest()[:32]

    @cached_property
    def contested_prefixes(self) -> tuple[str, ...]:
        return nested_prefixes(self.layouts) if "webdataset" in self.formats else ()

    @property
    def keys(self) -> list[ShardKey]:
        return [(split, number) for split, layout in self.layouts.items() for number in layout.numbers]

    def paths(self, split: str, number: int) -> dict[str, str]:
        paths = shard_paths(self.formats, split, number, self.layouts[split].shards)
        is_tiled = paths and self.identity.settings.get("tile")
        return paths | {WHOLE_IMAGES: whole_images_path(paths[IDS])} if is_tiled else paths

    @property
    def files(self) -> list[str]:
        """Every name that the dataset will have."""
        shards = [path for key in self.keys for path in self.paths(*key).values()]
        metadata = [path for name in self.formats for path in format_class(name).metadata_paths]
        metadata += [KEPT_IDS] if self.catalog.kept_ids else []
        metadata += [REMOVED] if self.has_removed else []
        return [*shards, *metadata, *([self.vocabulary.file_name] if self.vocabulary else []), LEDGER, MANIFEST]

    def vanished_images(self, manifest: Manifest) -> int:
        """How many this plan has listed that a dataset of the same input dropped as missing."""
        return max(0, sum(item.count for item in manifest.ledger if item.reason == MISSING) - self.absent_images)

    def numbered(self, sample: Sample) -> Sample:
        """With the dataset's numbers for its classes and words."""
        if sample.dropped:
            return sample
        label_of = self.classes.label_of
        objects = [
            item if (label := label_of(item.name or "", item.label)) == item.label else replace(item, label=label)
            for item in sample.objects
        ]
        tokens = list(map(self.vocabulary.encode, sample.words)) if sample.words and self.vocabulary else sample.tokens
        sample = replace(sample, objects=objects, words=[], keypoint_names={}, tokens=tokens)
        if self.contents.multi_label:
            sample.labels = list(map(label_of, sample.classes))
        elif sample.class_name is not None:
            sample.label = label_of(sample.class_name)
        if self.masks and sample.class_mask:
            tables = self.masks.get((source_of(sample.id, self.catalog.formats), sample.wide_mask), (b"", b""))
            sample.mask_labels, sample.mask_values = tables
        return sample


class PlannedShard(NamedTuple):
    split: str
    number: int
    parcels: list[Parcel]  # of the samples that were sent to it
    weight: int  # in proportion to the work of writing it

    def samples(self, plan: Plan) -> list[Sample]:
        return plan.layouts[self.split].arrange(self.number, SAMPLES.unpack_all(self.parcels))


def make_plan(job: Job, catalog: Catalog, statistics: DatasetStatistics) -> Plan:
    _refuse_unusable(job, statistics)
    settings = job.settings
    contents = statistics.contents(bool(settings.masks) or any(each.masks for each in catalog.decisions.values()))
    contents = contents if job.step else statistics.fields.typed(contents)
    refuse_unlikely_labels(job, catalog, statistics, contents)
    earlier = job.old.classes if job.old else ()
    classes = build_classes(catalog, statistics.used, job.chosen_classes, earlier, contents.image_labels)
    vocabulary = _vocabulary(job, statistics) if contents.captions else None
    names = sorted({*catalog.splits, *statistics.splits})
    splits = {name: statistics.splits.get(name, SplitStatistics()) for name in names}
    keypoint_names = _keypoint_names(catalog, statistics, classes) if contents.keypoints else {}
    identity = Identity(
        msgspec.json.decode(msgspec.json.encode(settings.values("records", "plan"))),
        {name: _split_identity(split) for name, split in splits.items()},
        classes=digest([classes.classes, keypoint_names]),
        vocabulary=digest(vocabulary.identity if vocabulary else None),
        step=job.step.info if job.step else msgspec.UNSET,
    )
    layouts = {name: _layout(job, name, split) for name, split in splits.items()}
    libraries = [*_CODECS, *(library for name in settings.format for library in format_class(name).libraries)]
    codecs = {name: importlib.metadata.version(name) for name in libraries}
    codecs["shardwright"] = f"{FORMAT_VERSION}.{_RENDERING}"
    warnings = [*catalog.warnings(), *classes.warnings(), *cautions(job, catalog, statistics, splits)]
    warnings += unspaced_warnings(statistics.words)
    has_objects = any(split.objects for split in splits.values())
    warnings += refusals(settings.format, splits, classes.classes if has_objects else ())
    absent = sum(split.absent for split in splits.values())
    labelling = classes, keypoint_names, vocabulary, contents
    plan = Plan(settings.format, catalog.format, *labelling, layouts, identity, codecs, warnings, absent)
    plan.most_objects, plan.has_removed = statistics.most_objects, bool(job.removed)
    plan.catalog = replace(catalog, categories=[])
    if contents.class_masks:
        is_joined = bool(job.merged or settings.rename)
        plan.masks = mask_tables(catalog, None if is_joined else statistics.used, classes, bool(contents.wide_masks))
    plan.preview = Preview(statistics.probe, statistics.filtered, job.old is not None) if settings.dry_run else None
    return plan


def _refuse_unusable(job: Job, statistics: DatasetStatistics) -> None:
    source, splits = " and ".join(job.sources) or "The source", statistics.splits.values()
    for name in statistics.splits:
        if name != safe_split(name):
            raise InputError(f"{name!r} can't name a split, as it goes into file names. Use letters, digits, - and _.")
    refuse_normalised(source, statistics.present)
    if not any(split.read for split in splits):
        raise InputError(f"{source} lists no images in the chosen splits. Check the path and --split.")
    if job.settings.dry_run or any(split.buckets or split.kept for split in splits):
        return
    if "missing_image" in statistics.drops and not any(split.found for split in splits):
        raise InputError(
            f"None of the images of {source} was found below {job.settings.images or 'it'}; for example "
            f"{statistics.drops['missing_image']}. Give their folder with --images DIR, or if it has their URLs, "
            "download them with --fetch."
        )
    reason, example = min(statistics.drops.items())
    raise InputError(f"Every image of {source} would be dropped; for example {example}. {REMEDIES.get(reason, '')}")


def _vocabulary(job: Job, statistics: DatasetStatistics) -> Vocabulary:
    if job.vocabulary and (job.settings.vocab or job.subwords):
        return job.vocabulary
    counts = statistics.training_words or statistics.words
    return (job.vocabulary or Vocabulary()).extended(counts, job.settings.min_count)


def _keypoint_names(catalog: Catalog, statistics: DatasetStatistics, classes: ClassTable) -> dict[int, list[str]]:
    """As the source declares them, or else as its samples carry them."""
    declared = [category for category in catalog.categories if category.keypoints]
    carried: dict[str, Category] = {}
    for name, keypoints in sorted(statistics.keypoint_names.difference((c.name, c.keypoints) for c in declared)):
        if carried.setdefault(name, Category(name, keypoints=keypoints)).keypoints != keypoints:
            raise InputError(
                f"The keypoints of {name!r} are {', '.join(carried[name].keypoints)} in some samples and "
                f"{', '.join(keypoints)} in others. Put them in one order, or give the classes different names."
            )
    names = {item.name for item in classes.classes}
    named = (category for category in (*declared, *carried.values()) if category.name in names)
    return dict(sorted((classes.label_of(item.name, item.label), list(item.keypoints)) for item in named))


def _split_identity(split: SplitStatistics) -> SplitIdentity:
    return SplitIdentity(split.read, split.objects, f"{split.annotations_digest:x}", f"{split.images_digest:x}")


def _layout(job: Job, name: str, split: SplitStatistics) -> SplitLayout:
    kept = job.old_shard_counts.get(name, 0) if split.kept else 0
    wanted = None if kept else job.settings.shards
    if not wanted and split.unsized.count:
        wanted = max(0, _standing_shards(job, name, split) - kept)
    new = wanted or count_shards(split.new_bytes, split.unsized, job.settings)
    return SplitLayout.of(split.buckets, split.aside, kept, new, job.settings.seed)


def _standing_shards(job: Job, name: str, split: SplitStatistics) -> int:
    """The output's number, if it has as many images under the same settings. Then none is opened to be measured."""
    old = standing_manifest(job.output)
    if old and old.has_settings(job.settings.recorded()) and name in old.splits:
        return old.shard_count(name) if old.splits[name].uncut[0] == split.read else 0
    return 0
