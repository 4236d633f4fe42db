"""The row on the viewer. It has no peer: its targets are in seconds."""

import contextlib
import html
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import Bench, Figure, Row
from transforms_lib.reports.viewer.browser import IMAGES_A_PAGE

_CONNECTIONS = 6  # as a browser has to one host
_CROPPED = ("--resize", "stretch", "--size", "64x48", "--crop", "16")  # which puts 2 of the 8 objects in the ledger
_FILTERS = (
    "label=5",
    f"split={growing.SPLIT}",
    "field=objects&comparison=%3E&value=5",
    "reason=cropped_away",
    "find=777",
    "label=3&reason=cropped_away&field=source_width&value=64&start=240",
)
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def view(bench: Bench) -> Row:
    """A million small images in both formats, with 2 million lines in the ledger. It runs once"""
    count, command = bench.count(1_000_000), bench.bin("shardwright-view") / "shardwright"
    dataset = bench.work / "view" / str(count)
    if not (dataset / "manifest.json").exists():
        source = growing.thumbnails(bench.data, bench.work, count)
        subprocess.run([command, "convert", source, dataset, *_CROPPED], check=True, capture_output=True)
    return Row({}, list(figures(command, dataset, count)))


def figures(command: Path, dataset: Path, count: int) -> Iterator[Figure]:
    """Each time ends when the first page has all its labels and pixels."""
    with tempfile.TemporaryDirectory() as cache:
        for turn in ("first time", "with its cache"):
            start = time.perf_counter()
            with _serving(command, dataset, cache) as url:
                _get(url)
                checking.require(_show(url, "")["count"] == count, "the viewer has other images")
                yield Figure(f"{turn}: seconds to open", time.perf_counter() - start, at_most=5)
                yield Figure(f"{turn}: seconds for a class, asked at once", _timed(url, _FILTERS[0]), at_most=1)
                while json.loads(_get(f"{url}images?{_FILTERS[0]}"))["waiting"]:
                    time.sleep(0.2)
                yield Figure(f"{turn}: seconds until every count is whole", time.perf_counter() - start)
                yield Figure(
                    f"{turn}: seconds for the slowest filter", max(_timed(url, each) for each in _FILTERS), at_most=1
                )
                checking.require(_show(url, "reason=cropped_away")["count"] == count, "the ledger has other images")
                asked = time.perf_counter()
                _get(f"{url}ledger?reason=cropped_away&start={count}")
                yield Figure(f"{turn}: seconds for a page of the ledger", time.perf_counter() - asked, at_most=1)


@contextlib.contextmanager
def _serving(command: Path, dataset: Path, cache: str) -> Iterator[str]:
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [command, "view", dataset, "--json"], env=os.environ | {"XDG_CACHE_HOME": cache}, **options
    ) as process:
        try:
            yield json.loads(next(process.stdout))["url"]  # type: ignore[arg-type]
        finally:
            process.terminate()


def _get(url: str) -> bytes:
    with _OPENER.open(url) as response:
        return response.read()


def _show(url: str, filters: str) -> dict[str, Any]:
    def fetch_figure(number: int) -> None:
        for address in re.findall(r'<image href="(.*?)"', _get(f"{url}figure?number={number}&{filters}").decode()):
            _get(url + html.unescape(address))

    while (answer := json.loads(_get(f"{url}images?{filters}")))["waiting"] and len(answer["numbers"]) < IMAGES_A_PAGE:
        time.sleep(0.05)
    checking.require(bool(answer["numbers"]), f"no image passes {filters}")
    with ThreadPoolExecutor(_CONNECTIONS) as threads:
        list(threads.map(fetch_figure, answer["numbers"]))
    return answer


def _timed(url: str, filters: str) -> float:
    start = time.perf_counter()
    _show(url, filters)
    return time.perf_counter() - start
