"""Test and measure all that needs a GPU, in one run. It installs and fetches nothing.

    python -m scripts.benchmark.gpu
    python -m scripts.benchmark.gpu --device cpu --scale 0.01 --side 96     a trial of the script itself

It needs shardwright's dependencies, torchvision, pytest, hypothesis and Ultralytics on the path, and the samples
`coco`, `darknet` and `yolo`. A part that fails is shown, and the rest go on.
"""

import argparse
import copy
import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from loky import cpu_count

import shardwright
from scripts.benchmark import gpu_peer, growing
from scripts.benchmark.bench import Bench, Figure, Row, faster, letterbox, show
from scripts.benchmark.environments import ROOT
from scripts.benchmark.racing import OFFLINE, Contender, measure, race

_IMAGES, _ORIGINALS, _BATCH, _NMS_BATCH, _WORKERS = 5_000, 159, 64, 32, 4
_TRAINING_SECONDS = 60
_MODEL = "scripts.benchmark.gpu_peer:model"
_RULES = {"conf": 0.001, "iou": 0.7, "max_det": 300}
_TESTS = "detection", "evaluation/test_real_outputs.py", "prediction/test_device.py", "loaders/test_decoding.py"


@dataclasses.dataclass(frozen=True)
class Machine(Bench):
    device: str
    side: int

    def python(self, *arguments: object) -> list[object]:
        """With this process's path, which a contender would not get."""
        path, weights = os.pathsep.join(map(os.path.abspath, sys.path)), self.work / "yolo11n.pt"
        return ["env", f"PYTHONPATH={path}", f"{gpu_peer.WEIGHTS}={weights}", sys.executable, "-m", *arguments]

    def converted(self, source: Path) -> Path:
        output = self.work / "out" / f"gpu-{source.name}"
        measure(Contender(self.python("shardwright", "convert", source, output, "--format=webdataset"), output))
        return output

    @functools.cached_property
    def large(self) -> Path:
        return self.converted(self.photographs(_IMAGES))

    @functools.cached_property
    def small(self) -> Path:
        return self.converted(growing.photographs(self.data, self.work, min(_ORIGINALS, self.count(_IMAGES))))

    @functools.cached_property
    def weights(self) -> Path:
        path, seconds = self.work / "yolo11n.pt", _TRAINING_SECONDS * self.scale
        measure(Contender(self.python(gpu_peer.__name__, "train", self.small, path, self.device, self.side, seconds)))
        return path

    @functools.cached_property
    def model(self) -> torch.nn.Module:
        os.environ[gpu_peer.WEIGHTS] = str(self.weights)
        return gpu_peer.model

    @property
    def flags(self) -> dict[str, Any]:
        return {"head": "yolov8", "resize": "letterbox", "size": self.side, "align": "center", "fill": 114, **_RULES}

    def seconds(self, work: Callable[[], object], times: int = 1) -> float:
        """Of so many calls, after one that warms up."""
        work()
        torch.get_device_module(self.device).synchronize()
        start = time.perf_counter()
        for _ in range(times):
            work()
        torch.get_device_module(self.device).synchronize()
        return time.perf_counter() - start

    def batches(self, size: int) -> int:
        return -(-self.count(_IMAGES) // size)


def tests(machine: Machine) -> Row:
    """The tests that need CUDA, or in a trial their twins on the CPU"""
    chosen = "cuda or gpu_is_used" if machine.device == "cuda" else "cpu and (test_device or test_decoding)"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", chosen, *(f"tests/{each}" for each in _TESTS)]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"SHARDWRIGHT_DATA": str(machine.data)}, check=True)
    return Row({}, [])


def agreement(machine: Machine) -> Row:
    """The device's figures against the CPU's: saved outputs, a model, and a loader's pixels"""
    yolo, out = machine.data / "yolo", machine.work / "out/agreement"
    cfg = yolo / "models/yolo-fastest-1.1-xl.cfg"
    saved: dict[str, Any] = {"truth": yolo / "coco/instances.json", "cfg": cfg, "subset": True}
    of_outputs = functools.partial(shardwright.evaluate, yolo / "coco/heads", resize="letterbox", size=320, **saved)
    of_model = functools.partial(shardwright.evaluate, machine.model, dataset=machine.small, **machine.flags)
    of_device: list[dict[str, Any]] = [{}, {"decode": "gpu"}, {"half": True}, {"device": _twice(machine.device)}]
    figures = []
    for name, score, variants in (("saved outputs", of_outputs, of_device[:1]), ("a model", of_model, of_device)):
        expected = score(out=out, device="cpu")
        figures.append(Figure(f"{name}: AP on the CPU", expected["AP"], 0.01))  # or agreement would say nothing
        for flags in variants:
            found = score(**{"out": out, "device": machine.device, **flags})
            worst = max(abs(found[key] - expected[key]) for key in ("AP", "AP50", "AR100"))
            figures.append(Figure(f"{name} {flags or ''}: thousandths off", 1000 * worst, at_most=1))
    load = functools.partial(shardwright.detection_loader, machine.small, transform=shardwright.Resize((224, 224)))
    expected, found = (next(iter(load(device=device)))[0].cpu() for device in ("cpu", machine.device))
    return Row({}, [*figures, Figure("a loader: thousandths off", 1000 * (found - expected).abs().max(), at_most=1)])


def _twice(device: str) -> str:
    return "cuda:0,cuda:0" if device == "cuda" else "cpu,cpu"


def predict(machine: Machine) -> Row:
    """`predict --half`, once started, against the model alone and the JPEG codec alone"""
    model, device, times = copy.deepcopy(machine.model).to(machine.device), machine.device, machine.batches(_BATCH)
    images = torch.rand(_BATCH, 3, machine.side, machine.side, device=device)
    with torch.no_grad(), torch.autocast(device, torch.float16):
        model_alone = machine.seconds(lambda: model(images), times) / (times * _BATCH)
    records = shardwright.open_dataset(machine.large)[:_BATCH]
    files = [torch.frombuffer(bytearray(record.encoded.image), dtype=torch.uint8) for record in records]
    decode_files = functools.partial(torchvision.io.decode_jpeg, files, "RGB", device)
    codec_alone = machine.seconds(decode_files, times) / (times * len(files))
    figures = [Figure("the model alone: images a second", 1 / model_alone)]
    figures.append(Figure("the codec alone: images a second", 1 / codec_alone))
    flags = {"dataset": machine.large, "out": machine.work / "out/predict", "device": device, **machine.flags}
    for decode in ("cpu", "gpu"):
        run = functools.partial(shardwright.predict, model, decode=decode, half=True, **flags)
        each = machine.seconds(run) / machine.count(_IMAGES)
        figures.append(Figure(f"--decode {decode}: images a second", 1 / each))
        figures.append(Figure("  times as long as the slower", each / max(model_alone, codec_alone), at_most=1.25))
    return Row({}, figures)


def evaluate(machine: Machine) -> Row:
    """The whole of `evaluate MODEL --half` against Ultralytics' validator with the same weights"""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in machine.flags.items()]
    flags += [f"--dataset={machine.large}", f"--out={machine.work}/out/scores", f"--device={machine.device}", "--half"]
    laid_out = growing.yolo(machine.data, machine.work, machine.count(_IMAGES)) / "data.yaml"
    ours = {
        f"--decode {decode}": Contender(
            machine.python("shardwright", "evaluate", _MODEL, *flags, f"--decode={decode}", "--json")
        )
        for decode in ("cpu", "gpu")
    }
    peer = machine.python(gpu_peer.__name__, "validate", laid_out, machine.weights, machine.device, machine.side)
    runs = race({**ours, "the validator": Contender(peer)}, machine.rounds)
    printed = {name: json.loads(runs[name].stdout) for name in ours}
    printed["the validator"] = json.loads(runs["the validator"].stdout.splitlines()[-1])
    scores = [Figure(f"{name}: AP", each["AP"]) for name, each in printed.items()]
    return Row(runs, [*scores, *(faster(runs, "the validator", 2, name) for name in ours)])


def nms(machine: Machine) -> Row:
    """Decoding and NMS in batches of 32, against a loop of torchvision's `batched_nms`"""
    fit = shardwright.Letterbox(machine.side, "center", 114)
    images, _ = next(iter(shardwright.detection_loader(machine.small, None, _NMS_BATCH, transform=fit)))
    with torch.no_grad():
        outputs = copy.deepcopy(machine.model).to(machine.device)(images.to(machine.device))
    head = shardwright.Yolov8Model(outputs.shape[1] - 4)

    def ours() -> int:
        return int(shardwright.detect(head, [outputs], machine.side, **_RULES).counts.sum())

    def loop() -> int:
        kept = 0
        for rows in outputs.transpose(1, 2):
            box, label = (rows[:, 4:] >= _RULES["conf"]).nonzero(as_tuple=True)
            corners = torchvision.ops.box_convert(rows[box, :4], "cxcywh", "xyxy")
            order = torchvision.ops.batched_nms(corners, rows[box, 4 + label], label, _RULES["iou"])
            kept += min(len(order), int(_RULES["max_det"]))
        return kept

    mine, theirs = (machine.seconds(work, machine.count(20)) for work in (ours, loop))
    kept = [Figure("detections kept", ours(), 1), Figure("  by the loop", loop())]
    return Row({}, [*kept, Figure("times as fast as the loop", theirs / mine, 10)])


def loader(machine: Machine) -> Row:
    """A random resized crop with 4 workers, decoded on the device and on the CPU, and ResNet-50 in training"""
    crop = shardwright.Compose([shardwright.RandomResizedCrop(224), shardwright.RandomHorizontalFlip()])
    options = {"transform": crop, "device": machine.device, "num_workers": min(_WORKERS, cpu_count())}
    source = growing.class_folders(machine.data, machine.work, machine.count(_IMAGES))
    dataset, rates = machine.converted(source), {}
    for decode in ("cpu", "gpu"):
        batches = shardwright.classification_loader(dataset, None, _BATCH, decode=decode, **options)
        rates[decode] = len(batches.dataset) / machine.seconds(functools.partial(_exhaust, batches))
    model = torchvision.models.resnet50().to(machine.device, memory_format=torch.channels_last)
    images = torch.rand(machine.count(256), 3, 224, 224, device=machine.device)
    optimizer, steps = torch.optim.SGD(model.parameters(), 0.01), machine.count(20)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(machine.device, torch.bfloat16, enabled=machine.device == "cuda"):
            loss = model(images).logsumexp(1).mean()
        loss.backward()
        optimizer.step()

    trained = steps * len(images) / machine.seconds(step, steps)
    return Row(
        {},
        [
            *(Figure(f'decode="{decode}": images a second', rate) for decode, rate in rates.items()),
            Figure("times as fast as on the CPU", rates["gpu"] / rates["cpu"], 3),
            Figure("times as fast as ResNet-50 trains", rates["gpu"] / trained, 1),
        ],
    )


def _exhaust(batches: shardwright.Loader) -> None:
    for _ in batches:
        pass


def cores(machine: Machine) -> Row:
    """`convert` of 20,000 photographs on every core, against two"""
    source, output = machine.photographs(20_000), machine.work / "out/cores"
    command = machine.python("shardwright", "convert", source, output, *letterbox(640))
    two = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    every = f"{cpu_count()} cores, all"
    contenders = {every: Contender(command, output), "2 cores": Contender(["taskset", "-c", two, *command], output)}
    runs = race(contenders, machine.rounds)
    return Row(runs, [faster(runs, "2 cores", 6 if cpu_count() >= 16 else 0, every)])


PARTS = {part.__name__: part for part in (tests, agreement, predict, evaluate, nms, loader, cores)}


def main() -> int:
    data = os.environ.get("SHARDWRIGHT_DATA", ROOT.parent / "shared/data")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (all)")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--side", type=int, default=640, help="of the model's input (640)")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each whole command (1)")
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes, for a trial (1)")
    parser.add_argument("--data", type=Path, default=data, help="the real samples (SHARDWRIGHT_DATA)")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "shardwright-gpu"), help="about 8 GB")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; give --device cpu for a trial")
    os.environ.update(OFFLINE)
    given.work.mkdir(parents=True, exist_ok=True)
    machine = Machine(given.data.resolve(), given.work.resolve(), given.rounds, given.scale, given.device, given.side)
    card = torch.cuda.get_device_name() if given.device == "cuda" else "No GPU"
    print(f"{card}, {cpu_count()} cores, torch {torch.__version__}, at {given.scale:g} of the size")
    failed = []
    for name in given.parts or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        try:
            show(PARTS[name](machine))
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"\nThese parts failed: {', '.join(failed)}" if failed else "\nEvery part ran.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
