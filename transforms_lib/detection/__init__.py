"""YOLO heads, NMS, the Darknet loss and scoring.

Names load on first use, so that scoring works where torch is not installed.
"""

from transforms_lib.lazy import lazy_getattr

_MODULES = {
    "YoloHead": ".heads",
    "read_darknet_cfg": ".darknet",
    "AnchorModel": ".models",
    "YoloxModel": ".models",
    "Yolov8Model": ".models",
    "DecodedModel": ".models",
    "detect": ".suppression",
    "nms": ".suppression",
    "OutputWriter": ".output_writer",
    "Detections": ".tables",
    "Truth": ".tables",
    "score_coco": ".coco_scoring",
    "score_voc": ".voc_scoring",
}
__all__ = list(_MODULES)
__getattr__ = lazy_getattr(__name__, _MODULES)
