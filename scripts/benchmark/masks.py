"""The comparisons of `--masks`."""

import json
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from scripts.benchmark import checking, growing
from scripts.benchmark.bench import OURS, Bench, Figure, Row, faster, letterbox
from scripts.benchmark.racing import race
from transforms_lib.images import masks
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.images.masks import map_runs

_LARGE = 4000, 3000


def masks_640(bench: Bench) -> Row:
    """2,000 COCO photographs with their masks, letterbox 640, against the Model Garden with masks"""
    source = bench.photographs(2_000)
    formats = {OURS: "tfrecord", "as WebDataset": "webdataset"}
    contenders = {name: bench.convert(source, own, "--masks", *letterbox(640, own)) for name, own in formats.items()}
    runs = race({**contenders, "Model Garden": bench.model_garden(source, "--include_masks")}, bench.rounds)
    ours, theirs = (checking.mask_shares(bench.work / "out" / name) for name in ("tfrecord/tfrecord", "model-garden"))
    checking.require(ours.keys() == theirs.keys(), "other images")
    checking.require(all(np.allclose(ours[name], theirs[name], atol=0.01) for name in ours), "other masks")
    return Row(runs, [faster(runs, "Model Garden", 3, name) for name in formats])


def large_masks(bench: Bench) -> Row:
    """COCO's polygons on an image of 12 megapixels, to WebDataset's run lengths, within one process"""
    polygons, figures = growing.polygons(bench.data, _LARGE)[: bench.count(60)], []
    for name, fit in {"unresized": Fit(), "stretched to 640": Fit("stretch", (640, 640))}.items():
        (ours, made), (theirs, drawn) = (_timed(way, polygons, fit.geometry(_LARGE)) for way in (_as_runs, _as_pixels))
        checking.require(made == drawn, "other masks")
        figures.append(
            Figure(f"{name}: times as fast as drawing them, in {ours * 1000:.2f} ms each", theirs / ours, 20)
        )
    return Row({}, figures)


def _timed(way: Callable[[Any, Geometry], str], polygons: list[Any], geometry: Geometry) -> tuple[float, list[str]]:
    start = time.perf_counter()
    made = [way(own, geometry) for own in polygons]
    return (time.perf_counter() - start) / len(polygons), made


def _as_runs(polygons: Any, geometry: Geometry) -> str:
    lengths, _ = masks.trace(json.dumps(polygons).encode(), geometry.source)
    return masks.rle_of(map_runs(lengths, geometry), geometry.canvas)["counts"]


def _as_pixels(polygons: Any, geometry: Geometry) -> str:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools has one for NumPy 2
        mask = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, *geometry.source[::-1])))
    if not geometry.is_identity:
        mask = np.asfortranarray(Image.fromarray(mask).resize(geometry.canvas, Image.Resampling.NEAREST))
    return coco_mask.encode(mask)["counts"].decode()
