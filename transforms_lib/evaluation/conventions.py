"""What a setting is where no flag gives it: by the kind of head, by a publisher's protocol, by a cfg, or by default."""

from typing import Any, NamedTuple

from transforms_lib.detection.cfg import Cfg
from transforms_lib.evaluation.settings import EvaluationSettings


class Protocol(NamedTuple):
    """How a publisher measures the figures that it reports."""

    head: str | None
    nms: dict[str, Any]
    fit: dict[str, Any]
    size: tuple[int, int] | None = (640, 640)
    pads_to_stride: bool = False  # where the network takes any size


ULTRALYTICS_FIT = {"resize": "letterbox", "align": "center", "round": "nearest", "fill": 114}
_UNCAPPED = 1000  # for those who have no cap; COCO's figures count only 100 of a class
PROTOCOLS = {
    "ultralytics": Protocol(
        "yolov8", {"conf": 0.001, "iou": 0.7, "max_det": 300}, ULTRALYTICS_FIT, pads_to_stride=True
    ),
    "yolov5": Protocol("decoded", {"conf": 0.001, "iou": 0.65, "max_det": 300}, ULTRALYTICS_FIT, pads_to_stride=True),
    "yolox": Protocol(
        "yolox",
        {"conf": 0.001, "iou": 0.65, "max_det": _UNCAPPED, "single_label": True},
        {"resize": "letterbox", "align": "top-left", "round": "floor", "fill": 114, "bgr": True, "input_scale": 255},
    ),
    "darknet": Protocol(
        None,
        {"conf": 0.005, "iou": 0.45, "max_det": _UNCAPPED},
        {"resize": "letterbox", "align": "center", "round": "floor", "fill": 127.5},
        size=None,
    ),
}
_NO_NMS = {"conf": 0.0, "iou": 1.0, "max_det": 300}
_OF_HEAD = {"detr": _NO_NMS | {"single_label": True}, "rtdetr": _NO_NMS, "end2end": _NO_NMS}
_USUAL_NMS = {"conf": 0.001, "iou": 0.6, "max_det": 100}


def with_nms_rules(settings: EvaluationSettings) -> tuple[EvaluationSettings, list[str]]:
    """With the head and all its rules settled, and a note where Darknet itself would suppress other boxes."""
    protocol, notes = PROTOCOLS.get(str(settings.protocol)), []
    if protocol and not settings.cfg:
        settings = settings.with_defaults(head=protocol.head)
    cfg = Cfg(settings.cfg) if settings.cfg and settings.diou is None else None
    if cfg and (cfg.nms_kind == "diounms" or settings.protocol == "darknet"):
        settings = settings.with_defaults(diou=cfg.diou)
    elif cfg and cfg.diou:
        notes.append(
            f"The cfg's nms_kind={cfg.nms_kind} was taken as plain greedy NMS. Darknet itself then measures overlap "
            f"by DIoU: give --diou {cfg.diou} or --protocol darknet for that, or --diou 0 to keep to IoU."
        )
    rules = _USUAL_NMS | (protocol.nms if protocol else {}) | _OF_HEAD.get(str(settings.head), {})
    return settings.with_defaults(**rules), notes


def with_protocols_fit(settings: EvaluationSettings) -> EvaluationSettings:
    if not (protocol := PROTOCOLS.get(str(settings.protocol))):
        return settings
    return settings.with_defaults(size=Cfg(settings.cfg).input_size if settings.cfg else protocol.size, **protocol.fit)
