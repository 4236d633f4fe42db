"""The script that `evaluate` replaces: a full torch decode, torchvision's NMS and pycocotools.

    python detection_peer.py HEADS INSTANCES.json OUT

It uses nothing of shardwright, and is written for the sample model: Yolo-Fastest XL at 320 x 320.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import batched_nms, box_convert

SIDE, CONF, IOU, MAX_DET, BATCH_SIZE = 320, 0.001, 0.6, 100, 32
ANCHORS = {"head0": [(115, 73), (119, 199), (242, 238)], "head1": [(12, 18), (37, 49), (52, 132)]}
FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def load(paths: list[Path]) -> list[torch.Tensor]:
    files = [dict(np.load(path)) for path in paths]
    return [torch.from_numpy(np.stack([file[name] for file in files])) for name in ANCHORS]


def decode(raw: torch.Tensor, anchors: list[tuple[int, int]]) -> torch.Tensor:
    cells = raw.shape[-1]
    values = raw.float().view(len(raw), len(anchors), -1, cells, cells).permute(0, 3, 4, 1, 2)
    steps = torch.arange(cells, device=raw.device)
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)[:, :, None]
    centres = (values[..., :2].sigmoid() + grid) * (SIDE / cells)
    sizes = values[..., 2:4].exp() * torch.tensor(anchors, device=raw.device)
    return torch.cat([centres, sizes, values[..., 4:].sigmoid()], dim=-1).flatten(1, 3)


def detect(heads: list[torch.Tensor]) -> list[torch.Tensor]:
    """For each image, rows of x1, y1, x2, y2, score and class."""
    decoded = torch.cat([decode(raw, anchors) for raw, anchors in zip(heads, ANCHORS.values(), strict=True)], 1)
    results = []
    for rows in decoded:
        rows = rows[rows[:, 4] > CONF]
        scores = rows[:, 4:5] * rows[:, 5:]
        box, label = (scores > CONF).nonzero(as_tuple=True)
        boxes, scores = box_convert(rows[box, :4], "cxcywh", "xyxy"), scores[box, label]
        kept = batched_nms(boxes, scores, label, IOU)[:MAX_DET]
        results.append(torch.cat([boxes[kept], scores[kept, None], label[kept, None]], dim=1))
    return results


def as_results(rows: np.ndarray, image: dict, labels: list[int]) -> list[dict]:
    size = np.array([image["width"], image["height"]] * 2)
    scaled = (2 * size * SIDE + size.max()) // (2 * size.max())
    boxes = (rows[:, :4] * size / scaled).clip(0, size)
    boxes[:, 2:] -= boxes[:, :2]
    return [
        {"image_id": image["id"], "category_id": labels[int(label)], "bbox": box, "score": score}
        for box, (score, label) in zip(boxes.round(4).tolist(), rows[:, 4:].tolist(), strict=True)
    ]


def score(truth: COCO, results: list[dict] | np.ndarray) -> dict[str, float]:
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return dict(zip(FIGURES, evaluation.stats.tolist(), strict=True))


def main(heads: Path, instances: Path, out: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    truth, paths, results = COCO(instances), sorted(heads.iterdir()), []
    labels = sorted(truth.cats)
    for start in range(0, len(paths), BATCH_SIZE):
        batch = paths[start : start + BATCH_SIZE]
        for path, rows in zip(batch, detect([head.to(device) for head in load(batch)]), strict=True):
            results += as_results(rows.cpu().numpy(), truth.imgs[int(path.stem)], labels)
    out.mkdir(parents=True, exist_ok=True)
    (out / "detections.json").write_text(json.dumps(results))
    (out / "metrics.json").write_text(json.dumps({"detections": len(results), **score(truth, results)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
