"""Checks, with readers that are not ours, that contenders did the same work, and how well."""

import io
import json
import math
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from PIL import Image

_JUDGED_FOR_QUALITY = 159  # ids up to this are one copy of each real photograph


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(f"The contenders did not do the same work: {problem}")


def letterboxed(shards: Path, originals: Path, side: int, objects: dict[str, int], centred: bool) -> dict[str, float]:
    """Every image is there once at this size, with its objects. PSNR is against Pillow's lossless bilinear result."""
    found, sizes, ratios = {}, [], []
    for about, jpeg in _samples(shards):
        image = Image.open(io.BytesIO(jpeg))
        require(image.size == (side, side) and about["file_name"] not in found, f"{about['file_name']} in {shards}")
        stored = about["objects"]
        found[about["file_name"]] = len(json.loads(stored) if isinstance(stored, str) else stored)
        sizes.append(len(jpeg))
        if int(Path(about["file_name"]).stem) <= _JUDGED_FOR_QUALITY:
            ratios.append(_psnr(image, Image.open(originals / about["file_name"]), centred))
    require(found == objects, f"{shards} has other images or objects than the source")
    return {"PSNR in dB": float(np.mean(ratios)), "KB an image": float(np.mean(sizes)) / 1000}


def images_in(shards: Path) -> list[int]:
    """The hashes of the stored images, sorted."""
    return sorted(hash(jpeg) for _, jpeg in _samples(shards))


def _samples(shards: Path) -> Iterator[tuple[dict[str, Any], bytes]]:
    for shard in sorted(shards.glob("*.tar")):
        with tarfile.open(shard) as tar:
            members = {member.name: (tar.extractfile(member) or io.BytesIO()).read() for member in tar}
        for name in (name for name in members if name.endswith(".json")):
            yield json.loads(members[name]), members[name.removesuffix("json") + "jpg"]


def _psnr(stored: Image.Image, original: Image.Image, centred: bool) -> float:
    """Over the content alone, where each contender puts it: img2dataset rounds its side and centres it."""
    to_whole: Callable[[float], int] = round if centred else math.floor
    width, height = (to_whole(side * stored.width / max(original.size)) for side in original.size)
    left, top = ((stored.width - side) // 2 * centred for side in (width, height))
    expected = np.asarray(original.convert("RGB").resize((width, height), Image.Resampling.BILINEAR), float)
    actual = np.asarray(stored.convert("RGB").crop((left, top, left + width, top + height)))
    return 10 * math.log10(255**2 / np.mean((actual - expected) ** 2))


def count_samples(shards: Path) -> int:
    """As the system's tar lists them."""
    listings = (
        subprocess.run(["tar", "-tf", shard], check=True, capture_output=True) for shard in shards.glob("*.tar")
    )
    return sum(listing.stdout.count(b".jpg\n") for listing in listings)


def sizes_in_parquet(folder: Path, column: str) -> dict[str, tuple[int, int]]:
    rows = duckdb.execute(f"select file_name, {column} from read_parquet(?)", [f"{folder}/*.parquet"]).fetchall()
    return {name: Image.open(io.BytesIO(image)).size for name, image in rows}


def copied(folder: Path) -> dict[bytes, tuple[int, list[int]]]:
    """The hash of each record's image, and its labels."""
    return {
        name: (hash(own["image/encoded"].bytes_list.value[0]), list(own["image/object/class/label"].int64_list.value))
        for name, own in _examples(folder)
    }


def mask_shares(folder: Path) -> dict[bytes, list[float]]:
    """The share of its image, less any padding, that each mask covers. Only of one copy of each real photograph."""
    shares = {}
    for name, own in _examples(folder):
        if int(Path(name.decode()).stem) <= _JUDGED_FOR_QUALITY:
            prefix = "image/content_" if "image/content_width" in own else "image/"
            area = math.prod(own[prefix + side].int64_list.value[0] for side in ("width", "height"))
            masks = (Image.open(io.BytesIO(png)) for png in own["image/object/mask"].bytes_list.value)
            shares[name] = [np.count_nonzero(np.asarray(mask)) / area for mask in masks]
    return shares


def _examples(folder: Path) -> Iterator[tuple[bytes, Any]]:
    """Each record's file name and features, as TensorFlow reads them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # or its notes would land among the figures
    import tensorflow as tf

    for record in tf.data.TFRecordDataset(list(map(str, folder.glob("*.tfrecord")))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        yield features["image/filename"].bytes_list.value[0], features
