"""What a setting is where no flag gives it: by a publisher's protocol, by a cfg, by the kind of head, or by default."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from transforms_lib.detection.cfg import Cfg
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.json_values import Json
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import MOST_DETECTIONS, PredictionSettings
from transforms_lib.settings.registry import head_spec

_S = TypeVar("_S", bound=PredictionSettings)
_DETECTIONS_AN_OBJECT = 3  # since a box may come with several classes, and some are false
LVIS_DETECTIONS = 300  # that count in an image


def _by_one_ratio(geometry: Geometry) -> Geometry:
    ratio = min(np.divide(geometry.canvas, geometry.source).tolist())
    return geometry._replace(scaled=(geometry.source[0] * ratio, geometry.source[1] * ratio))


def _by_half_the_padding(geometry: Geometry) -> Geometry:
    x, y = (np.subtract(geometry.canvas, geometry.scaled) / 2).tolist()
    return geometry._replace(offset=(x, y))


def _by_the_heights_ratio(geometry: Geometry) -> Geometry:
    width: Any = geometry.source[0] * geometry.scale[1]
    return _by_half_the_padding(geometry)._replace(scaled=(width, geometry.scaled[1]))


class Protocol(NamedTuple):
    """How a publisher measures the figures that it reports, as its source has it."""

    head: str | None = None
    nms: Json = {}  # noqa: RUF012
    fit: Json = {}  # noqa: RUF012
    size: tuple[int, int] | None = None
    rect_batch: int | None = None  # images that are padded alike and to the stride, where the network takes any size
    room: int = _DETECTIONS_AN_OBJECT  # detections for each object of a scene that exceeds `max_det`; 0 for no more
    undoing: Callable[[Geometry], Geometry] | None = None  # where it maps boxes back otherwise than the pixels went
    clips: bool = True  # boxes to the image
    erodes_masks: bool = False  # as it scales them to the image, by cutting each fraction to 0
    probiou: bool = False  # as in `Rules`

    def way_back(self, geometry: Geometry) -> Geometry:
        """A geometry that is more than its rounding away from the publisher's is not one of its letterboxes."""
        theirs = self.undoing(geometry) if self.undoing else geometry
        apart = np.subtract((*theirs.scaled, *theirs.offset), (*geometry.scaled, *geometry.offset))
        return theirs if abs(apart).max() < 4 and min(geometry.scaled) > 0 else geometry


_CENTRED = {"resize": "letterbox", "align": "center", "round": "ceil", "fill": 114}
_UNCAPPED = 1000  # for those who have no cap; COCO's figures count only 100 of a class
PROTOCOLS = {
    "ultralytics": Protocol(
        "yolov8",
        {"conf": 0.001, "iou": 0.7, "max_det": 300},
        _CENTRED | {"interpolation": "opencv-linear"},
        (640, 640),
        rect_batch=16,
        room=1,
        erodes_masks=True,
        probiou=True,
    ),
    "yolov5": Protocol(
        "decoded",
        {"conf": 0.001, "iou": 0.65, "max_det": 300},
        _CENTRED | {"interpolation": "opencv-area"},
        (640, 640),
        rect_batch=32,
        room=0,
        undoing=_by_the_heights_ratio,
    ),
    "yolox": Protocol(
        "yolox",
        {"conf": 0.001, "iou": 0.65, "max_det": _UNCAPPED, "single_label": True},
        {"resize": "letterbox", "align": "top-left", "round": "floor", "fill": 114}
        | {"interpolation": "opencv-linear", "bgr": True, "input_scale": 255},
        (640, 640),
        undoing=_by_one_ratio,
        clips=False,
    ),
    "darknet": Protocol(
        None,
        {"conf": 0.005, "iou": 0.45, "max_det": _UNCAPPED},
        {"resize": "stretch", "align": "center", "round": "floor", "fill": 127.5, "interpolation": "align-corners"},
        undoing=_by_half_the_padding,
        clips=False,
    ),
    "rfdetr": Protocol("rtdetr", {"max_det": 300}, {"resize": "stretch", "normalize": "imagenet"}, room=0),
}
_USUAL_NMS = {"conf": 0.001, "iou": 0.6, "max_det": 100}
_NO_NMS = {"conf": 0.0, "max_det": 300}


def protocol_of(settings: PredictionSettings) -> Protocol:
    return PROTOCOLS.get(str(settings.protocol), Protocol())


def with_nms_rules(settings: _S) -> tuple[_S, list[str]]:
    """With the head and all its rules settled, and a note where Darknet itself would suppress other boxes."""
    protocol, notes = protocol_of(settings), list[str]()
    if not settings.cfg:
        settings = settings.with_defaults(head=protocol.head)
    if settings.head_spec.task:
        return settings, notes
    cfg = Cfg(settings.cfg) if settings.cfg and settings.diou is None else None
    if cfg and (cfg.nms_kind == "diounms" or settings.protocol == "darknet"):
        settings = settings.with_defaults(diou=cfg.diou)
    elif cfg and cfg.diou:
        notes.append(
            f"The cfg's nms_kind={cfg.nms_kind} was taken as plain greedy NMS. Darknet itself then measures overlap "
            f"by DIoU: give --diou {cfg.diou} or --protocol darknet for that, or --diou 0 to keep to IoU."
        )
    if not (head := settings.head_spec).needs_nms:
        return settings.with_defaults(**_NO_NMS | protocol.nms | {"iou": 1.0, "single_label": head.single_label}), notes
    return settings.with_defaults(**_USUAL_NMS | protocol.nms), notes


def with_protocols_fit(settings: _S) -> _S:
    if not settings.protocol or settings.task == "classifier":
        return settings
    protocol, cfg = protocol_of(settings), Cfg(settings.cfg) if settings.cfg else None
    settings = settings.with_defaults(size=cfg.input_size if cfg else protocol.size)
    fit = protocol.fit | ({"resize": "letterbox"} if cfg and cfg.letterboxes else {})
    if settings.mean or settings.std:
        fit.pop("normalize", None)
    head = head_spec(settings.head or protocol.head)
    if head.units == "fractions" and not head.task:  # whose boxes need no size to be mapped back
        fit["resize"] = "stretch" if settings.size else None
    return settings.with_defaults(**fit)


def fit_of(settings: PredictionSettings) -> Fit | None:
    Settings(resize=settings.resize, size=settings.size)  # these two go together, as in a conversion
    stride, needs_stride = settings.stride, settings.stride_pad or settings.rect_batch
    if (stride and settings.resize != "letterbox") or (needs_stride and not stride):
        raise InputError("--stride-pad and --rect-batch need --stride, which needs --resize letterbox. Add them.")
    given = {name: value for name in Fit._fields if (value := getattr(settings, name, None)) is not None}
    return Fit(**given) if settings.resize else None


def room_of(given: PredictionSettings) -> int:
    """`Protocol.room`, for settings that have no defaults yet."""
    return 0 if given.max_det else protocol_of(given).room


class Scenes(NamedTuple):
    """What of the truth decides how many detections an image may need."""

    most_objects: int = 0
    is_federated: bool = False
    is_multi_label: bool = False

    def completed(self, settings: _S, room: int) -> _S:
        if settings.task == "classifier":
            return settings.with_defaults(single_label=not self.is_multi_label)
        if settings.tile:  # each of which gets room as it needs it, where it is decoded
            return settings
        return dataclasses.replace(settings, max_det=self._max_det(settings.max_det, room))

    def _max_det(self, usual: int | None, room: int) -> int | None:
        if not (usual and room):
            return usual
        if self.is_federated:
            return max(usual, LVIS_DETECTIONS)
        return min(room * self.most_objects, MOST_DETECTIONS) if self.most_objects > usual else usual
