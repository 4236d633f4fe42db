"""The comparisons of reading other sources than a COCO folder."""

import json
import tarfile
import zipfile
from pathlib import Path

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import OURS, Bench, Figure, Row, faster, letterbox
from scripts.benchmark.racing import Contender, race

# Each prints how many images and objects it read.
_YOLO_PEERS = {
    "supervision": """
import sys, supervision
root = sys.argv[1]
read = supervision.DetectionDataset.from_yolo(f"{root}/images/train", f"{root}/labels/train", f"{root}/data.yaml")
print(len(read), sum(map(len, read.annotations.values())))
""",
    "datumaro": """
import sys, datumaro
counts = [len(item.annotations) for item in datumaro.Dataset.import_from(sys.argv[1], "yolo")]
print(len(counts), sum(counts))
""",
}


def yolo(bench: Bench) -> Row:
    """--dry-run on 100,000 YOLO label files"""
    source = growing.yolo(bench.data, bench.work, bench.count(100_000))
    peers = {name: Contender([bench.bin(name) / "python", "-c", code, source]) for name, code in _YOLO_PEERS.items()}
    runs = race({OURS: bench.convert(source, "ours", "--dry-run"), **peers}, bench.rounds)
    counts = list(json.loads(runs[OURS].stdout)["splits"]["train"].values())
    for name in peers:
        checking.require(counts == list(map(int, runs[name].stdout.split()[-2:])), f"{name} has other counts")
    return Row(runs, [faster(runs, name, 3) for name in peers])


def archives(bench: Bench) -> Row:
    """10,000 photographs from a folder, a tar and a zip, letterbox 256"""
    folder = bench.photographs(10_000) / growing.SPLIT
    sources = {"folder": folder, "tar": _packed(folder, bench.work, "tar"), "zip": _packed(folder, bench.work, "zip")}
    runs = race({name: bench.convert(path, name, *letterbox(256)) for name, path in sources.items()}, bench.rounds)
    stored = [checking.images_in(bench.work / f"out/{name}/webdataset") for name in sources]
    checking.require(len(stored[0]) == bench.count(10_000) and stored[0] == stored[1] == stored[2], "other images")
    shares = {name: runs[name].seconds / runs["folder"].seconds for name in ("tar", "zip")}
    return Row(runs, [Figure(f"{name}: time over the folder's", share, at_most=1.15) for name, share in shares.items()])


def _packed(folder: Path, work: Path, kind: str) -> Path:
    """The zip is deflated, as most tools write one."""
    path, draft = work / f"{folder.parent.name}.{kind}", work / "archive.partial"
    if not path.exists():
        with tarfile.open(draft, "w") if kind == "tar" else zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as packed:
            add = packed.add if isinstance(packed, tarfile.TarFile) else packed.write
            for file in sorted(folder.iterdir()):
                add(file, file.name)
        draft.rename(path)
    return path
