"""SAHI's tiling and sliced inference, and the model alone on as many tiles. They use nothing of shardwright.

python tiling_peer.py cut IMAGES INSTANCES.json OUT
python tiling_peer.py predict MODEL.onnx IMAGES CONF
python tiling_peer.py alone MODEL.onnx IMAGES CALLS_AT_ONCE
"""

import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

TILE, STEP, SIDE, IOU = 640, 512, 320, 0.6


def cut(images: str, instances: str, out: str) -> None:
    from sahi.slicing import slice_coco

    document, _ = slice_coco(instances, images, "tiles", out, slice_height=TILE, slice_width=TILE, out_ext=".jpg")
    print(json.dumps({"tiles": len(document["images"]), "objects": len(document["annotations"])}))


def load(model: str, threads: int = 0) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # 0 is one for each core
    return onnxruntime.InferenceSession(model, options)


def predict(model: str, images: str, conf: str) -> None:
    from sahi import DetectionModel, ObjectPrediction
    from sahi.predict import get_sliced_prediction

    class Yolo(DetectionModel):
        calls = 0

        def load_model(self) -> None:
            self.model = load(model)

        def perform_inference(self, image: np.ndarray) -> None:
            scale = max(image.shape) / SIDE
            small = cv2.resize(image, None, fx=1 / scale, fy=1 / scale)
            padded = np.pad(
                small, ((0, SIDE - small.shape[0]), (0, SIDE - small.shape[1]), (0, 0)), constant_values=128
            )
            rows = self.model.run(None, {self.model.get_inputs()[0].name: cv2.dnn.blobFromImage(padded, 1 / 255)})[0][0]
            classes, cells = np.nonzero(rows[4:] >= float(conf))
            boxes, scores = rows[:4, cells].T * scale, rows[4 + classes, cells]
            boxes[:, :2] -= boxes[:, 2:] / 2
            kept = list(cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), 0, IOU))
            boxes[:, 2:] += boxes[:, :2]
            self._original_predictions = list(zip(boxes[kept].clip(0), scores[kept], classes[kept], strict=True))
            self.calls += 1

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            place = {"shift_amount": np.ravel(shift_amount_list or [0, 0]).tolist()}
            place |= {"full_shape": np.ravel(full_shape_list).tolist()} if full_shape_list else {}
            found: Any = self._original_predictions
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(box.tolist(), int(label), str(label), score=score, **place)
                    for box, score, label in found
                ]
            ]

    detector, paths = Yolo(model, confidence_threshold=float(conf), device="cpu"), sorted(Path(images).iterdir())
    results = [
        get_sliced_prediction(str(path), detector, TILE, TILE, verbose=0).to_coco_predictions() for path in paths
    ]
    print(json.dumps({"images": len(results), "calls": detector.calls}))


def alone(model: str, images: str, calls_at_once: str) -> None:
    """On one ready tensor, for each tile and each whole image."""
    session, paths = load(model, threads=int(calls_at_once != "1")), sorted(Path(images).iterdir())
    calls = sum(1 + math.prod(1 + math.ceil((side - TILE) / STEP) for side in Image.open(path).size) for path in paths)
    feed = {
        session.get_inputs()[0].name: cv2.dnn.blobFromImage(np.asarray(Image.open(paths[0])), 1 / 255, (SIDE, SIDE))
    }
    with ThreadPoolExecutor(int(calls_at_once)) as pool:
        done = sum(pool.map(lambda _: len(session.run(None, feed)[0]), range(calls)))
    print(json.dumps({"images": len(paths), "calls": done}))


if __name__ == "__main__":
    {"cut": cut, "predict": predict, "alone": alone}[sys.argv[1]](*sys.argv[2:])
