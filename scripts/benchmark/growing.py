"""Large datasets from the real COCO sample. Each is made once and kept."""

import collections
import io
import itertools
import json
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.json import encode
from PIL import Image

SPLIT = "train2017"
Json = dict[str, Any]
Originals = list[tuple[Json, list[Json]]]  # each image, and its annotations


def photographs(data: Path, work: Path, count: int, *, megapixels: int = 0, captions: bool = False) -> Path:
    """A COCO folder of `count` copies, each with bytes of its own. Sizes share their files, stamps and all."""
    folder = work / f"coco-{count}-{megapixels}mp{'-captions' * captions}"
    if (folder / ".done").exists():
        return folder
    pool = work / f"pool-{megapixels}mp"
    for path in (pool, folder / SPLIT, folder / "annotations"):
        path.mkdir(parents=True, exist_ok=True)
    for kind in ("instances", "captions") if captions else ("instances",):
        document = _repeated(data, kind, count, megapixels)
        (folder / f"annotations/{kind}_{SPLIT}.json").write_text(json.dumps(document))
    originals: dict[str, bytes] = {}
    for image in document["images"]:
        shared = pool / image["file_name"]
        if not shared.exists():
            if image["original"] not in originals:
                originals[image["original"]] = _resized(data / "coco" / image["original"], image)
            content, comment = originals[image["original"]], b"copy %08d" % image["id"]
            start = 4 + int.from_bytes(content[4:6])  # after the JFIF header
            shared.write_bytes(content[:start] + b"\xff\xfe\0%c" % (len(comment) + 2) + comment + content[start:])
        (folder / SPLIT / shared.name).unlink(missing_ok=True)
        os.link(shared, folder / SPLIT / shared.name)
    (folder / ".done").touch()
    return folder


def class_folders(data: Path, work: Path, count: int) -> Path:
    """The photographs, dealt into ten classes."""
    folder = work / f"classes-{count}"
    for number, path in enumerate(sorted((photographs(data, work, count) / SPLIT).iterdir())):
        link = folder / f"class{number % 10}" / path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            os.link(path, link)
    return folder


def instances(folder: Path) -> Path:
    return folder / f"annotations/instances_{SPLIT}.json"


def annotations_only(data: Path, work: Path, count: int) -> Path:
    path = work / f"annotations-{count}" / f"instances_{SPLIT}.json"
    if not path.exists():
        _write_repeated(path, *_originals(data, "instances"), count)
    return path


def thumbnails(data: Path, work: Path, count: int) -> Path:
    """A COCO folder of links to small images, with 8 boxes on each."""
    folder, (document, originals) = work / f"thumbnails-{count}", _originals(data, "instances")
    if instances(folder).exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    (folder / SPLIT).mkdir(parents=True)
    labels, small = itertools.cycle(item["id"] for item in document["categories"]), []
    for image, _ in originals:
        boxes = ([3.25 * place, 2.5 * place, 20.5, 16.75] for place in range(8))
        objects = [{"category_id": next(labels), "bbox": box, "area": 300.5, "iscrowd": 0} for box in boxes]
        small.append(({"width": 64, "height": 48, "original": image["original"]}, objects))
    for number in range(1, count + 1):
        path, (image, _) = f"{folder}/{SPLIT}/{number:012}.jpg", small[number % len(small)]
        if number <= len(small):
            Path(path).write_bytes(_resized(data / "coco" / image["original"], image))
        else:
            os.link(f"{folder}/{SPLIT}/{(number - 1) % len(small) + 1:012}.jpg", path)
    _write_repeated(instances(folder), document, small, count)
    return folder


def polygons(data: Path, size: tuple[int, int]) -> list[list[list[float]]]:
    """Those of each object, as if its image had this size."""
    return [
        [(np.reshape(part, (-1, 2)) * size / (image["width"], image["height"])).ravel().tolist() for part in outline]
        for image, own in _originals(data, "instances")[1]
        for outline in (item["segmentation"] for item in own if not item["iscrowd"])
    ]


def yolo(data: Path, work: Path, count: int) -> Path:
    """Ultralytics' layout. The images are links to the sample's few, since no reader needs more than a header."""
    folder = work / f"yolo-{count}"
    if (folder / "data.yaml").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    for kind in ("images", "labels"):
        (folder / kind / "train").mkdir(parents=True)
    document = _repeated(data, "instances", count, 0)
    channels = {item["id"]: channel for channel, item in enumerate(document["categories"])}
    lines, copies = collections.defaultdict(list), dict[str, Path]()
    for item in document["annotations"]:
        image, (x, y, width, height) = document["images"][item["image_id"] - 1], item["bbox"]
        box = zip((x + width / 2, y + height / 2, width, height), (image["width"], image["height"]) * 2, strict=True)
        lines[image["id"]].append(f"{channels[item['category_id']]} {' '.join(f'{a / b:.6f}' for a, b in box)}\n")
    for image in document["images"]:
        path = folder / "images/train" / image["file_name"]
        if copies.setdefault(image["original"], path) == path:
            shutil.copyfile(data / "coco" / image["original"], path)
        else:
            os.link(copies[image["original"]], path)
        (folder / f"labels/train/{path.stem}.txt").write_text("".join(lines[image["id"]]))
    names = json.dumps([item["name"] for item in document["categories"]])
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")
    (folder / "images/val").mkdir()  # Datumaro requires one
    return folder


def _originals(data: Path, kind: str) -> tuple[Json, Originals]:
    originals = []
    for split in ("train2017", "val2017"):
        document = json.loads((data / f"coco/annotations/{kind}_{split}.json").read_text())
        for image in sorted(document["images"], key=lambda image: image["id"]):
            own = [item for item in document["annotations"] if item["image_id"] == image["id"]]
            originals.append((image | {"original": f"{split}/{image['file_name']}"}, own))
    return document, originals


def _copies(originals: Originals, count: int) -> dict[str, Iterator[Json]]:
    numbers, places, length = range(1, count + 1), itertools.count(1), len(originals)
    return {
        "images": (
            originals[number % length][0] | {"id": number, "file_name": f"{number:012}.jpg"} for number in numbers
        ),
        "annotations": (
            item | {"id": next(places), "image_id": number}
            for number in numbers
            for item in originals[number % length][1]
        ),
    }


def _repeated(data: Path, kind: str, count: int, megapixels: int) -> Json:
    document, originals = _originals(data, kind)
    sized = [_enlarged(*each, megapixels) for each in originals] if megapixels else originals
    return document | {name: list(entries) for name, entries in _copies(sized, count).items()}


def _write_repeated(path: Path, document: Json, originals: Originals, count: int) -> None:
    """An entry at a time, as the file may be larger than memory."""
    path.parent.mkdir(exist_ok=True)
    with open(draft := path.with_suffix(".partial"), "wb") as file:
        for place, (name, value) in enumerate((document | _copies(originals, count)).items()):
            file.write(b'%s"%s":' % (b"," if place else b"{", name.encode()))
            if isinstance(value, Iterator):
                file.writelines((b"," if later else b"[") + encode(entry) for later, entry in enumerate(value))
            file.write(b"]" if isinstance(value, Iterator) else encode(value))
        file.write(b"}")
    draft.rename(path)


def _enlarged(image: Json, annotations: list[Json], megapixels: int) -> tuple[Json, list[Json]]:
    factor = math.sqrt(megapixels * 1e6 / (image["width"] * image["height"]))
    sides = {side: round(image[side] * factor) for side in ("width", "height")}
    return image | sides, [
        item
        | {"bbox": [value * factor for value in item["bbox"]], "area": item["area"] * factor**2, "segmentation": []}
        for item in annotations
    ]


def _resized(path: Path, image: Json) -> bytes:
    picture, size = Image.open(path), (image["width"], image["height"])
    if picture.size == size:
        return path.read_bytes()
    buffer = io.BytesIO()
    picture.resize(size, Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()
