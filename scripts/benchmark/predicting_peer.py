"""The script that `evaluate MODEL` replaces, and the model alone. They use nothing of shardwright.

    python predicting_peer.py script MODEL.onnx IMAGES INSTANCES.json OUT
    python predicting_peer.py alone MODEL.onnx IMAGES CALLS_AT_ONCE

They are written for the sample model, which has the layout of a YOLOv8 export, and use CUDA if ONNX Runtime can.
"""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

SIDE, GREY, CONF, IOU, MAX_DET = 320, (114, 114, 114), 0.001, 0.6, 100
FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
READY = 16  # tensors that the model alone is given in turn


def load(model: str, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # 0 is one for each core
    gpu = {"CUDAExecutionProvider"} & set(onnxruntime.get_available_providers())
    return onnxruntime.InferenceSession(model, options, [*gpu, "CPUExecutionProvider"])


def letterbox(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The model's input, and the size and place of the image in it."""
    image = Image.open(path).convert("RGB")
    scaled = (2 * np.array(image.size) * SIDE + max(image.size)) // (2 * max(image.size))
    canvas, offset = Image.new("RGB", (SIDE, SIDE), GREY), (SIDE - scaled) // 2
    canvas.paste(image.resize(tuple(scaled), Image.Resampling.BILINEAR), tuple(offset))
    return np.ascontiguousarray(np.asarray(canvas).transpose(2, 0, 1)[None], np.float32) / 255, scaled, offset


def alone(model: str, images: str, calls_at_once: str) -> None:
    """One call at a time has all cores. Calls side by side have one each."""
    paths, session = sorted(Path(images).iterdir()), load(model, threads=int(calls_at_once != "1"))
    feeds = itertools.cycle([{session.get_inputs()[0].name: letterbox(path)[0]} for path in paths[:READY]])
    with ThreadPoolExecutor(int(calls_at_once)) as pool:
        done = sum(pool.map(lambda feed: len(session.run(None, feed)[0]), itertools.islice(feeds, len(paths))))
    print(json.dumps({"images": done}))


def script(model: str, images: str, instances: str, out: str) -> None:
    import torch
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
    from torchvision.ops import batched_nms, box_convert

    torch.set_num_threads(1)  # or its threads would contend with ONNX Runtime's
    session, truth, results = load(model), COCO(instances), []
    labels = sorted(truth.cats)
    for image in truth.imgs.values():
        pixels, scaled, offset = letterbox(Path(images, image["file_name"]))
        rows = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: pixels})[0][0]).T
        box, label = (rows[:, 4:] > CONF).nonzero(as_tuple=True)
        corners, scores = box_convert(rows[box, :4], "cxcywh", "xyxy"), rows[box, 4 + label]
        kept, size = batched_nms(corners, scores, label, IOU)[:MAX_DET], np.array([image["width"], image["height"]])
        boxes = ((corners[kept].numpy().reshape(-1, 2, 2) - offset) * size / scaled).clip(0, size).reshape(-1, 4)
        boxes[:, 2:] -= boxes[:, :2]
        results += [
            {"image_id": image["id"], "category_id": labels[index], "bbox": bbox, "score": score}
            for bbox, score, index in zip(boxes.tolist(), scores[kept].tolist(), label[kept].tolist(), strict=True)
        ]
    Path(out).mkdir(parents=True)
    Path(out, "detections.json").write_text(json.dumps(results))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    figures = dict(zip(FIGURES, evaluation.stats.tolist(), strict=True))
    Path(out, "metrics.json").write_text(json.dumps({"detections": len(results), **figures}))


if __name__ == "__main__":
    {"script": script, "alone": alone}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
