"""YOLO heads, NMS, the Darknet loss and scoring.

Names load on first use, so that scoring works where torch is not installed.
"""

import importlib
from typing import Any

_MODULE_OF = {
    "YoloHead": "heads",
    "read_darknet_cfg": "darknet",
    "AnchorModel": "models",
    "YoloxModel": "models",
    "Yolov8Model": "models",
    "DecodedModel": "models",
    "detect": "suppression",
    "nms": "suppression",
    "OutputWriter": "output_writer",
    "Detections": "tables",
    "Truth": "tables",
    "score_coco": "coco_scoring",
    "score_voc": "voc_scoring",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
