"""The comparisons of size: many images, and one very large file."""

import json

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import Bench, Figure, Row
from scripts.benchmark.racing import measure, race


def million(bench: Bench) -> Row:
    """A million small images with 8 objects each, in one COCO file, to both formats. It runs once"""
    count = bench.count(1_000_000)
    run = measure(bench.convert(growing.thumbnails(bench.data, bench.work, count), "ours"))
    stored = checking.count_samples(bench.work / "out/ours/webdataset")
    checking.require(stored == count, f"{stored} images are stored")
    share = Figure("share of the work in the main process", run.main_cpu_seconds / run.cpu_seconds)
    return Row({"shardwright": run}, [Figure("MB at the peak", run.peak_mb, at_most=2000), share])


def large_file(bench: Bench) -> Row:
    """--dry-run on one COCO file of 5 GB, and on one of a tenth that size"""
    counts = {"0.5 GB": bench.count(118_000), "5 GB": bench.count(1_180_000)}
    files = {name: growing.annotations_only(bench.data, bench.work, count) for name, count in counts.items()}
    runs = race({name: bench.convert(file, "ours", "--dry-run") for name, file in files.items()}, bench.rounds)
    for name, count in counts.items():
        checking.require(json.loads(runs[name].stdout)["splits"][growing.SPLIT]["read"] == count, "other counts")
    small, large = (runs[name].seconds / file.stat().st_size for name, file in files.items())
    memory = Figure("MB at the peak", runs["5 GB"].peak_mb, at_most=2000)
    return Row(runs, [memory, Figure("time for a byte, over the small file's", large / small, at_most=1)])
