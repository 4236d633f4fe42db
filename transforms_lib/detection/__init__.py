"""Detection heads, NMS, the Darknet loss and files of saved outputs, in torch.

The scoring of `evaluation.metrics` is offered here too. Names load on first use, so that it needs no torch.
"""

from transforms_lib.lazy import lazy_getattr

_MODULES = {
    "YoloHead": ".heads",
    "read_darknet_cfg": ".darknet",
    "AnchorModel": ".models",
    "YoloxModel": ".models",
    "Yolov8Model": ".models",
    "DecodedModel": ".models",
    "DetrModel": ".nms_free",
    "RtDetrModel": ".nms_free",
    "EndToEndModel": ".nms_free",
    "detect": ".suppression",
    "nms": ".suppression",
    "OutputWriter": ".output_writer",
    "Detections": "transforms_lib.evaluation.metrics.tables",
    "Truth": "transforms_lib.evaluation.metrics.tables",
    "score_coco": "transforms_lib.evaluation.metrics.coco",
    "score_voc": "transforms_lib.evaluation.metrics.voc",
}
__all__ = list(_MODULES)
__getattr__ = lazy_getattr(__name__, _MODULES)
