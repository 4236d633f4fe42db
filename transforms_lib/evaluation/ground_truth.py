"""The images that are scored and their objects, in source pixels."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from transforms_lib.conversion.reuse import kept_ids
from transforms_lib.detection.detections import as_xywh
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.image_names import find_images
from transforms_lib.evaluation.metrics.matching import groups
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.stored_truth import as_converted, read_stored
from transforms_lib.evaluation.tables import Truth
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.prediction.classes import NO_CLASS, ClassMapping
from transforms_lib.prediction.protocols import Scenes
from transforms_lib.records import Object, Sample
from transforms_lib.selection.classes import Use, uses_in
from transforms_lib.selection.filters import read_ids
from transforms_lib.selection.mask_tables import mask_tables
from transforms_lib.sources.catalog import FEDERATED_FIELDS, IGNORED_REGION, Catalog, Examples
from transforms_lib.sources.parsers.documents import as_list
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole
from transforms_lib.sources.splits import is_training

_UNFOUND = ("missing_image", "ambiguous_image")  # faults that leave the annotations whole


@dataclasses.dataclass(frozen=True)
class GroundTruth:
    table: Truth
    classes: ClassMapping
    source_format: str | None
    images: list[Sample]  # less their objects; this and the next two are in the order of `table.image_ids`
    geometries: list[Geometry | None]  # in the dataset
    usable: np.ndarray  # False for an image that is left out
    warnings: list[str]
    split: str | None = None  # in the dataset, or else as the source names it


@dataclasses.dataclass
class TruthCounts:
    """What must be known of all samples before any output is decoded, in a form that adds up in any order."""

    classes: set[Use] = dataclasses.field(default_factory=set)
    images: int = 0
    kinds: set[str] = dataclasses.field(default_factory=set)  # of label, as `Contents` names them, or "boxes"
    most_objects: int = 0  # in one image
    unsized: Examples = dataclasses.field(default_factory=Examples)  # whose coordinates are fractions

    def add(self, sample: Sample) -> None:
        self.classes |= uses_in(sample).union((name, None) for name in sample.classes)
        self.images += _is_readable(sample)
        self.most_objects = max(self.most_objects, len(sample.objects))
        has_boxes = "boxes" in self.kinds or (sample.listed and any(map(_has_box, sample.objects)))
        kinds = {"boxes": has_boxes, "image_labels": sample.classes, "multi_label": sample.class_names}
        self.kinds.update(kind for kind, is_there in (kinds | {"class_masks": sample.class_mask}).items() if is_there)
        if sample.normalized and _is_readable(sample) and not _has_size(sample):
            self.unsized += Examples.of([sample.id])

    def merge(self, other: "TruthCounts") -> None:
        self.classes |= other.classes
        self.images += other.images
        self.most_objects = max(self.most_objects, other.most_objects)
        self.kinds |= other.kinds
        self.unsized += other.unsized

    def scenes(self, plan: EvaluationPlan, catalog: Catalog) -> Scenes:
        is_multi_label = "multi_label" in self.kinds or bool(plan.dataset and plan.dataset.contents.multi_label)
        return Scenes(self.most_objects, catalog.is_federated, is_multi_label)

    def check(self, plan: EvaluationPlan, catalog: Catalog) -> None:
        if not plan.split and len(catalog.splits) > 1:
            raise InputError(f"{plan.source} has several splits. Give --split one of: {', '.join(catalog.splits)}.")
        if any(each.predicted_splits for each in catalog.decisions.values()) and plan.settings.truth:
            plan.settings.refuse_predicted(plan.settings.truth)
        needed = plan.task.label if plan.settings.head_spec.task else "boxes"
        if needed not in self.kinds and not (plan.dataset and needed == "class_masks"):  # whose records have them
            raise _no_labels(plan)
        if self.unsized and not plan.dataset:
            raise InputError(
                f"{plan.source} gives boxes as fractions and states no size for images that are missing or can't be "
                f"read: {self.unsized.shown()}. Restore them, give their folder with --images, or give --dataset."
            )


def with_sizes(samples: list[Sample]) -> list[Sample]:
    """From their images' headers, where they state none."""
    unsized = [sample.image if _is_readable(sample) and not _has_size(sample) else None for sample in samples]
    if not any(unsized):
        return samples
    from transforms_lib.images.decoding import read_sizes  # the codecs are slow to load, and seldom needed

    sizes = zip(samples, read_sizes(unsized), strict=True)
    return [_with_size(sample, size) if size else sample for sample, size in sizes]


def _with_size(sample: Sample, size: Size) -> Sample:
    return replace(sample, width=size[0], height=size[1])


def ids_elsewhere(plan: EvaluationPlan) -> frozenset[str]:
    """Those that the dataset's holdout put on another side than the split that is scored."""
    converted = plan.converted
    if not (converted and converted.held_out):
        return frozenset()
    own = [name for name in converted.shards if name not in converted.held_out]
    sides = {*converted.held_out, *(name for name in own if is_training(name) or len(own) == 1)}
    ids: dict[bool, set[str]] = {True: set(), False: set()}
    for piece in (piece for piece in converted.pieces if piece[0] in sides and plan.split in sides):
        ids[piece[0] == plan.split].update(stored.member.id for stored in converted.stored(piece))
    return frozenset(ids[False] - ids[True])


def gather_ground_truth(
    plan: EvaluationPlan,
    classes: ClassMapping,
    catalog: Catalog,
    samples: Sequence[Sample],
    stored: Mapping[str, Geometry],
    annotations: Iterable[bytes],
) -> GroundTruth:
    """`stored` has the geometry of each image of the dataset by id, and `annotations` are as in `StoredShard`."""
    samples, of_source = as_converted(plan, samples, annotations)
    samples = sorted((sample for sample in samples if sample.listed), key=_as_pycocotools_ranks)
    if strangers := sorted(stored.keys() - {sample.id for sample in samples} if plan.settings.truth else ()):
        raise InputError(
            f"{plan.settings.dataset} has images that {plan.source} lacks: {some_of(strangers)}. "
            "Give the source that it was converted from as --truth."
        )
    geometries = [stored.get(sample.id) for sample in samples]
    samples = list(map(_in_pixels, samples, geometries))
    usable = [sample.id in stored if plan.dataset else _is_readable(sample) for sample in samples]
    warnings = [*plan.warnings, *of_source, *classes.warnings, *_left_out(plan, samples, usable)]
    scored = np.array(usable) & _listed(samples, plan.settings.only)
    table = _table(plan, classes, samples, scored.tolist())
    if catalog.is_federated and "lvis" in plan.task.metrics:
        table = _federated(table, classes, catalog, samples)
    elif plan.settings.metric == "lvis":
        raise InputError(f"{plan.truth_path} has no {FEDERATED_FIELDS[0]}, as LVIS does. Leave out --metric lvis.")
    images = [replace(sample, objects=[]) for sample in samples]
    if plan.settings.task == "semantic":
        used = set().union(*map(uses_in, samples))
        tables = mask_tables(catalog, used, classes.table, any(sample.wide_mask for sample in samples))
        for image in images:
            image.mask_labels, image.mask_values = tables.get(("", image.wide_mask), (b"", b""))
    return GroundTruth(
        table, classes, catalog.format, images, geometries, scored, warnings, plan.split or images[0].split
    )


def _listed(samples: Sequence[Sample], path: str | None) -> np.ndarray:
    """For each image, whether `--only` lists it."""
    if not path:
        return np.ones(len(samples), bool)
    if not (names := sorted(read_ids(path))):
        raise InputError(f"{path} lists no image. Put one id on each line.")
    return np.isin(np.arange(len(samples)), find_images(samples, [path] * len(names), names))


def _federated(table: Truth, classes: ClassMapping, catalog: Catalog, samples: Sequence[Sample]) -> Truth:
    class_of, count = classes.numbered("source"), len(classes.names)
    absent, unfinished = (
        [
            image * count + class_of[number]
            for image, sample in enumerate(samples)
            for number in as_list(sample.fields.get(field))
            if isinstance(number, int) and class_of.get(number, NO_CLASS) != NO_CLASS
        ]
        for field in FEDERATED_FIELDS
    )
    frequencies = {category.label: category.frequency for category in catalog.categories}
    return dataclasses.replace(
        table,
        exhaustive=np.setdiff1d(np.union1d(groups(table, table), absent), unfinished),
        frequencies=tuple(frequencies.get(number, "") for number in classes.category_ids),
    )


def _as_pycocotools_ranks(sample: Sample) -> tuple[int, str]:
    """Numbers by value, for that is how pycocotools settles equal scores in different images."""
    return len(sample.id) if sample.id.isdigit() else 0, sample.id


def _in_pixels(sample: Sample, stored: Geometry | None) -> Sample:
    sample = _with_size(sample, stored.source) if stored and not _has_size(sample) else sample
    return sample.in_pixels(sample.width, sample.height) if _has_size(sample) else sample


def _table(plan: EvaluationPlan, classes: ClassMapping, samples: Sequence[Sample], usable: Sequence[bool]) -> Truth:
    names = set(classes.names)
    stated = (
        (image, each)
        for image, sample in enumerate(samples)
        if usable[image]
        for item in plan.task.objects_of(sample)
        for each in (
            _for_every_class(item, classes) if item.name == IGNORED_REGION and item.name not in names else [item]
        )
    )
    kept = [(image, item) for image, item in stated if item.name in names and _has_box(item)]
    if not kept and plan.settings.task != "semantic":
        raise _no_labels(plan)
    boxes = np.array([item.box for _, item in kept], float).reshape(-1, 4)
    areas = np.array([item.area for _, item in kept], float)
    table = Truth(
        image_ids=[sample.id for sample in samples],
        class_names=classes.names,
        images=np.array([image for image, _ in kept], int),
        classes=np.array(
            [classes.of_label[classes.table.label_of(str(item.name), item.label)] for _, item in kept], int
        ),
        boxes=boxes,
        areas=np.where(np.isfinite(areas), areas, plan.task.share_of_box * as_xywh(boxes)[:, 2:].prod(1)),
        ignored=np.array([item.crowd or item.difficult for _, item in kept], bool),
    )
    return plan.task.truth(table, [item for _, item in kept], samples, plan.settings, plan.truth_path)


def _for_every_class(region: Object, classes: ClassMapping) -> Iterator[Object]:
    """A crowd excuses only the detections of its own class."""
    return (replace(region, name=name, label=None, crowd=True) for name in classes.names)


def _left_out(plan: EvaluationPlan, samples: Sequence[Sample], usable: Sequence[bool]) -> Iterator[str]:
    objects = [sample.id for sample in samples for item in sample.objects if not _has_box(item)]
    objects += [sample.id for sample in samples for note in sample.notes if note.action == "dropped_object"]
    if objects:
        yield f"Left out {len(objects):,} objects with no box or no class, in {some_of(dict.fromkeys(objects))}."
    if images := [sample.id for sample, counts in zip(samples, usable, strict=True) if not counts]:
        why = "were dropped in conversion, or added since" if plan.dataset else "have no readable annotation"
        yield f"Left out {len(images):,} images that {why}: {some_of(images)}."


def _is_readable(sample: Sample) -> bool:
    return sample.listed and all(note.action != "dropped_image" or note.reason in _UNFOUND for note in sample.notes)


def _has_size(sample: Sample) -> bool:
    return bool(sample.width and sample.height)


def _has_box(item: Object) -> bool:
    return item.name is not None and item.box is not None and math.isfinite(sum(item.box))


def _no_labels(plan: EvaluationPlan) -> InputError:
    labels = plan.task.title if plan.settings.head_spec.task else "boxes"
    return InputError(f"{plan.truth_path} has no {labels} to score against. Check --truth and --split.")


def read_ground_truth(plan: EvaluationPlan) -> GroundTruth:
    """In this process, by the steps that `evaluate` spreads over its workers."""
    assert plan.dataset
    shards = [read_stored(shard, plan) for shard in range(plan.dataset.shards)]
    stored = [pair for shard in shards for pair in shard.images]
    samples, catalog = [sample for sample, _ in stored], Catalog(format=plan.dataset.source_format)
    if plan.source:
        samples, catalog = _read_source(plan, plan.source)
    counts = TruthCounts()
    for sample in samples:
        counts.add(sample)
    counts.check(plan, catalog)
    geometries = {sample.id: geometry for sample, geometry in stored}
    classes = plan.map_classes(catalog, counts.classes)
    return gather_ground_truth(plan, classes, catalog, samples, geometries, [shard.annotations for shard in shards])


def _read_source(plan: EvaluationPlan, source: str) -> tuple[list[Sample], Catalog]:
    *read, catalog = read_whole(Request(source, plan.reading, plan.decisions.get(""), is_truth=True))
    assert isinstance(catalog, Catalog)
    samples, elsewhere = [item for item in read if isinstance(item, Sample)], ids_elsewhere(plan)
    kept = kept_ids.find_here(samples, plan.converted) if plan.converted else {}
    renamed = (kept_ids.with_kept_id(sample, kept) for sample in samples)
    return [sample for sample in renamed if is_covered(sample, plan, elsewhere)], catalog


def is_covered(sample: Sample, plan: EvaluationPlan, elsewhere: Collection[str]) -> bool:
    return plan.covers(sample.split) and sample.id not in elsewhere
