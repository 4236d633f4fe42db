"""The comparisons. Each gives its runs, and its ratios with what they must reach."""

import collections
import csv
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path

from loky import cpu_count

from scripts.benchmark import checking, detection, growing
from scripts.benchmark.bench import HERE, OURS, Bench, Figure, Row, faster, letterbox
from scripts.benchmark.dali import dali, mixture
from scripts.benchmark.deduplicating import dedupe, dedupe_growth
from scripts.benchmark.embedding import embed, similar
from scripts.benchmark.fetching import fetch
from scripts.benchmark.masks import large_masks, masks_640
from scripts.benchmark.predicting import predict
from scripts.benchmark.racing import Contender, Run, measure, race
from scripts.benchmark.scale import large_file, million
from scripts.benchmark.sources import archives, yolo
from scripts.benchmark.store import store
from scripts.benchmark.tasks import class_masks, instance_masks
from scripts.benchmark.tiling import sliced, tiles
from scripts.benchmark.viewer import view


def _write_list(bench: Bench, source: Path) -> dict[str, int]:
    """For the peers that take a list, with each image's objects ready. Gives the number of objects of each."""
    document, images = json.loads(growing.instances(source).read_text()), source / growing.SPLIT
    objects = collections.defaultdict(list)
    for item in document["annotations"]:
        objects[item["image_id"]].append([*item["bbox"], item["category_id"]])
    listed = [(image["file_name"], objects[image["id"]]) for image in document["images"]]
    with open(bench.work / "urls.csv", "w", newline="") as file:
        rows = (((images / name).as_uri(), name, json.dumps(boxes)) for name, boxes in listed)
        csv.writer(file).writerows([("url", "file_name", "objects"), *rows])
    return {name: len(boxes) for name, boxes in listed}


def _against_img2dataset(bench: Bench, source: Path, side: int, at_least: float, others: dict[str, Contender]) -> Row:
    """img2dataset has the threads and shards that suit it best."""
    counts, images = _write_list(bench, source), source / growing.SPLIT
    ours, theirs = bench.convert(source, "ours", *letterbox(side)), bench.work / "out/img2dataset"
    options = {
        "url_list": bench.work / "urls.csv",
        "input_format": "csv",
        "save_additional_columns": '["file_name","objects"]',
        "output_folder": theirs,
        "output_format": "webdataset",
        "image_size": side,
        "resize_mode": "border",
        "encode_quality": 95,
        "processes_count": cpu_count(),
        "thread_count": 4,
        "number_sample_per_shard": math.ceil(len(counts) / (2 * cpu_count())),
    }
    peer = [bench.bin("img2dataset") / "img2dataset", *(f"--{name}={value}" for name, value in options.items())]
    runs = race({OURS: ours, "img2dataset": Contender(peer, theirs), **others}, bench.rounds)
    figures = [faster(runs, "img2dataset", at_least)]
    for name, shards in ((OURS, bench.work / "out/ours/webdataset"), ("img2dataset", theirs)):
        quality = checking.letterboxed(shards, images, side, counts, centred=name != OURS)
        figures += [Figure(f"{name}: {what}", value) for what, value in quality.items()]
    return Row(runs, figures)


def resize(bench: Bench) -> Row:
    """10,000 COCO photographs, letterbox 256, JPEG 95, WebDataset"""
    source = bench.photographs(10_000)
    others = {
        "codecs alone": bench.codecs(source, cpu_count()),
        "both formats": bench.convert(source, "both", *letterbox(256, "webdataset", "tfrecord")),
    }
    runs, figures = _against_img2dataset(bench, source, 256, 1.8, others)
    checking.require(int(runs["codecs alone"].stdout) == bench.count(10_000), "the codecs missed some images")
    checking.require(len(checking.copied(bench.work / "out/both/tfrecord")) == bench.count(10_000), "TFRecord")
    figures.append(Figure("time over the codecs'", runs[OURS].seconds / runs["codecs alone"].seconds, at_most=1.3))
    figures.append(Figure("both formats over one", runs["both formats"].seconds / runs[OURS].seconds, at_most=1.1))
    return Row(runs, figures)


def daft(bench: Bench) -> Row:
    """10,000 COCO photographs stretched to 256, at Daft's fixed JPEG quality of 75, into Parquet"""
    source, theirs = bench.photographs(10_000), bench.work / "out/daft"
    names = sorted(_write_list(bench, source))
    ours = bench.convert(source, "ours", "--resize=stretch", "--size=256", "--quality=75", "--format=parquet")
    peer = [bench.bin("daft") / "python", "-P", HERE / "daft_peer.py", bench.work / "urls.csv", theirs, 256]
    runs = race({OURS: ours, "Daft": Contender(peer, theirs)}, bench.rounds)
    for folder, column in ((bench.work / "out/ours/parquet", "image.bytes"), (theirs, "jpeg")):
        checking.require(checking.sizes_in_parquet(folder, column) == dict.fromkeys(names, (256, 256)), str(folder))
    return Row(runs, [faster(runs, "Daft", 1)])


def large(bench: Bench) -> Row:
    """2,000 photographs of 12 megapixels, letterbox 512"""
    return _against_img2dataset(bench, bench.photographs(2_000, megapixels=12), 512, 3, {})


def copy(bench: Bench) -> Row:
    """10,000 photographs copied unchanged into TFRecord"""
    source = bench.photographs(10_000)
    floor = [bench.bin(OURS) / "python", "-P", HERE / "checks_alone.py", source / growing.SPLIT, cpu_count()]
    contenders = {
        OURS: bench.convert(source, "ours", "--format=tfrecord"),
        "--trust-images": bench.convert(source, "trusting", "--format=tfrecord", "--trust-images"),
        "Model Garden": bench.model_garden(source),
        "checks alone": Contender(floor),
    }
    runs = race(contenders, bench.rounds)
    expected = checking.copied(bench.work / "out/model-garden")
    for name in ("ours", "trusting"):
        checking.require(checking.copied(bench.work / f"out/{name}/tfrecord") == expected, "other images or labels")
    checking.require(int(runs["checks alone"].stdout) == bench.count(10_000), "the checks missed some images")
    targets = {OURS: 1.8, "--trust-images": 4, "checks alone": -math.inf}
    return Row(runs, [faster(runs, "Model Garden", target, name) for name, target in targets.items()])


def plan(bench: Bench) -> Row:
    """--dry-run on a file the size of train2017's"""
    file = growing.annotations_only(bench.data, bench.work, bench.count(118_000))
    load = (
        "import sys; from pycocotools.coco import COCO; coco = COCO(sys.argv[1]); print(len(coco.imgs), len(coco.anns))"
    )
    peer = Contender([bench.bin(OURS) / "python", "-c", load, file])
    runs = race({OURS: bench.convert(file, "ours", "--dry-run"), "pycocotools": peer}, bench.rounds)
    counts = list(json.loads(runs[OURS].stdout)["splits"][growing.SPLIT].values())
    checking.require(counts == list(map(int, runs["pycocotools"].stdout.split()[-2:])), "other counts")
    memory = Figure("share of pycocotools' memory", runs[OURS].peak_mb / runs["pycocotools"].peak_mb, at_most=0.4)
    sizes = [Figure("objects", counts[1]), Figure("MB of JSON", file.stat().st_size / 1e6)]
    return Row(runs, [faster(runs, "pycocotools", 1.5), memory, *sizes])


def reuse(bench: Bench) -> Row:
    """1% more than 20,000 photographs, with --reuse"""
    measure(old := bench.convert(bench.photographs(20_000), "old", *letterbox(256, "webdataset", "tfrecord")))
    source, flags = bench.photographs(20_200), letterbox(256, "webdataset", "tfrecord")
    again = bench.convert(source, "reusing", *flags, "--reuse", old.output)
    runs = race({"full run": bench.convert(source, "ours", *flags), "--reuse": again}, bench.rounds)
    same = checking.copied(bench.work / "out/ours/tfrecord") == checking.copied(bench.work / "out/reusing/tfrecord")
    checking.require(same, "--reuse gave other records")
    return Row(runs, [Figure("share of a full run", runs["--reuse"].seconds / runs["full run"].seconds, at_most=0.15)])


def workers(bench: Bench) -> Row:
    """From one worker to two, on 10,000 photographs"""
    source = bench.photographs(10_000)
    contenders = {
        "two workers": bench.convert(source, "ours", *letterbox(256), "--workers=2"),
        "one worker": bench.convert(source, "alone", *letterbox(256), "--workers=1"),
        "codecs alone, two workers": bench.codecs(source, 2),
        "codecs alone, one worker": bench.codecs(source, 1),
    }
    runs = race(contenders, bench.rounds)
    two, one, two_bare, one_bare = runs.values()
    checking.require(json.loads(one.stdout)["splits"] == json.loads(two.stdout)["splits"], "other checksums")
    floor = Figure("the same for the codecs alone", one_bare.seconds / two_bare.seconds)
    return Row(runs, [faster(runs, "one worker", 1.8, "two workers"), floor])


def growth(bench: Bench) -> Row:
    """From 10,000 photographs to 100,000"""
    runs: dict[str, Run] = {}
    for count in (10_000, 100_000):  # not in turns: a small run is slowed by the large one before it, which flatters
        source = bench.photographs(count)
        ours, floor = bench.convert(source, "ours", *letterbox(256)), bench.codecs(source, cpu_count())
        runs |= race({f"{count:,}": ours, f"{count:,}, codecs alone": floor}, bench.rounds)
    few, few_bare, many, many_bare = runs.values()
    figures = [
        Figure("time an image, 100,000 over 10,000", many.seconds / few.seconds / 10, at_most=1.1),
        Figure("the same for the codecs alone", many_bare.seconds / few_bare.seconds / 10),
        Figure("KB of memory for each further image", (many.peak_mb - few.peak_mb) * 1000 / bench.count(90_000)),
    ]
    for name, run in (("10,000", few), ("100,000", many)):
        share, most = run.main_cpu_seconds / run.cpu_seconds, 0.02 if run is many else math.inf
        figures.append(Figure(f"{name}: share of the work in the main process", share, at_most=most))
    return Row(runs, figures)


def start(bench: Bench) -> Row:
    """Start-up, where the target is a time and not a ratio"""
    command, sample = bench.bin(OURS) / OURS, bench.work / "sample"
    measure(Contender([command, "sample", sample], sample))
    contenders = {
        "--help": Contender([command, "--help"]),
        "drawn sample": bench.convert(sample, "ours"),
        "import apache_beam": Contender([bench.bin(OURS) / "python", "-c", "import apache_beam"]),
    }
    runs = race(contenders, bench.rounds)
    limits = {"--help": 0.3, "drawn sample": 3}
    return Row(runs, [Figure(f"{name}: seconds", runs[name].seconds, at_most=most) for name, most in limits.items()])


def loaders(bench: Bench) -> Row:
    """An epoch of the PyTorch loaders with 2 workers: 20,000 captions, and 10,000 images three times"""
    runs: dict[str, Run] = {}
    figures = []
    for ours, peer, count, epochs, target in (
        ("caption-loader", "files", 4_000, 1, 2),
        ("image-loader", "webdataset", 10_000, 3, 1.2),
    ):
        source = bench.photographs(count, captions=True)
        measure(made := bench.convert(source, "ours", "--preset=captions", "--format=webdataset", "--shards=4"))
        arguments = [made.output, growing.SPLIT, f"--epochs={epochs}", f"--images={source / growing.SPLIT}"]
        arguments.append(f"--captions={source}/annotations/captions_{growing.SPLIT}.json")
        module = [sys.executable, "-m", "scripts.benchmark.loaders"]
        runs |= race({name: Contender([*module, name, *arguments]) for name in (ours, peer)}, bench.rounds)
        mine, theirs = (json.loads(runs[name].stdout) for name in (ours, peer))
        checking.require(all(mine[key] == theirs[key] for key in ("items", "shape", "token_sum")), "other items")
        checking.require(abs(mine["mean"] - theirs["mean"]) < 0.1, "other pixels")
        figures.append(faster(runs, peer, target, ours))
        figures.append(Figure(f"{ours}: the same for the loop alone", theirs["loop_seconds"] / mine["loop_seconds"]))
    return Row(runs, figures)


def evaluate(bench: Bench) -> Row:
    """evaluate on 5,000 images, end to end"""
    grown = detection.grow(bench.data, bench.work / "heads", bench.count(5_000))
    ours, theirs = bench.work / "out/ours", bench.work / "out/script"
    contenders = {
        OURS: Contender(detection.our_command(bench.data, grown, ours), ours),
        "torchvision and pycocotools": Contender(detection.peer_command(grown, theirs), theirs),
    }
    runs = race(contenders, bench.rounds)
    detection.check_same_metrics(ours, theirs)
    return Row(runs, [faster(runs, "torchvision and pycocotools", 4)])


def nms(bench: Bench) -> Row:
    """Decoding and NMS of 5,000 images, within one process, on CUDA if there is one"""
    times = {size: detection.time_nms(bench.data, size, bench.count(5_000), bench.rounds) for size in (1, 32, 256)}
    name = "{device}, batches of {}: times as fast as torchvision, in {ours_s:.2f} s"
    return Row({}, [Figure(name.format(size, **result), result["ratio"], 2) for size, result in times.items()])


def scoring(bench: Bench) -> Row:
    """Scoring 500,000 detections, within one process"""
    grown = detection.grow(bench.data, bench.work / "heads", bench.count(5_000))
    result = detection.time_scoring(bench.data, grown, bench.rounds)
    return Row({}, [Figure(f"times as fast as pycocotools, in {result['ours_s']:.2f} s", result["ratio"], 20)])


ROWS: dict[str, Callable[[Bench], Row]] = {
    row.__name__: row
    for row in (
        resize,
        daft,
        large,
        copy,
        masks_640,
        large_masks,
        store,
        fetch,
        plan,
        large_file,
        million,
        view,
        yolo,
        archives,
        reuse,
        dedupe,
        dedupe_growth,
        embed,
        similar,
        workers,
        growth,
        start,
        loaders,
        dali,
        mixture,
        evaluate,
        predict,
        instance_masks,
        class_masks,
        tiles,
        sliced,
        nms,
        scoring,
    )
}
