"""A MODEL's run on one split. A setting comes from its flag, then from a protocol, then from the model."""

import dataclasses
import hashlib
from collections.abc import Iterator

from transforms_lib import storage
from transforms_lib.dataset.manifest import Manifest, load_manifest
from transforms_lib.detection.cfg import Cfg
from transforms_lib.detection.grids import anchors_for
from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import RunModel, chosen_split
from transforms_lib.prediction.classes import COCO_IDS, read_channel_names
from transforms_lib.prediction.models.base import Description, Model, show
from transforms_lib.prediction.protocols import Scenes, protocol_of, room_of, with_nms_rules, with_protocols_fit
from transforms_lib.prediction.results_folder import DETECTIONS, NAMES, ResultsFolder
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.options import flag, options_of
from transforms_lib.settings.prediction import QUERY_HEADS, EvaluationSettings, PredictionSettings

_STRIDE, _STRIDE_PAD = 32, 0.5  # with which Ultralytics validates
_AT_ONCE = 16
_STATE, _RAW = ".predictions", "raw"
_WITHOUT_EFFECT = ("out", "split", "max_dropped", "device", "workers", "accelerator")  # on a piece's detections


def with_head(settings: EvaluationSettings, about: Description, classes: int | None) -> EvaluationSettings:
    """`classes` is the number that the model is thought to have."""
    if not settings.cfg:
        settings = settings.with_defaults(head=about.head or _head_by_shape(about, classes))
    if not settings.protocol and about.protocol:
        is_told = settings.head or settings.cfg  # or the protocol's head would be a guess
        settings = settings.with_defaults(protocol=about.protocol if is_told else None)
    return settings.with_defaults(**dict(about.settings))


def _head_by_shape(about: Description, classes: int | None) -> str | None:
    tables = [shape for shape in about.outputs if len(shape) == 2]
    if len(tables) >= 2 and tables[0][0] == tables[1][0] and 4 in (tables[0][1], tables[1][1]):
        columns = tables[0][1] if tables[1][1] == 4 else tables[1][1]
        if columns == COCO_IDS + 1 or (classes and columns == classes + 1):
            return "detr"
        return "rtdetr" if columns in (classes, COCO_IDS) else None
    if len(tables) != 1:
        return None
    (rows, columns), size = tables[0], about.input.size
    if (classes and rows == classes + 4) or (
        size and rows and columns and rows < columns and anchors_for(columns, size)
    ):
        return "yolov8"
    if size and rows and anchors_for(rows, size) == 3:  # with one anchor it could as well be YOLOX's raw boxes
        return "decoded"
    if len(about.names) > 1:  # which tell a probability for each class from a class number
        return {len(about.names) + 5: "decoded", 6: "end2end"}.get(columns or 0) if about.stride else None
    return None


def with_fit(settings: EvaluationSettings, about: Description, converted: Settings) -> EvaluationSettings:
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
        settings = settings.with_defaults(resize="stretch" if settings.head in QUERY_HEADS else "letterbox")
    if fixed and settings.fit and settings.fit.fixed_size != fixed:
        raise InputError(
            f"The model takes only images of {fixed[0]}x{fixed[1]}, which --resize, --size, --stride and --crop do "
            "not give. Leave them out, or export the model for that size."
        )
    return settings


@dataclasses.dataclass(frozen=True)
class PredictionPlan:
    name: str  # of the model
    settings: EvaluationSettings
    model: RunModel
    images: int
    channels: int | None  # the classes that the model should have, where anything says
    key: str  # the same for a run that may take over this one's pieces
    paths: tuple[str | None, ...]  # all that the workers read or write

    @classmethod
    def of(cls, model: Model, stated: PredictionSettings) -> "PredictionPlan":
        if not stated.dataset:
            raise InputError(f"{model.name} needs images to run on. Convert them, and give that as --dataset DIR.")
        manifest = load_manifest(stated.dataset)
        given = dataclasses.replace(EvaluationSettings(**vars(stated)), split=chosen_split(manifest, stated))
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
        run = RunModel(names, tuple(notes), tuple(_warnings(settings, about, manifest)), room, about.has_threshold)
        paths = model.path, settings.dataset, settings.cfg, settings.names, settings.out
        return cls(model.name, settings, run, split.written, channels, _key(model.name, settings, manifest), paths)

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


def box_classes(manifest: Manifest) -> list[str]:
    return [] if manifest.contents.image_labels else [item.name for item in manifest.classes if item.index is not None]


def _assumed(given: EvaluationSettings, settings: EvaluationSettings) -> Iterator[str]:
    def as_flag(name: str) -> str:
        value = getattr(settings, name)
        text = "x".join(map(str, value)) if isinstance(value, tuple) else value
        return flag(name) if value is True else f"{flag(name)} {text}"

    if names := [name for name in options_of(settings) if getattr(settings, name) != getattr(given, name)]:
        yield f"The model runs with {' '.join(map(as_flag, names))}."


def _warnings(settings: EvaluationSettings, about: Description, manifest: Manifest) -> Iterator[str]:
    stored, fit = manifest.made_with.size, settings.fit
    if stored and fit and fit.size and max(stored) < max(fit.size) and manifest.made_with.resize != "shortest":
        yield (
            f"{settings.dataset} has its images at {stored[0]}x{stored[1]}, so they are enlarged for the model, and "
            "lack detail that it could use. Convert them with no --resize."
        )
    pixels = ("normalize", "mean", "std", "bgr", "input_scale")
    if about.preprocesses and (idle := [flag(name) for name in pixels if getattr(settings, name)]):
        yield f"The model scales and normalises its own input, so these do nothing: {', '.join(idle)}."


def _key(model: str, settings: EvaluationSettings, manifest: Manifest) -> str:
    values = [getattr(settings, name) for name in options_of(PredictionSettings) if name not in _WITHOUT_EFFECT]
    shards = [shard.sha256 for shard in manifest.splits[str(settings.split)].shards]
    files = [storage.read(path) for path in (settings.cfg, settings.names) if path]
    return hashlib.sha256(ascii((model, values, shards, files)).encode()).hexdigest()[:20]
