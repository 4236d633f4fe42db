"""The settings of an evaluation, completed from the converted dataset where they name one."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.conversion.reuse.earlier import Earlier
from transforms_lib.dataset.manifest import ClassInfo, Contents, Decisions, Manifest, load_manifest
from transforms_lib.errors import InputError
from transforms_lib.evaluation.result_kinds import task_of_results
from transforms_lib.evaluation.tasks import task_named
from transforms_lib.evaluation.tasks.base import Task
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.tiles import least_side
from transforms_lib.prediction.classes import ClassMapping, RunModel, map_classes
from transforms_lib.prediction.plan import chosen_split, has_source, lacking_tiles, reading_of, with_stored_tiles
from transforms_lib.prediction.protocols import fit_of, room_of, with_nms_rules, with_protocols_fit
from transforms_lib.records import Sample
from transforms_lib.selection.classes import Use
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.evaluation import EvaluationSettings
from transforms_lib.settings.options import flag
from transforms_lib.settings.prediction import is_json
from transforms_lib.settings.registry import HEADS
from transforms_lib.sources.catalog import OF_IMAGES, Catalog
from transforms_lib.sources.splits import is_training

IN_MEMORY = "predictions.json"  # stands for an Evaluator's, which are scored as a results file would be
_SAVED_AT_ONCE = 32


class StoredSplit(NamedTuple):
    """What the manifest says of the split that the model ran on."""

    source_format: str | None
    classes: tuple[ClassInfo, ...]
    shards: int  # in one format
    images: int
    rescaled: bool  # whether the source's boxes are in its stated frames, where those are not the images'
    folder: str  # in which its files lie
    contents: Contents
    min_box: float | None  # in the pixels of its records, or of the images that they are tiles of
    is_tiled: bool
    losses: tuple[str, ...]  # why its records may score otherwise than the labels that it was converted from
    lack: str | None  # why its records can't serve as the truth at all
    names: frozenset[str]  # of its classes
    is_reduced: bool  # by --reduce-zero-label


@dataclasses.dataclass(frozen=True)
class EvaluationPlan:
    outputs: str  # a path, or the name of a MODEL
    settings: EvaluationSettings
    source: str | None  # None where the dataset's records serve as the ground truth
    reading: Settings  # how to read the source
    split: str | None
    fit: Fit | None  # None where only the outputs can say
    dataset: StoredSplit | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed, where nothing seems wrong
    model: RunModel | None = None
    converted: Earlier | None = None  # the dataset, where the source is read as it was for that
    room: int = 0  # as in `Protocol`
    is_results_file: bool = False  # or a folder of results, as opposed to a model or its tensors

    @classmethod
    def of(cls, outputs: str, settings: EvaluationSettings, model: RunModel | None = None) -> "EvaluationPlan":
        """The settings of a `model` are complete already."""
        results = None if model else task_of_results(outputs, settings)
        if results in HEADS:
            settings = dataclasses.replace(settings, head=results)
        elif not settings.head_spec.task:
            settings = settings.with_defaults(
                iou_type=results or ("segm" if settings.head == "mask2former" else "bbox")
            )
        task = task_named(settings.task)
        if settings.metric and settings.metric not in task.metrics:
            kind = f"--iou-type {settings.iou_type}" if settings.iou_type else f"figure for {task.title}"
            raise InputError(f"--metric {settings.metric} has no {kind}. Leave one of them out.")
        manifest = load_manifest(settings.dataset) if settings.dataset else None
        if results and settings.tile:
            raise InputError(f"--tile is for a model or its saved outputs, and {outputs} has results. Leave it out.")
        settings = with_stored_tiles(settings, manifest) if manifest else settings
        room = model.room if model else room_of(settings)
        notes, warnings = (model.notes, model.warnings) if model else ((), ())
        if not model and not (manifest and _stored_fit(manifest)):
            settings = with_protocols_fit(settings)
        if results:
            warnings = _idle_for_results(settings)
        elif not model:
            settings, notes = _for_saved_outputs(outputs, settings)
        reading = Settings(
            split=(settings.split,) if settings.split else (),
            images=settings.images,
            source_format=settings.source_format,
            columns=settings.columns,
            box_format=settings.box_format,
            masks=task.label in ("masks", "class_masks"),
            fields=OF_IMAGES,  # for --by, and for `compare`
            reduce_zero_label=settings.reduce_zero_label and not manifest,
        )
        fit = None if model else fit_of(settings)
        plan = cls(
            outputs,
            settings,
            settings.truth,
            reading,
            settings.split,
            fit,
            None,
            warnings,
            notes,
            model,
            room=room,
            is_results_file=bool(results),
        )
        return _with_dataset(plan, manifest) if manifest else plan

    @property
    def task(self) -> Task:
        return task_named(self.settings.task)

    @property
    def drops_label_zero(self) -> bool:
        """Whether the truth's masks still have the void that --reduce-zero-label names."""
        return self.settings.reduce_zero_label and bool(self.dataset and not self.dataset.is_reduced)

    @property
    def truth_path(self) -> str:
        return self.source or str(self.settings.dataset)

    @property
    def checks_source(self) -> bool:
        """Whether the source is whatever now lies where the dataset was converted from."""
        return bool(self.dataset and self.source and not self.settings.truth)

    @property
    def paths(self) -> tuple[str | None, ...]:
        """All that the workers read or write."""
        own = self.settings
        outputs = None if self.model else self.outputs
        return outputs, self.source, self.reading.images, own.dataset, own.cfg, own.names, own.only, own.out

    def geometry(self, stated: Size, stored: Geometry | None) -> Geometry | None:
        """An image's way to the network by the fit. A dataset knows the size better than the source states it."""
        size = stored.source if stored else (0, 0) if self.dataset else stated
        fit = self.fit or (Fit() if self.settings.has_fractions else None)  # fractions are of the image itself
        return fit.geometry(size) if fit and all(size) else None

    def mapping_back(self, image: Sample, stored: Geometry | None, saved: Geometry | None = None) -> Geometry:
        """The geometry that the outputs carry, else that of the fit; from the frame of the image's true boxes."""
        stated = image.width, image.height
        geometry = saved or self.geometry(stated, stored)
        if geometry is None:
            raise InputError(
                f"{self.truth_path} states no size for image {image.id}, and the image can't be read, so its boxes "
                "can't be mapped back. State its width and height, or give --images."
            )
        return geometry._replace(source=stated) if self.dataset and self.dataset.rescaled else geometry

    def map_classes(self, catalog: Catalog, used: Collection[Use]) -> ClassMapping:
        stored = self.dataset.classes if self.dataset else None
        if self.settings.task == "semantic":  # whose channels have rules of their own
            return map_classes(catalog, used, stored, None, None)
        return map_classes(catalog, used, stored, self.settings.names, self.model)

    def covers(self, split: str) -> bool:
        """Whether a split that was read may have images of the one that is scored."""
        if not (self.converted and self.converted.held_out) or is_json(self.truth_path):
            return True  # a lone JSON file need not name its split as the dataset does
        own = [name for name in self.converted.shards if name not in self.converted.held_out]
        return split == self.split or (self.split in self.converted.held_out and (is_training(split) or len(own) == 1))

    @property
    def decisions(self) -> dict[str, Decisions]:
        return self.converted.decisions if self.converted else {}


def _idle_for_results(settings: EvaluationSettings) -> tuple[str, ...]:
    idle = [flag(name) for name in ("iou", "single_label", "agnostic", "diou", "raw") if getattr(settings, name)]
    idle += [f"the thresholds of --protocol {settings.protocol}"] if settings.protocol else []
    return (f"A results file has been through NMS already, so these do nothing: {', '.join(idle)}.",) if idle else ()


def _for_saved_outputs(outputs: str, settings: EvaluationSettings) -> tuple[EvaluationSettings, tuple[str, ...]]:
    if settings.raw:
        raise InputError(f"--raw saves the tensors of a model, and {outputs} is not one. Leave it out.")
    settings, notes = with_nms_rules(settings)
    if not (settings.cfg or settings.head):
        raise InputError(f"Nothing says what kind of outputs {outputs} holds. Give --cfg FILE or --head NAME.")
    return settings.with_defaults(batch_size=_SAVED_AT_ONCE), tuple(notes)


def _with_dataset(plan: EvaluationPlan, manifest: Manifest) -> EvaluationPlan:
    path, converted, split = plan.settings.dataset, manifest.made_with, chosen_split(manifest, plan.settings)
    if plan.settings.head_spec.task and not manifest.contents.has(plan.task.label) and not plan.source:
        remedy = "Convert with --masks, or check" if plan.settings.task == "semantic" else "Check"
        raise InputError(f"{path} has no {plan.task.title} to score against. {remedy} --dataset.")
    if manifest.is_predicted(split) and not plan.settings.truth:
        plan.settings.refuse_predicted(f"split {split!r} of {path}")
    if not manifest.classes and plan.settings.task != "semantic":
        raise InputError(f"{path} has no classes, so it has no boxes to score against. Check --dataset.")
    fit = _stored_fit(manifest)
    if fit and plan.fit and fit != plan.fit and plan.settings.task != "classifier":
        raise InputError(
            f"{path} was resized in another way than --resize and --size say. Leave them out; if a loader "
            "resized the images again, give its targets to OutputWriter."
        )
    dataset = StoredSplit(
        manifest.source_format,
        tuple(manifest.classes),
        shards=len(manifest.splits[split].shards) // len(converted.format),
        images=manifest.splits[split].whole_images,
        rescaled=converted.size_mismatch == "rescale",
        names=frozenset(item.name for item in manifest.classes),
        folder=storage.join(str(path), manifest.staging or "").rstrip("/"),
        contents=manifest.contents,
        min_box=least_side(converted),
        is_tiled=bool(converted.tile),
        losses=tuple(_losses(manifest, plan.settings)),
        is_reduced=converted.reduce_zero_label,
        lack=_lack(manifest, plan.settings),
    )
    reading = dataclasses.replace(plan.reading, split=(split,))
    plan = dataclasses.replace(plan, reading=reading, split=split, fit=fit or plan.fit, dataset=dataset)
    if not plan.model and converted.tile and (not plan.is_results_file or plan.outputs == IN_MEMORY):
        plan = dataclasses.replace(plan, warnings=(*plan.warnings, *lacking_tiles(manifest, split, str(path))))
    if plan.source and not manifest.follows_source:
        raise InputError(
            f"{path} was merged, renamed, stratified or updated, so it is its own truth. Leave out --truth."
        )
    if not plan.source and (plan.settings.task == "classifier" or (plan.settings.task == "semantic" and not fit)):
        return plan  # the records have lost nothing
    if not manifest.follows_source:
        return _with_records_as_truth(plan, manifest, is_shaped=True)
    if plan.source or has_source(manifest):
        return _with_source(plan, manifest)
    return _with_records_as_truth(plan, manifest)


def _stored_fit(manifest: Manifest) -> Fit | None:
    converted = manifest.made_with
    return Fit.of(converted) if converted.resize or converted.crop else None


def _with_source(plan: EvaluationPlan, manifest: Manifest) -> EvaluationPlan:
    """Read as the conversion read it, so that it gives the same images, ids and boxes."""
    converted, given, source = reading_of(manifest), plan.reading, plan.source or str(manifest.source)
    reading = dataclasses.replace(
        converted,
        split=() if is_json(source) else converted.split if manifest.made_with.holdout else given.split,
        images=given.images or (None if plan.source else converted.images),
        source_format=given.source_format or (None if plan.source else converted.source_format),
        columns=given.columns or converted.columns,
        box_format=given.box_format or converted.box_format,
        masks=given.masks,
        fields=given.fields,
    )
    assert plan.dataset
    earlier = Earlier.of(plan.dataset.folder, manifest, {"": source})
    return dataclasses.replace(plan, source=source, reading=reading, converted=earlier)


def _losses(manifest: Manifest, settings: EvaluationSettings) -> Iterator[str]:
    if manifest.made_with.crop or manifest.made_with.resize == "bucket":
        yield "objects are cut to the crop"
    has_masks = settings.task == "semantic" or (settings.task == "segm" and not manifest.made_with.tile)
    if has_masks and manifest.made_with.resize:
        yield "masks have only the detail of the resized images"


def _lack(manifest: Manifest, settings: EvaluationSettings) -> str | None:
    if settings.task == "segm" and not manifest.contents.masks:
        return "its records have no masks. Convert with --masks"
    if settings.metric in (None, "lvis") and any(each.federated for each in manifest.decided.values()):
        return "its records do not say which classes LVIS checked in each image. For COCO's rules, give --metric coco"
    return None


def _with_records_as_truth(plan: EvaluationPlan, manifest: Manifest, is_shaped: bool = False) -> EvaluationPlan:
    path = plan.truth_path
    cause = f"The source of {path}, {manifest.source}, is gone" if manifest.source else f"{path} records no source"
    cause = f"{path} was shaped or updated after its source was read" if is_shaped else cause
    warning = records_serve(plan, cause, takes_truth=manifest.follows_source)
    assert plan.dataset
    is_surprising = plan.dataset.losses or (manifest.source and not is_shaped)
    return dataclasses.replace(plan, warnings=(*plan.warnings, warning)) if is_surprising else plan


def records_serve(plan: EvaluationPlan, cause: str, takes_truth: bool = True) -> str:
    """A warning that the dataset's records serve as the truth. Raises InputError where they can't."""
    assert plan.dataset
    if plan.dataset.lack:
        raise InputError(f"{cause}, and {plan.dataset.lack}{', or give the labels as --truth' * takes_truth}.")
    return (
        f"{cause}, so its stored records serve as the truth. The figures may differ from the source's: "
        f"{', and '.join(['the repairs and drops of its ledger apply', *plan.dataset.losses])}."
        + " To score against the source, give it as --truth."
        * takes_truth
    )
