"""Downloading and resizing a table of URLs, against img2dataset."""

import csv
import json
import math

from loky import cpu_count

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import OURS, Bench, Row, faster, letterbox
from scripts.benchmark.racing import Contender, race
from scripts.benchmark.store import serving

_MILLISECONDS, _SIDE = 100, 256
_THREADS = 32  # in each of img2dataset's processes. Fewer wait on the server, and more cost CPU


def fetch(bench: Bench) -> Row:
    """10,000 URLs of one server that adds 100 ms to each, of which 5% give 404 or 503, letterbox 256"""
    source = bench.photographs(10_000, captions=True)
    document = json.loads((source / f"annotations/captions_{growing.SPLIT}.json").read_text())
    texts = {item["image_id"]: item["caption"] for item in document["annotations"]}
    captions = {image["file_name"]: texts[image["id"]] for image in document["images"]}
    table, theirs = bench.work / "fetch.csv", bench.work / "out/img2dataset"
    names = sorted(captions)
    failing = dict.fromkeys(names[19::40], "status/404") | dict.fromkeys(names[39::40], "status/503")
    options = {
        "url_list": table,
        "input_format": "csv",
        "caption_col": "caption",
        "save_additional_columns": '["file_name","objects"]',
        "output_folder": theirs,
        "output_format": "webdataset",
        "image_size": _SIDE,
        "resize_mode": "border",
        "encode_quality": 95,
        "processes_count": cpu_count(),
        "thread_count": _THREADS,
        "number_sample_per_shard": math.ceil(len(names) / cpu_count()),
        "extract_exif": False,
        "compute_hash": None,
    }
    peer = [bench.bin("img2dataset") / "img2dataset", *(f"--{name}={value}" for name, value in options.items())]
    contenders = {
        OURS: bench.convert(table, "fetch", "--fetch", "--allow-private", *letterbox(_SIDE)),
        "img2dataset": Contender(["env", "WANDB_MODE=disabled", *peer], theirs),
    }

    with serving(source, _MILLISECONDS) as server:
        folders = {name: failing.get(name, f"{source.name}/{growing.SPLIT}") for name in names}
        rows = ((f"{server}/{folders[name]}/{name}", captions[name], name, "[]") for name in names)
        with open(table, "w", newline="") as file:
            csv.writer(file).writerows([("url", "caption", "file_name", "objects"), *rows])
        runs = race(contenders, bench.rounds)

    sound = {name: 0 for name in names if name not in failing}
    for shards in (bench.work / "out/fetch/webdataset", theirs):
        checking.letterboxed(shards, source / growing.SPLIT, _SIDE, sound, centred=shards == theirs)
    return Row(runs, [faster(runs, "img2dataset", 1.8)])
