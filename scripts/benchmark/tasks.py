"""The comparisons of scoring masks: a YOLO's against Ultralytics' validator, and class masks against torchmetrics."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import HERE, OURS, Bench, Figure, Row, faster
from scripts.benchmark.racing import Contender, measure, race

_PEER = HERE / "tasks_peer.py"
_VALIDATOR, _LOOP = "Ultralytics' validator", "a loop with torchmetrics"


def instance_masks(bench: Bench) -> Row:
    """A YOLO with masks on 2,000 photographs, to COCO's mask AP"""
    source, model, out = bench.photographs(2_000), bench.data / "tasks/models/seg.onnx", bench.work / "out"
    ours, theirs, python = [sys.executable, "-m", OURS], bench.work / "ultralytics", bench.bin("ultralytics") / "python"
    measure(Contender([*ours, "convert", source, out / "dataset", "--format=webdataset"], out / "dataset"))
    peer = [python, "-P", _PEER]
    measure(Contender([*peer, "lay_out", source / growing.SPLIT, growing.instances(source), theirs], theirs))
    evaluate = [*ours, "evaluate", model, "--dataset", out / "dataset", "--out", out / "ours", "--json"]
    contenders = {
        OURS: Contender(evaluate, out / "ours"),
        _VALIDATOR: Contender([*peer, "validate", model, theirs, out / "theirs"], out / "theirs"),
    }

    runs = race(contenders, bench.rounds)

    own, other = (json.loads((out / name / "metrics.json").read_text())["AP"] for name in ("ours", "theirs"))
    checking.require(abs(own - other) < 0.001, f"mask APs of {own} and {other}")
    memory = Figure("times as much memory", runs[OURS].peak_mb / runs[_VALIDATOR].peak_mb, at_most=1)
    return Row(runs, [faster(runs, _VALIDATOR, 2), memory])


def class_masks(bench: Bench) -> Row:
    """mIoU of 2,000 PNG files"""
    folder, out = _grow_masks(bench.data, bench.work, bench.count(2_000)), bench.work / "out/ours"
    evaluate = [bench.bin(OURS) / OURS, "evaluate", folder / "found", "--truth", folder / "truth", "--out", out]
    contenders = {
        OURS: Contender([*evaluate, "--json"], out),
        _LOOP: Contender([sys.executable, "-P", _PEER, "miou", folder / "found", folder / "truth"]),
    }

    runs = race(contenders, bench.rounds)

    own, other = (json.loads(run.stdout)["mIoU"] for run in runs.values())
    checking.require(abs(own - other) < 1e-6, f"mIoUs of {own} and {other}")
    return Row(runs, [faster(runs, _LOOP, 2)])


def _grow_masks(data: Path, work: Path, count: int) -> Path:
    """Copies of a real dataset's images and masks. Each prediction is its mask, moved by a few pixels."""
    folder, real = work / f"class-masks-{count}", data / "tasks/roboflow-masks/test"
    if (folder / ".done").exists():
        return folder
    for name in ("found", "truth/images", "truth/masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    masks = sorted(real.glob("*_mask.png"))
    for number in range(count):
        mask, stem = masks[number % len(masks)], f"{number:06}"
        image = mask.with_name(mask.name.replace("_mask.png", ".jpg"))
        (folder / f"truth/masks/{stem}.png").write_bytes(mask.read_bytes())
        (folder / f"truth/images/{stem}.jpg").write_bytes(image.read_bytes())
        moved = np.roll(np.asarray(Image.open(mask)), (number % 11, number % 17), (0, 1))
        Image.fromarray(moved).save(folder / f"found/{stem}.png")
    (folder / "truth/_classes.csv").write_bytes((real / "_classes.csv").read_bytes())
    (folder / ".done").touch()
    return folder
