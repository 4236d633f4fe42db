"""A MODEL's run on one split. A setting comes from its flag, then from a protocol, then from the model."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from transforms_lib import storage
from transforms_lib.dataset.manifest import ClassInfo, Decisions, Manifest, load_manifest
from transforms_lib.detection.cfg import Cfg
from transforms_lib.detection.shapes import Shapes
from transforms_lib.errors import InputError
from transforms_lib.prediction.classes import ClassMapping, RunModel, map_classes, read_channel_names, share_a_class
from transforms_lib.prediction.models.description import Description, show
from transforms_lib.prediction.protocols import Scenes, fit_of, protocol_of, room_of, with_nms_rules, with_protocols_fit
from transforms_lib.prediction.results_folder import DETECTIONS, NAMES, ResultsFolder
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.options import flag, options_of
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.settings.registry import HEADS, head_class
from transforms_lib.sources.catalog import Catalog

if TYPE_CHECKING:
    from transforms_lib.prediction.models.base import Model

_STRIDE, _STRIDE_PAD = 32, 0.5  # with which Ultralytics validates
_AT_ONCE = 16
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
    tables, is_named = (
        [shape for shape in about.outputs if len(shape) == 2],
        len(about.names) > 1 and bool(about.stride),
    )
    shapes = Shapes(tables, about.input.size, len(about.names) if is_named else classes, is_named)
    return next((name for name in HEADS if head_class(name).recognises(shapes)), None)


def with_fit(settings: PredictionSettings, about: Description, converted: Settings) -> PredictionSettings:
    """`converted` has the settings of the dataset. With no fit at all, the model gets the images at their size."""
    if about.preprocesses:
        return settings
    fixed, protocol = about.input.size, protocol_of(settings)
    settings = settings.with_defaults(size=fixed or about.size)
    if settings.cfg and (settings.resize or not converted.resize):
        settings = settings.with_defaults(size=Cfg(settings.cfg).input_size)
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
        if not stated.dataset:
            raise InputError(f"{model.name} needs images to run on. Convert them, and give that as --dataset DIR.")
        manifest = load_manifest(stated.dataset)
        given = dataclasses.replace(stated, split=chosen_split(manifest, stated))
        about = model.describe()
        names = tuple(read_channel_names(given.names)) if given.names else about.names
        channels = len(names) or len(box_classes(manifest)) or None
        told = with_head(given, about, channels)
        settings, notes = with_nms_rules(told)
        if not (settings.head or settings.cfg):
            shapes = f" ({', '.join(map(show, about.outputs))})" if about.outputs else ""
            raise InputError(
                f"Nothing says what kind of outputs {model.name} gives{shapes}. Give --head NAME, or --cfg FILE."
            )
        settings = with_fit(settings, about, manifest.made_with)
        split, room = manifest.splits[str(settings.split)], room_of(told)
        scenes = Scenes(split.most_objects, any(each.federated for each in manifest.decided.values()))
        settings = dataclasses.replace(settings, max_det=scenes.max_det(settings.max_det, room))
        notes = [*_assumed(given, settings), *notes]
        fixed_batch = about.input.shape[0] or 1
        batch_size = -(-(settings.batch_size or _AT_ONCE) // fixed_batch) * fixed_batch
        settings = dataclasses.replace(settings, batch_size=batch_size)
        run = RunModel(
            model.name, names, tuple(notes), tuple(_warnings(settings, about, manifest)), room, about.has_threshold
        )
        paths = model.path, settings.dataset, settings.cfg, settings.names, settings.out
        own = box_classes(manifest)
        is_ours = bool(own) and (not names or len(names) == len(own) or share_a_class(names, own))
        classes, source = (tuple(manifest.classes), SourceOfIds.of(manifest)) if is_ours else (None, None)
        return cls(
            model.name,
            settings,
            run,
            split.written,
            channels,
            _key(model.name, settings, manifest),
            paths,
            classes,
            source,
        )

    def map_classes(self, catalog: Catalog) -> ClassMapping | None:
        return map_classes(catalog, (), self.classes, self.settings.names, self.model) if self.classes else None

    @property
    def folder(self) -> ResultsFolder:
        return ResultsFolder(self.settings.out, inputs=(self.settings.names,))

    @property
    def files(self) -> list[str]:
        """Those that `predict` writes."""
        return [NAMES, DETECTIONS] if self.model.names else [DETECTIONS]

    @property
    def state(self) -> str:
        """The folder of all pieces, which goes once the run is whole."""
        return storage.join(self.settings.out, _STATE)

    @property
    def raw(self) -> str:
        return storage.join(self.settings.out, _RAW)


def has_source(manifest: Manifest) -> bool:
    """Whether anything still lies where the dataset was converted from."""
    source = manifest.source
    return bool(source and (storage.stat(source) or any(storage.explore(storage.Branch(source), 1000, wholly=True))))


def reading_of(manifest: Manifest) -> Settings:
    """Those of its settings that decide the ids, classes and boxes that its source gives."""
    names = "split", "images", "crowds", "conf", "keep_unannotated", "classes", "columns", "box_format"
    converted = {name: getattr(manifest.made_with, name) for name in names}
    return Settings(source_format=manifest.source_format, masks=False, **converted)


def box_classes(manifest: Manifest) -> list[str]:
    return [] if manifest.contents.image_labels else [item.name for item in manifest.classes if item.index is not None]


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
    pixels = ("normalize", "mean", "std", "bgr", "input_scale")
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
