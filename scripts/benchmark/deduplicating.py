"""What `--dedupe near` costs, and what it finds."""

import json
import math
from pathlib import Path

from PIL import Image, ImageChops, JpegImagePlugin

from scripts.benchmark import checking
from scripts.benchmark.bench import Bench, Figure, Row, letterbox
from scripts.benchmark.racing import race

_COPIED = 100  # one image in this many has both copies
_NEAR = "--dedupe=near"


def dedupe(bench: Bench) -> Row:
    """10,000 photographs and 2% of copies, letterbox 256, with and without --dedupe near"""
    source = distinct(bench, bench.count(10_000))
    hashing = bench.convert(source, "dedupe", *letterbox(256), _NEAR)
    contenders = {
        "resize": bench.convert(source, "ours", *letterbox(256)),
        "--dedupe near": hashing,
        "the same with --reuse": bench.convert(source, "reusing", *letterbox(256), _NEAR, "--reuse", hashing.output),
    }
    runs = race(contenders, bench.rounds)
    plain, near, nightly = runs.values()
    checking.require(json.loads(nightly.stdout)["shards_written"] == 0, "--reuse wrote shards")
    lines = map(json.loads, (bench.work / "out/dedupe/ledger.jsonl").read_text().splitlines())
    is_right = [f"/{line['id'].split('-')[0]}-" in line["detail"] for line in lines if line["reason"] == "duplicate"]
    figures = [
        Figure("time added to the resize", near.seconds / plain.seconds - 1, at_most=0.5),
        Figure("share of the copies found", sum(is_right) / (2 * math.ceil(bench.count(10_000) / _COPIED)), 0.99),
        Figure("images joined to another's copy", is_right.count(False), at_most=0),
        Figure("with --reuse, share of a full run", nightly.seconds / near.seconds),
    ]
    return Row(runs, figures)


def dedupe_growth(bench: Bench) -> Row:
    """--dry-run --dedupe near on thumbnails, where the search is most of the work: 10,000, 100,000, and blank ones"""
    sources = {
        "10,000": distinct(bench, bench.count(10_000), side=128),
        "10,000 and 1,000 blanks": distinct(bench, bench.count(10_000), side=128, blanks=bench.count(1_000)),
        "100,000": distinct(bench, bench.count(100_000), side=128),
    }
    runs = race({name: bench.convert(path, "ours", "--dry-run", _NEAR) for name, path in sources.items()}, bench.rounds)
    few, blank, many = runs.values()
    figures = [
        Figure("time an image, 100,000 over 10,000", many.seconds / few.seconds / 10, at_most=1.1),
        Figure("time an image, with blanks over without", blank.seconds / few.seconds / 1.1, at_most=1.1),
    ]
    return Row(runs, figures)


def distinct(bench: Bench, count: int, side: int = 0, blanks: int = 0) -> Path:
    """The sample's photographs, each rolled round by many offsets and compressed as it was, with some copies."""
    folder = bench.work / f"distinct-{count}-{side}-{blanks}"
    if (folder / ".done").exists():
        return folder
    folder.mkdir(exist_ok=True)
    paths = sorted(bench.data.glob("coco/*/*.jpg"))
    steps = math.ceil(math.sqrt(count / len(paths)))
    for first, path in enumerate(paths):
        with Image.open(path) as photograph:
            as_it_was = {"qtables": photograph.quantization, "subsampling": JpegImagePlugin.get_sampling(photograph)}  # type: ignore[attr-defined]
            photograph.thumbnail((side, side) if side else photograph.size)
            for turn, number in enumerate(range(first, count, len(paths))):
                offsets = (
                    step * length // steps for step, length in zip(divmod(turn, steps), photograph.size, strict=True)
                )
                image = ImageChops.offset(photograph, *offsets)
                image.save(folder / f"{number}-original.jpg", **as_it_was)
                if number % _COPIED == 0:
                    image.resize((image.width // 2, image.height // 2)).save(folder / f"{number}-half.jpg")
                    image.save(folder / f"{number}-60.jpg", quality=60)
    for number in range(blanks):
        Image.new("RGB", (side, side - number % 50), "white").save(folder / f"blank-{number}.jpg")
    (folder / ".done").touch()
    return folder
