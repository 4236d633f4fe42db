"""The comparisons with SAHI: cutting large photographs into tiles, and running a detector on their tiles."""

import json
import sys

from loky import cpu_count

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import HERE, OURS, Bench, Figure, Row, faster
from scripts.benchmark.racing import Contender, measure, race

_PEER = [sys.executable, "-P", HERE / "tiling_peer.py"]
_MODEL = "yolo/models/yolo-fastest-1.1-xl-v8layout.onnx"
_SAHI, _SIDE, _CONF = "SAHI", 640, 0.25
_ALIKE = "at SAHI's quality of 75"
_ALONE = {"the model alone, in a loop": 1, "the model alone, on each core": cpu_count()}  # calls at once


def tiles(bench: Bench) -> Row:
    """Cutting 200 photographs of 9 megapixels into tiles of 640"""
    source, theirs = bench.photographs(200, megapixels=9), bench.work / "out/sahi"
    contenders = {
        OURS: bench.convert(source, "tiles", "--tile", _SIDE, "--masks", "--format=webdataset"),
        _ALIKE: bench.convert(source, "tiles", "--tile", _SIDE, "--masks", "--format=webdataset", "--quality=75"),
        _SAHI: Contender([*_PEER, "cut", source / growing.SPLIT, growing.instances(source), theirs], theirs),
    }

    runs = race(contenders, bench.rounds)

    own, other = json.loads(runs[OURS].stdout)["splits"][growing.SPLIT], json.loads(runs[_SAHI].stdout)
    checking.require(own["written"] == other["tiles"], "other tiles")
    checking.require(abs(own["objects"] / other["objects"] - 1) < 0.02, f"{own['objects']} objects, and {other}")
    return Row(runs, [faster(runs, _SAHI, 3, name) for name in (OURS, _ALIKE)])


def sliced(bench: Bench) -> Row:
    """An ONNX detector on the tiles of 100 photographs of 9 megapixels"""
    source, model, out = bench.photographs(100, megapixels=9), bench.data / _MODEL, bench.work / "out"
    ours, images = [sys.executable, "-m", OURS], source / growing.SPLIT
    measure(Contender([*ours, "convert", source, out / "dataset", "--format=webdataset"], out / "dataset"))
    flags = ["--dataset", out / "dataset", "--tile", _SIDE, "--conf", _CONF, "--interpolation", "opencv-linear"]
    contenders = {
        OURS: Contender([*ours, "predict", model, *flags, "--out", out / "ours", "--json"], out / "ours"),
        _SAHI: Contender([*_PEER, "predict", model, images, _CONF]),
        **{name: Contender([*_PEER, "alone", model, images, calls]) for name, calls in _ALONE.items()},
    }

    runs = race(contenders, bench.rounds)

    printed = [json.loads(run.stdout) for run in runs.values()]
    checking.require({each["images"] for each in printed} == {bench.count(100)}, "other images")
    checking.require(len({each["calls"] for each in printed[1:]}) == 1, "other tiles")
    longer = (
        Figure(f"times as long as {name}", runs[OURS].seconds / runs[name].seconds, at_most=1.3) for name in _ALONE
    )
    return Row(runs, [faster(runs, _SAHI, 1.5), *longer])
