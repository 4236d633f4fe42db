"""Run from a release's checkout, this prints steps.json: the digest of each public thing that a step may use."""

import json

import shardwright as sw
from transforms_lib.conversion.code_digest import code_digest

FUNCTIONS = "convert diff export sample open_dataset verify inspect tokenize nms detect read_darknet_cfg evaluate"
FUNCTIONS += " predict compare score_coco score_voc detection_loader caption_loader Sample Object InputError"


def digests():
    steps = {name: getattr(sw, name) for name in FUNCTIONS.split()} | {
        "storage": sw.storage,
        "storage.read": sw.storage.read,
        "Dataset.get": sw.Dataset.get,
        "transforms": sw.Compose([sw.Resize(32), sw.CenterCrop(16), sw.ToRGB(), sw.ToTensor(), sw.Normalize(0.5, 0.5)]),
        "Letterbox.__call__": sw.Letterbox(64).__call__,
        "Yolov8Model.predictions": sw.Yolov8Model(3).predictions,
    }
    return {name: code_digest(step) for name, step in steps.items()}


if __name__ == "__main__":
    print(json.dumps(digests(), indent=1))
