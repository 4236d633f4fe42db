"""Whole processes, run in turns and measured from outside."""

import contextlib
import dataclasses
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.5
_UNSET = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "PYTHONPATH")  # so that each runs as it would anywhere
OFFLINE = {  # for img2dataset, Daft and Ultralytics
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "DO_NOT_TRACK": "true",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": tempfile.gettempdir(),
}
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNSET} | OFFLINE


class Contender(NamedTuple):
    command: Sequence[object]
    output: Path | None = None  # removed before each run


@dataclasses.dataclass
class Run:
    seconds: float
    cpu_seconds: float
    main_cpu_seconds: float  # of the first process alone
    peak_mb: float  # all its processes together, with shared pages counted once
    stdout: str
    spread: float = 0  # (slowest - quickest) / median, over the rounds


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Run]:
    """The run of median time of each."""
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(measure(contender))
            print(f"  {name}: {runs[name][-1].seconds:.2f} s", file=sys.stderr, flush=True)
    medians = {}
    for name, own in runs.items():
        times = [run.seconds for run in own]
        median = own[times.index(statistics.median_low(times))]
        medians[name] = dataclasses.replace(median, spread=(max(times) - min(times)) / median.seconds)
    return medians


def measure(contender: Contender) -> Run:
    if contender.output:
        shutil.rmtree(contender.output, ignore_errors=True)
    os.sync()  # so that no one pays for writing out the last one's files
    with tempfile.TemporaryFile("w+") as stdout:
        start = time.perf_counter()
        command = list(map(str, contender.command))
        process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=_ENVIRONMENT)
        watch = _Watch(process.pid)
        watch.start()
        lines = list(process.stderr or ())
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        watch.ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{''.join(lines[-20:])}")
        stdout.seek(0)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Run(seconds, cpu_seconds, watch.cpu_seconds, watch.peak_bytes / 1e6, stdout.read())


class _Watch(threading.Thread):
    """Samples a process's own CPU time, and the memory that it and its children hold."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self._process = psutil.Process(pid)
        self.ended = threading.Event()
        self.cpu_seconds, self.peak_bytes = 0.0, 0

    def run(self) -> None:
        while not self.ended.wait(_SECONDS_BETWEEN_SAMPLES):
            with contextlib.suppress(psutil.Error):
                self.cpu_seconds = sum(self._process.cpu_times()[:2])
                family = [self._process, *self._process.children(recursive=True)]
                self.peak_bytes = max(self.peak_bytes, sum(process.memory_full_info().pss for process in family))
