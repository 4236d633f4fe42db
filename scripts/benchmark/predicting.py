"""The comparison of `evaluate MODEL` with a plain script, and of `predict` with the model alone."""

import json
import sys

from loky import cpu_count

from scripts.benchmark import checking, detection, growing
from scripts.benchmark.bench import HERE, OURS, Bench, Figure, Row, faster
from scripts.benchmark.racing import Contender, measure, race

_MODEL = "yolo/models/yolo-fastest-1.1-xl-v8layout.onnx"
_SCRIPT = "plain script"
_ALONE = {"the model alone, in a loop": 1, "the model alone, on each core": cpu_count()}  # calls at once


def predict(bench: Bench) -> Row:
    """An ONNX detector on 2,000 photographs: with scores against a plain script, and without against the model alone"""
    source, model, out = bench.photographs(2_000), bench.data / _MODEL, bench.work / "out"
    images, instances = source / growing.SPLIT, source / f"annotations/instances_{growing.SPLIT}.json"
    ours, peer = [sys.executable, "-m", OURS], [sys.executable, "-P", HERE / "predicting_peer.py"]
    measure(Contender([*ours, "convert", source, out / "dataset", "--format=webdataset"], out / "dataset"))
    contenders = {
        name: Contender([*ours, name, model, "--dataset", out / "dataset", "--out", out / name, "--json"], out / name)
        for name in ("evaluate", "predict")
    }
    contenders[_SCRIPT] = Contender([*peer, "script", model, images, instances, out / "script"], out / "script")
    contenders |= {name: Contender([*peer, "alone", model, images, calls]) for name, calls in _ALONE.items()}

    runs = race(contenders, bench.rounds)

    detection.check_same_metrics(out / "evaluate", out / "script")
    printed = {name: json.loads(run.stdout) for name, run in runs.items() if name != _SCRIPT}
    checking.require({each["images"] for each in printed.values()} == {bench.count(2_000)}, "other images")
    checking.require(printed["predict"]["detections"] == printed["evaluate"]["detections"], "other detections")
    longer = [
        Figure(f"predict: times as long as {name}", runs["predict"].seconds / runs[name].seconds, at_most=1.25)
        for name in _ALONE
    ]
    return Row(runs, [faster(runs, _SCRIPT, 1.5, "evaluate"), *longer])
