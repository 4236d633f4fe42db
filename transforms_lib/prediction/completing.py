"""The head and the fit of a MODEL, where no flag gives them. Flags come first, then a protocol, then the model."""

from typing import Any

from transforms_lib.detection.cfg import Cfg
from transforms_lib.detection.grids import anchors_for
from transforms_lib.errors import InputError
from transforms_lib.prediction.coco_classes import COCO_IDS
from transforms_lib.prediction.models.base import Description
from transforms_lib.prediction.protocols import protocol_of, with_protocols_fit
from transforms_lib.settings.prediction import QUERY_HEADS, EvaluationSettings

_STRIDE, _STRIDE_PAD = 32, 0.5  # with which Ultralytics validates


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


def with_fit(settings: EvaluationSettings, about: Description, converted: dict[str, Any]) -> EvaluationSettings:
    """`converted` has the settings of the dataset. With no fit at all, the model gets the images at their size."""
    if about.preprocesses:
        return settings
    fixed, protocol = about.input.size, protocol_of(settings)
    settings = settings.with_defaults(size=fixed or about.size)
    if settings.cfg and (settings.resize or not converted["resize"]):
        settings = settings.with_defaults(size=Cfg(settings.cfg).input_size)
    settings = with_protocols_fit(settings)
    if protocol.rect_batch and not fixed and settings.resize == "letterbox" and not settings.stride:
        stride = about.stride or _STRIDE
        settings = settings.with_defaults(stride=stride, stride_pad=_STRIDE_PAD, rect_batch=protocol.rect_batch)
    if converted["resize"] == "letterbox" and not converted["crop"]:
        as_stored = {name: converted.get(name) for name in ("resize", "align", "round", "fill", "no_upscale")}
        settings = settings.with_defaults(size=tuple(converted["size"]), **as_stored)
    if settings.size:
        settings = settings.with_defaults(resize="stretch" if settings.head in QUERY_HEADS else "letterbox")
    if fixed and settings.fit and settings.fit.fixed_size != fixed:
        raise InputError(
            f"The model takes only images of {fixed[0]}x{fixed[1]}, which --resize, --size, --stride and --crop do "
            "not give. Leave them out, or export the model for that size."
        )
    return settings
