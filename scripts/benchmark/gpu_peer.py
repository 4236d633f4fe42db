"""A YOLO of nano size, trained here since none may be fetched, and Ultralytics' validator on it.

    python -m scripts.benchmark.gpu_peer train DATASET WEIGHTS DEVICE SIDE SECONDS
    python -m scripts.benchmark.gpu_peer validate DATA.yaml WEIGHTS DEVICE SIDE

As a MODEL it is `scripts.benchmark.gpu_peer:model`, with the weights named by BENCHMARK_WEIGHTS.
"""

import itertools
import json
import os
import sys
import tempfile
import time
from typing import Any

import torch

WEIGHTS = "BENCHMARK_WEIGHTS"
_BATCH, _VALIDATOR_BATCH = 16, 64


class Decoded(torch.nn.Module):
    """The first output alone, which is what an export gives."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)[0]


def __getattr__(name: str) -> Any:
    if name != "model":
        raise AttributeError(name)
    from ultralytics import YOLO

    globals()[name] = Decoded(YOLO(os.environ[WEIGHTS]).model.fuse(verbose=False)).eval()
    return globals()[name]


def train(dataset: str, weights: str, device: str, side: str, seconds: str) -> None:
    """In a loop of our own, since the publisher's trainer fetches files."""
    from torchvision.ops import box_convert
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    from shardwright import Letterbox, detection_loader

    options = {"transform": Letterbox(int(side), "center", 114), "labels": "index", "drop_last": True}
    loader = detection_loader(dataset, None, _BATCH, device=device, num_workers=(os.cpu_count() or 2) // 2, **options)
    names = {item.index: item.name for item in loader.dataset.manifest.classes}
    model = DetectionModel("yolo11n.yaml", nc=len(names), verbose=False).to(device).train()
    model.args, model.names = get_cfg(), names
    optimizer, end = torch.optim.AdamW(model.parameters(), 1e-3), time.monotonic() + float(seconds)
    for images, targets in itertools.chain.from_iterable(itertools.repeat(loader)):
        batch = {
            "img": images,
            "batch_idx": torch.cat([torch.full_like(each["labels"], n) for n, each in enumerate(targets)]),
            "cls": torch.cat([each["labels"] for each in targets]),
            "bboxes": box_convert(torch.cat([each["boxes"] for each in targets]), "xyxy", "cxcywh") / int(side),
        }
        optimizer.zero_grad()
        model.loss(batch)[0].sum().backward()
        optimizer.step()
        if time.monotonic() > end:
            break
    model.criterion = None
    torch.save({"model": model.cpu().eval(), "train_args": {}}, weights)


def validate(data: str, weights: str, device: str, side: str) -> None:
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR

    for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # which it would fetch, though nothing is drawn
        (USER_CONFIG_DIR / font).touch()
    options = {"imgsz": int(side), "batch": _VALIDATOR_BATCH, "workers": os.cpu_count(), "quantize": 16}
    with tempfile.TemporaryDirectory() as out:
        scores = YOLO(weights).val(data=data, split="train", device=device, plots=False, project=out, **options)
    print(json.dumps({"AP": float(scores.box.map)}))


if __name__ == "__main__":
    {"train": train, "validate": validate}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
