"""What every comparison is given, and what it gives."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

from scripts.benchmark import growing
from scripts.benchmark.environments import environment
from scripts.benchmark.racing import Contender, Run

HERE = Path(__file__).parent
OURS = "shardwright"


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float = -math.inf
    at_most: float = math.inf


class Row(NamedTuple):
    runs: dict[str, Run]
    figures: list[Figure]


@dataclasses.dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    rounds: int
    scale: float

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def photographs(self, count: int, **options: Any) -> Path:
        return growing.photographs(self.data, self.work, self.count(count), **options)

    def bin(self, name: str) -> Path:
        return _environment(name, self.work)

    def convert(self, source: Path, name: str, *flags: object) -> Contender:
        output = self.work / "out" / name
        return Contender([self.bin(OURS) / OURS, "convert", source, output, "--json", *flags], output)

    def model_garden(self, source: Path, *flags: str) -> Contender:
        output = self.work / "out/model-garden"
        script = [self.bin("model-garden") / "python", "-P", HERE / "model_garden.py", "--num_shards=10", *flags]
        given = [f"--image_dir={source / growing.SPLIT}", f"--object_annotations_file={growing.instances(source)}"]
        return Contender([*script, *given, f"--output_file_prefix={output}/train"], output)

    def codecs(self, source: Path, workers: int) -> Contender:
        script = [self.bin(OURS) / "python", "-P", HERE / "codecs_alone.py"]
        return Contender([*script, source / growing.SPLIT, 256, workers])


_environment = functools.cache(environment)


def letterbox(side: int, *formats: str) -> list[object]:
    return ["--resize", "letterbox", "--size", side, *(f"--format={name}" for name in formats or ("webdataset",))]


def faster(runs: dict[str, Run], peer: str, at_least: float, ours: str = OURS) -> Figure:
    return Figure(f"{ours}: times as fast as {peer}", runs[peer].seconds / runs[ours].seconds, at_least)


def show(row: Row) -> None:
    for name, run in row.runs.items():
        times = f"{run.seconds:7.2f} s  spread {run.spread:4.0%}  CPU {run.cpu_seconds:6.1f} s"
        print(f"  {name:30} {times}  peak {run.peak_mb:6.0f} MB")
    for name, value, at_least, at_most in row.figures:
        target = f"at least {at_least}" if at_least > -math.inf else f"at most {at_most}" if at_most < math.inf else ""
        verdict = f"({target}: {'met' if at_least <= value <= at_most else 'MISSED'})" if target else ""
        print(f"  {name}: {value:,.3f} {verdict}", flush=True)
