"""From the settings' kind of head, and a batch of outputs, to the model of `detection` that reads them."""

import contextlib
from collections.abc import Callable, Sequence

from torch import Tensor

from transforms_lib.detection.darknet import read_darknet_cfg
from transforms_lib.detection.models import AnchorModel, DecodedModel, Model, Yolov8Model, YoloxModel
from transforms_lib.detection.nms_free import DetrModel, EndToEndModel, RtDetrModel, ends_in_classes, logits_and_boxes
from transforms_lib.detection.yolo_layer import YoloHead
from transforms_lib.errors import InputError
from transforms_lib.prediction.classes import COCO_IDS
from transforms_lib.settings.prediction import QUERY_HEADS, EvaluationSettings

_MOST_CLASSES = 100_000  # where only a column of class numbers says how many there are


def _sigmoid_columns(outputs: Sequence[Tensor]) -> int:
    if len(outputs) > 1:
        return logits_and_boxes(outputs)[0].shape[2]
    return _highest_class(outputs) if ends_in_classes(outputs[0]) else outputs[0].shape[2] - 4


def _highest_class(outputs: Sequence[Tensor]) -> int:
    return min(int(outputs[0][..., 5].nan_to_num().max()) + 1, _MOST_CLASSES) if outputs[0].numel() else 1


# Each head's model, and how many classes its outputs have.
_WITHOUT_ANCHORS: dict[str, tuple[Callable[[int], Model], Callable[[Sequence[Tensor]], int]]] = {
    "yolox": (YoloxModel, lambda outputs: outputs[0].shape[2] - 5),
    "decoded": (DecodedModel, lambda outputs: outputs[0].shape[2] - 5),
    "yolov8": (Yolov8Model, lambda outputs: outputs[0].shape[1] - 4),
    "detr": (DetrModel, lambda outputs: logits_and_boxes(outputs)[0].shape[2] - 1),
    "rtdetr": (RtDetrModel, _sigmoid_columns),
    "end2end": (EndToEndModel, _highest_class),
}


class Heads:
    """`channels` is the number of classes to expect. Without it, the outputs say how many there are."""

    def __init__(self, settings: EvaluationSettings, channels: int | None) -> None:
        self._settings = settings
        self._channels = channels if settings.numbering in (None, "index") else None
        self._of_cfg = read_darknet_cfg(settings.cfg).heads if settings.cfg else None
        if self._of_cfg and self._channels not in (None, self._of_cfg[0].num_classes):
            raise InputError(
                f"{settings.cfg} has {self._of_cfg[0].num_classes} classes, but {settings.names or 'the truth'} has "
                f"{channels}. List the model's classes in channel order with --names."
            )

    def model_for(self, outputs: Sequence[Tensor]) -> tuple[Model, int]:
        """The model, and the number of its classes."""
        if self._of_cfg:
            return AnchorModel(self._of_cfg), self._of_cfg[0].num_classes
        if anchors := self._settings.anchors:
            heads = self._with_anchors(anchors, outputs[0])
            return AnchorModel(heads), heads[0].num_classes
        model, count = _WITHOUT_ANCHORS[str(self._settings.head)]
        found = 1
        with contextlib.suppress(IndexError):  # the model will say what shape it expects
            found = max(1, count(outputs))
        by_coco_id = self._settings.head in QUERY_HEADS and found == COCO_IDS and not self._settings.names
        has_spare = self._settings.head == "rtdetr" and len(outputs) > 1 and found - 1 == self._channels  # as RF-DETR
        channels = found if by_coco_id or has_spare else self._channels or found
        return model(channels), channels

    def _with_anchors(self, anchors: tuple[float, ...], output: Tensor) -> list[YoloHead]:
        count = len(anchors) // 2
        masks = self._settings.anchor_masks or [range(count)[start : start + 3] for start in range(0, count, 3)]
        fields = output.shape[4] if output.ndim == 5 else output.shape[1] // len(masks[0])
        classes = self._channels or max(1, fields - 5)
        scale_x_y, new_coords = (2, True) if self._settings.head == "yolov5" else (1, False)
        try:
            return [YoloHead(anchors, mask, classes, scale_x_y=scale_x_y, new_coords=new_coords) for mask in masks]
        except ValueError as error:
            raise InputError(f"--anchor-masks does not fit --anchors: {error}. Correct one of them.") from None
