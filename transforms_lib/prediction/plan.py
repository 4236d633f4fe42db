"""A MODEL's run on one split. A setting comes from its flag, then from a protocol, then from the model."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from transforms_lib import storage
from transforms_lib.dataset.manifest import ClassInfo, Decisions, Manifest, load_manifest
from transforms_lib.detection.cfg import Cfg
from transforms_lib.detection.shapes import Shapes
from transforms_lib.errors import InputError
from transforms_lib.images.deferred import FILTERS
from transforms_lib.prediction.classes import (
    ClassMapping,
    RunModel,
    count_shared,
    map_classes,
    pixel_classes,
    read_channel_names,
)
from transforms_lib.prediction.models.description import Description, Shape, show
from transforms_lib.prediction.protocols import Scenes, fit_of, protocol_of, room_of, with_nms_rules, with_protocols_fit
from transforms_lib.prediction.results_folder import DETECTIONS, NAMES, PREDICTIONS, ResultsFolder
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.evaluation import ScoringSettings
from transforms_lib.settings.options import flag, options_of
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.settings.registry import HEADS, head_class
from transforms_lib.sources.catalog import Catalog

if TYPE_CHECKING:
    from transforms_lib.prediction.models.base import Model

_S = TypeVar("_S", bound=PredictionSettings)
_STRIDE, _STRIDE_PAD = 32, 0.5  # with which Ultralytics validates
_STATE, _RAW = ".predictions", "raw"
_WITHOUT_EFFECT = ("out", "split", "max_dropped", "device", "workers", "accelerator")  # on a piece's detections


def with_head(settings: PredictionSettings, about: Description, classes: int | None) -> PredictionSettings:
    """`classes` is the number that the model is thought to have."""
    if not settings.cfg:
        settings = settings.with_defaults(head=about.head or _head_by_shape(about, classes))
    if not settings.protocol and about.protocol:
        is_told = settings.head or settings.cfg  # or the protocol's head would be a guess
        settings = settings.with_defaults(protocol=about.protocol if is_told else None)
    return settings.with_defaults(**dict(about.settings))


def _head_by_shape(about: Description, classes: int | None) -> str | None:
    tables: list[Shape] = [shape for shape in about.outputs if len(shape) == 2]
    is_named = len(about.names) > 1 and bool(about.stride)
    if prototypes := _prototypes(about):
        tables = [tuple(side and side - prototypes * (side == min(filter(None, tables[0]))) for side in tables[0])]
    shapes = Shapes(tables, about.input.size, len(about.names) if is_named else classes, is_named, about.outputs)
    return next((name for name in HEADS if head_class(name).recognises(shapes)), None)


def _prototypes(about: Description) -> int:
    """How many there are, where the outputs are those of a YOLO that has masks."""
    if sorted(map(len, about.outputs)) != [2, 3]:
        return 0
    table, planes = sorted(about.outputs, key=len)
    return planes[0] or 0 if any(table) and planes[0] != table[0] else 0


def _task_of(about: Description, settings: PredictionSettings) -> str | None:
    has_masks = settings.head == "mask2former" or (settings.head_spec.before_classes and _prototypes(about))
    return about.task or ("segm" if has_masks else None)


def with_fit(settings: PredictionSettings, about: Description, converted: Settings) -> PredictionSettings:
    """`converted` has the settings of the dataset. With no fit at all, the model gets the images at their size."""
    if about.preprocesses:
        return settings
    fixed, protocol = about.input.size, protocol_of(settings)
    settings = settings.with_defaults(size=fixed or about.size)
    if settings.cfg and (settings.resize or not converted.resize):
        settings = settings.with_defaults(size=Cfg(settings.cfg).input_size)
    if settings.task == "classifier" and settings.size and len(set(settings.size)) == 1 and not settings.resize:
        return settings.with_defaults(resize="shortest", crop=settings.size[0])
    settings = with_protocols_fit(settings)
    if protocol.rect_batch and not fixed and settings.resize == "letterbox" and not settings.stride:
        stride = about.stride or _STRIDE
        settings = settings.with_defaults(stride=stride, stride_pad=_STRIDE_PAD, rect_batch=protocol.rect_batch)
    if converted.resize == "letterbox" and not converted.crop:
        as_stored = {name: getattr(converted, name) for name in ("resize", "align", "round", "fill", "no_upscale")}
        settings = settings.with_defaults(size=converted.size, **as_stored)
    if settings.size:
        settings = settings.with_defaults(resize="stretch" if settings.has_fractions else "letterbox")
    if fixed and (fit := fit_of(settings)) and fit.fixed_size != fixed:
        raise InputError(
            f"The model takes only images of {fixed[0]}x{fixed[1]}, which --resize, --size, --stride and --crop do "
            "not give. Leave them out, or export the model for that size."
        )
    return settings


class SourceOfIds(NamedTuple):
    """A source that must be read for its category ids, since `--classes` gave the dataset other labels."""

    path: str
    settings: Settings
    decisions: dict[str, Decisions]

    @classmethod
    def of(cls, manifest: Manifest) -> "SourceOfIds | None":
        if not (manifest.made_with.classes and manifest.follows_source and has_source(manifest)):
            return None
        return cls(str(manifest.source), reading_of(manifest), manifest.decided)


@dataclasses.dataclass(frozen=True)
class PredictionPlan:
    name: str  # of the model
    settings: PredictionSettings
    model: RunModel
    images: int
    channels: int | None  # the classes that the model should have, where anything says
    key: str  # the same for a run that may take over this one's pieces
    paths: tuple[str | None, ...]  # all that the workers read or write
    classes: tuple[ClassInfo, ...] | None  # of the dataset, unless it has none of the model's
    source: SourceOfIds | None

    @classmethod
    def of(cls, model: "Model", stated: PredictionSettings) -> "PredictionPlan":
        from transforms_lib.prediction.devices import default_batch_size  # which loads torch

        if not stated.dataset:
            raise InputError(f"{model.name} needs images to run on. Convert them, and give that as --dataset DIR.")
        manifest = load_manifest(stated.dataset)
        given = with_stored_tiles(dataclasses.replace(stated, split=chosen_split(manifest, stated)), manifest)
        about = model.describe()
        known = [item.name for item in manifest.classes]
        names = max((about.names, *about.other_names), key=lambda each: count_shared(each, known))
        names = tuple(read_channel_names(given.names)) if given.names else names
        told = with_head(given, about, len(names) or _likely_channels(manifest, about, given))
        task = _task_of(about, told)
        if task and given.iou_type not in (None, "bbox", task):
            raise InputError(f"{model.name} is for --iou-type {task}, and not {given.iou_type}. Leave that out.")
        is_scored_by_boxes = given.head and not about.protocol and isinstance(given, ScoringSettings)
        if task and not is_scored_by_boxes:
            told = told.with_defaults(iou_type=task)
        own = _class_names(manifest, told.task)
        channels = len(names) or len(own) or None
        settings, notes = with_nms_rules(told)
        if not (settings.head or settings.cfg):
            shapes = f" ({', '.join(map(show, about.outputs))})" if about.outputs else ""
            raise InputError(
                f"Nothing says what kind of outputs {model.name} gives{shapes}. Give --head NAME, or --cfg FILE."
            )
        settings = with_fit(settings, about, manifest.made_with)
        _refuse_unfit(model, about, settings)
        split, room = manifest.splits[str(settings.split)], room_of(told)
        is_federated = any(each.federated for each in manifest.decided.values())
        settings = Scenes(split.most_objects, is_federated, bool(manifest.contents.multi_label)).completed(
            settings, room
        )
        notes = [*_assumed(given, settings), *notes]
        fixed_batch = about.input.shape[0] or 1
        batch_size = -(-(settings.batch_size or default_batch_size(settings.device)) // fixed_batch) * fixed_batch
        settings = dataclasses.replace(settings, batch_size=batch_size)
        run = RunModel(
            model.name,
            names,
            tuple(notes),
            tuple(_warnings(settings, about, manifest)),
            room,
            about.has_threshold,
            task,
        )
        paths = model.path, settings.dataset, settings.cfg, settings.names, settings.out
        is_ours = bool(own) and (not names or len(names) == len(own) or bool(count_shared(names, own)))
        is_ours = is_ours or (bool(own) and told.task == "semantic")
        classes, source = (tuple(manifest.classes), SourceOfIds.of(manifest)) if is_ours else (None, None)
        return cls(
            model.name,
            settings,
            run,
            split.whole_images,
            channels,
            _key(model.name, settings, manifest),
            paths,
            classes,
            source,
        )

    def map_classes(self, catalog: Catalog) -> ClassMapping | None:
        if not self.classes or self.settings.task == "semantic":
            return None
        return map_classes(catalog, (), self.classes, self.settings.names, self.model)

    @property
    def folder(self) -> ResultsFolder:
        return ResultsFolder(self.settings.out, inputs=(self.settings.names,))

    @property
    def files(self) -> list[str]:
        """Those that `predict` writes."""
        own = {"classifier": [PREDICTIONS], "semantic": []}.get(self.settings.task, [DETECTIONS])
        return [NAMES, *own] if self.model.names else own

    @property
    def state(self) -> str:
        """The folder of all pieces, which goes once the run is whole."""
        return storage.join(self.settings.out, _STATE)

    @property
    def raw(self) -> str:
        return storage.join(self.settings.out, _RAW)


def _refuse_unfit(model: "Model", about: Description, settings: PredictionSettings) -> None:
    if settings.half and not model.can_halve and about.input.dtype != "float16":
        raise InputError(f"{model.name} has the precision that it was exported with. Leave out --half.")
    if settings.decode == "gpu" and about.preprocesses:
        raise InputError(f"{model.name} prepares its own images, on the CPU. Leave out --decode gpu.")
    if settings.decode == "gpu" and (settings.interpolation or Settings.interpolation) not in FILTERS:
        raise InputError(
            f"--decode gpu has no filter {settings.interpolation}. Leave it out, or give --interpolation "
            f"{' or '.join(FILTERS)}."
        )


def with_stored_tiles(settings: _S, manifest: Manifest) -> _S:
    """A dataset of tiles decides them."""
    if not (made := manifest.made_with).tile:
        return settings
    if settings.tile not in (None, made.tile) or settings.overlap not in (None, made.overlap):
        raise InputError(
            f"{settings.dataset} is cut into tiles of {made.tile} already. Leave out --tile and --overlap."
        )
    return dataclasses.replace(settings, tile=made.tile, overlap=made.overlap)


def lacking_tiles(manifest: Manifest, split: str, path: str) -> Iterator[str]:
    counts = manifest.splits[split]
    if manifest.made_with.drop_empty and counts.source_images and counts.dropped:
        yield (
            f"{path} lacks the tiles that --drop-empty left out, so no false detection in them is counted. "
            "For a fair score, convert this split without it."
        )


def has_source(manifest: Manifest) -> bool:
    """Whether anything still lies where the dataset was converted from."""
    source = manifest.source
    return bool(source and (storage.stat(source) or any(storage.explore(storage.Branch(source), 1000, wholly=True))))


def reading_of(manifest: Manifest) -> Settings:
    """Those of its settings that decide the ids, classes and boxes that its source gives."""
    names: tuple[str, ...] = "split", "images", "crowds", "conf", "keep_unannotated", "classes", "columns", "box_format"
    names += "reduce_zero_label", "configuration", "fetch"
    converted = {name: getattr(manifest.made_with, name) for name in names}
    return Settings(source_format=manifest.source_format, masks=False, **converted)


def _class_names(manifest: Manifest, task: str) -> list[str]:
    """Those of the dataset's classes that a model for this task may give."""
    if task == "semantic":
        return list(pixel_classes(manifest.classes, False).values()) if manifest.contents.class_masks else []
    is_own = manifest.contents.image_labels == (task == "classifier")
    return [item.name for item in manifest.classes if item.index is not None] if is_own else []


def _likely_channels(manifest: Manifest, about: Description, settings: PredictionSettings) -> int | None:
    """Before its head is known."""
    if all(len(shape) == 3 for shape in about.outputs) and (of_pixels := _class_names(manifest, "semantic")):
        return len(of_pixels) - settings.reduce_zero_label
    return len(_class_names(manifest, "bbox")) or None


def _assumed(given: PredictionSettings, settings: PredictionSettings) -> Iterator[str]:
    def as_flag(name: str) -> str:
        value = getattr(settings, name)
        text = "x".join(map(str, value)) if isinstance(value, tuple) else value
        return flag(name) if value is True else f"{flag(name)} {text}"

    if names := [name for name in options_of(settings) if getattr(settings, name) != getattr(given, name)]:
        yield f"The model runs with {' '.join(map(as_flag, names))}."


def _warnings(settings: PredictionSettings, about: Description, manifest: Manifest) -> Iterator[str]:
    stored, fit = manifest.made_with.size, fit_of(settings)
    if stored and fit and fit.size and max(stored) < max(fit.size) and manifest.made_with.resize != "shortest":
        yield (
            f"{settings.dataset} has its images at {stored[0]}x{stored[1]}, so they are enlarged for the model, and "
            "lack detail that it could use. Convert them with no --resize."
        )
    yield from lacking_tiles(manifest, str(settings.split), str(settings.dataset))
    pixels = ("normalize", "mean", "std", "bgr", "input_scale")
    if settings.head_spec.task and not (
        about.preprocesses or about.protocol or any(getattr(settings, name) for name in pixels)
    ):
        yield (
            "Nothing says how the model's input is normalised, so it gets RGB from 0 to 1. Most such models need "
            "--normalize imagenet. If this one does not, give --input-scale 1."
        )
    if about.preprocesses and (idle := [flag(name) for name in pixels if getattr(settings, name)]):
        yield f"The model scales and normalises its own input, so these do nothing: {', '.join(idle)}."


def _key(model: str, settings: PredictionSettings, manifest: Manifest) -> str:
    values = [getattr(settings, name) for name in options_of(PredictionSettings) if name not in _WITHOUT_EFFECT]
    shards = [shard.sha256 for shard in manifest.splits[str(settings.split)].shards]
    files = [storage.read(path) for path in (settings.cfg, settings.names) if path]
    return hashlib.sha256(ascii((model, values, shards, files)).encode()).hexdigest()[:20]


def chosen_split(manifest: Manifest, settings: PredictionSettings) -> str:
    split = settings.split or (next(iter(manifest.splits)) if len(manifest.splits) == 1 else "")
    if split not in manifest.splits:
        problem = f"has no split {split!r}" if split else "has several splits"
        raise InputError(f"{settings.dataset} {problem}. Give --split one of: {', '.join(manifest.splits)}.")
    return split
