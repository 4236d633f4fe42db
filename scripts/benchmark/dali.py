"""The PyTorch loaders against NVIDIA DALI's CPU pipeline on the same shards, and a mixture against one dataset."""

import json
import os
import shutil
import sys
from pathlib import Path

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import HERE, Bench, Figure, Row, faster
from scripts.benchmark.racing import Contender, Run, measure, race

_BATCH, _WORKERS = 64, 2


def dali(bench: Bench) -> Row:
    """Against DALI, with 2 workers or threads: crops of 224 from 256, and random resized crops of photographs"""
    source = growing.class_folders(bench.data, bench.work, _BATCH * bench.count(100))
    runs: dict[str, Run] = {}
    figures = []
    for work, flags, epochs, target in (
        ("crop", ["--resize=stretch", "--size=256"], 8, 1.1),
        ("resized-crop", [], 2, 1.3),
    ):
        measure(made := bench.convert(source, "ours", *flags, "--normalize=imagenet", "--format=webdataset"))
        module, peer = [sys.executable, "-m", "scripts.benchmark.loaders"], f"DALI, {work}"
        script = [bench.bin("dali") / "python", "-P", HERE / "dali_peer.py"]
        contenders = {
            work: Contender([*module, work, made.output, "train", f"--workers={_WORKERS}", f"--epochs={epochs}"]),
            peer: Contender([*script, work, made.output, "train", _WORKERS, epochs]),
        }
        runs |= race(contenders, bench.rounds)
        ours, theirs = (json.loads(runs[name].stdout) for name in contenders)
        checking.require(all(ours[key] == theirs[key] for key in ("items", "shape")), "other items")
        checking.require(all(abs(ours[key] - theirs[key]) < 0.05 for key in ("mean", "std")), "other pixels")
        figures += [
            Figure(f"{work}: images a second", ours["items"] / ours["loop_seconds"]),
            Figure(f"{peer}: images a second", theirs["items"] / theirs["loop_seconds"]),
            Figure(f"{work}: times as many as DALI", theirs["loop_seconds"] / ours["loop_seconds"], target),
            Figure(f"{work}: the same with start-up", faster(runs, peer, target, work).value),
        ]
    return Row(runs, figures)


def mixture(bench: Bench) -> Row:
    """Two datasets, weighted 2 to 1, against one that holds them both, with 2 workers: crops of 224 from 256"""
    source = growing.class_folders(bench.data, bench.work, _BATCH * bench.count(100))
    flags = "--resize=stretch", "--size=256", "--normalize=imagenet", "--format=webdataset"
    names = sorted(folder.name for folder in source.iterdir())
    whole = bench.convert(source, "mixture-whole", *flags)
    halves = [
        bench.convert(_some_classes(source, names[half::2], half), f"mixture-{half}", *flags) for half in range(2)
    ]
    for conversion in (whole, *halves):
        measure(conversion)
    command = [sys.executable, "-m", "scripts.benchmark.loaders", "crop", f"--workers={_WORKERS}", "--epochs=4"]
    contenders = {
        "mixture": Contender([*command, halves[0].output, "train", f"--mix={halves[1].output}"]),
        "one dataset": Contender([*command, whole.output, "train"]),
    }
    runs = race(contenders, bench.rounds)
    mixed, single = (json.loads(run.stdout) for run in runs.values())
    checking.require(all(mixed[key] == single[key] for key in ("items", "shape")), "other items")
    ratio = single["loop_seconds"] / mixed["loop_seconds"]
    return Row(runs, [faster(runs, "one dataset", 0.9, "mixture"), Figure("the same for the loop alone", ratio, 0.9)])


def _some_classes(source: Path, names: list[str], number: int) -> Path:
    folder = source.with_name(f"{source.name}-part{number}")
    for name in names:
        if not (folder / name).exists():
            shutil.copytree(source / name, folder / name, copy_function=os.link)
    return folder
