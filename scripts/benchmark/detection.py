"""The rows on evaluation. Each checks that both sides give the same result before it reports a time."""

import contextlib
import functools
import io
import json
import math
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SAMPLE, CFG = "yolo/coco", "yolo/models/yolo-fastest-1.1-xl.cfg"


def grow(data: Path, folder: Path, images: int) -> Path:
    """Repeat the real heads and their truth under new ids, as `folder`/heads and `folder`/instances.json."""
    document = json.loads((data / SAMPLE / "instances.json").read_text())
    shutil.rmtree(folder / "heads", ignore_errors=True)
    (folder / "heads").mkdir(parents=True)
    grown: dict[str, list[Any]] = {"images": [], "annotations": []}
    for number in range(1, images + 1):
        image = document["images"][number % len(document["images"])]
        shutil.copyfile(data / SAMPLE / f"heads/{image['id']:012}.npz", folder / f"heads/{number:012}.npz")
        grown["images"].append(image | {"id": number, "file_name": f"{number:012}.jpg"})
        for item in document["annotations"]:
            if item["image_id"] == image["id"]:
                grown["annotations"].append(item | {"id": len(grown["annotations"]) + 1, "image_id": number})
    (folder / "instances.json").write_text(json.dumps(document | grown))
    return folder


def our_command(data: Path, grown: Path, out: Path) -> list[str]:
    return [
        *(str(Path(sys.executable).with_name("shardwright")), "evaluate", str(grown / "heads")),
        *("--truth", str(grown / "instances.json"), "--cfg", str(data / CFG), "--out", str(out)),
        *("--resize", "letterbox", "--size", "320", "--round", "nearest"),
    ]


def peer_command(grown: Path, out: Path) -> list[str]:
    script = Path(__file__).with_name("detection_peer.py")
    return [sys.executable, "-P", *map(str, (script, grown / "heads", grown / "instances.json", out))]


def check_same_metrics(our_out: Path, peer_out: Path) -> None:
    ours, theirs = (json.loads((out / "metrics.json").read_text()) for out in (our_out, peer_out))
    _check_close(ours, theirs, 1e-4)


def time_nms(data: Path, batch_size: int, images: int, rounds: int) -> dict[str, Any]:
    """Decoding and NMS of tensors that are already on the device: CUDA if there is one."""
    import torch

    from scripts.benchmark import detection_peer
    from shardwright import AnchorModel, detect, read_darknet_cfg

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AnchorModel(read_darknet_cfg(data / CFG).heads)
    heads = [head.to(device) for head in detection_peer.load(sorted((data / SAMPLE / "heads").iterdir()))]
    numbers = (torch.arange(images) % len(heads[0])).split(batch_size)
    stacked = functools.cache(lambda rows: [head[list(rows)] for head in heads])  # the batches repeat
    batches = [stacked(tuple(rows.tolist())) for rows in numbers]

    def ours() -> Any:
        kept = [detect(model, batch, detection_peer.SIDE) for batch in batches]
        rows = torch.cat([torch.cat([k.boxes, k.scores[..., None], k.classes[..., None]], 2) for k in kept])
        return rows[rows[..., 4] > 0].cpu()

    def peer() -> Any:
        return torch.cat([rows for batch in batches for rows in detection_peer.detect(batch)]).cpu()

    def check(found: Any, expected: Any) -> None:
        # Column by column in sorted order, since torchvision leaves the order of equal scores open.
        torch.testing.assert_close(found.sort(0).values, expected.sort(0).values, rtol=1e-5, atol=1e-3)

    detect(model, batches[0], detection_peer.SIDE), detection_peer.detect(batches[0])  # loads CUDA's kernels
    return {"device": device, **_race(ours, peer, check, rounds)}


def time_scoring(data: Path, grown: Path, rounds: int) -> dict[str, float]:
    """COCO's figures for 100 detections an image: the real ones, topped up with shifted copies of them."""
    import numpy as np
    from pycocotools.coco import COCO

    from scripts.benchmark import detection_peer
    from shardwright import Detections, Truth, score_coco

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(grown / "instances.json")
    rows = _hundred_an_image(data, len(coco.imgs))
    labels, objects = sorted(coco.cats), coco.dataset["annotations"]
    images, categories, boxes, areas, crowds = (
        np.array([item[key] for item in objects]) for key in ("image_id", "category_id", "bbox", "area", "iscrowd")
    )

    def corners(xywh: Any) -> Any:
        return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)

    ids, names = list(map(str, sorted(coco.imgs))), list(map(str, labels))
    truth = Truth(ids, names, images - 1, np.searchsorted(labels, categories), corners(boxes), areas, crowds > 0)
    found = Detections(
        rows[:, 0].astype(int) - 1, np.searchsorted(labels, rows[:, 6]), corners(rows[:, 1:5]), rows[:, 5]
    )

    def peer() -> dict[str, float]:
        with contextlib.redirect_stdout(io.StringIO()):
            return detection_peer.score(coco, rows)

    check = functools.partial(_check_close, tolerance=1e-9)
    return {"detections": len(rows), **_race(lambda: score_coco(truth, found).figures, peer, check, rounds)}


def _hundred_an_image(data: Path, images: int) -> Any:
    """Rows of image id, x, y, width, height, score and category id, for the images that `grow` makes."""
    import numpy as np

    results = json.loads((data / SAMPLE / "detections.json").read_text())
    real = np.array([[item["image_id"], *item["bbox"], item["score"], item["category_id"]] for item in results])
    ids = [image["id"] for image in json.loads((data / SAMPLE / "instances.json").read_text())["images"]]
    blocks = []
    for image_id in ids:
        own = real[real[:, 0] == image_id]
        block, copy = np.resize(own, (100, 7)), np.arange(100) // len(own)
        block[:, 1] += 10 * copy
        block[:, 5] /= 1 + 100 * copy
        blocks.append(block)
    numbers = np.arange(1, images + 1)
    rows = np.array(blocks)[numbers % len(ids)]
    rows[..., 0] = numbers[:, None]
    return rows.reshape(-1, 7)


def _check_close(ours: dict[str, Any], theirs: dict[str, float], tolerance: float) -> None:
    for name, expected in theirs.items():
        if not math.isclose(ours[name], expected, rel_tol=0, abs_tol=tolerance):
            raise RuntimeError(f"The results differ: {name} is {ours[name]} for us and {expected} for the peer.")


def _race(
    ours: Callable[[], Any], peer: Callable[[], Any], check: Callable[[Any, Any], None], rounds: int
) -> dict[str, float]:
    """The median seconds of each, run in turns, and how many times as fast we are."""
    times = []
    for _ in range(rounds):
        (our_time, our_result), (peer_time, peer_result) = _timed(ours), _timed(peer)
        check(our_result, peer_result)
        times.append((our_time, peer_time))
    our_time, peer_time = map(statistics.median, zip(*times, strict=True))
    return {"ours_s": our_time, "peer_s": peer_time, "ratio": peer_time / our_time}


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result
