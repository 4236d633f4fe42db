"""Regions that have no outline, as objects: painted masks, lines and points."""

from collections.abc import Sequence

import msgspec
import numpy as np

from transforms_lib.records import Note, Object, Sample
from transforms_lib.sources.catalog import some_of
from transforms_lib.sources.parsers.shapes import Point, bounds

UNNAMED = "object"  # the class of regions to which a source gives none

Keypoint = tuple[float, float, int]  # x, y and COCO's visibility


def painted(name: str | None, patch: np.ndarray, size: tuple[int, int], corner: tuple[int, int] = (0, 0)) -> Object:
    """From the set pixels of a patch that lies at `corner` in an image of this width and height."""
    (width, height), (left, top) = size, corner
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    left, top = max(left, 0), max(top, 0)
    columns, rows = np.flatnonzero(patch.any(axis=0)), np.flatnonzero(patch.any(axis=1))
    if not len(rows):
        return Object(name, (0.0, 0.0, 0.0, 0.0))
    x1, y1, x2, y2 = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    strip = np.zeros((x2 - x1, height), bool)  # COCO's runs go down the columns
    strip[:, top + y1 : top + y2] = patch[y1:y2, x1:x2].T
    edges = np.flatnonzero(np.diff(strip.ravel(), prepend=False, append=False)) + (left + x1) * height
    counts = np.trim_zeros(np.diff(edges, prepend=0, append=width * height), "b").tolist()
    return Object(
        name,
        (float(left + x1), float(top + y1), float(left + x2), float(top + y2)),
        area=float(strip.sum()),
        segmentation=msgspec.json.encode({"size": [height, width], "counts": counts}),
    )


def traced(name: str | None, points: Sequence[Point]) -> Object:
    """A line has a box, but nothing to fill."""
    return Object(name, bounds(points))


def posed(name: str | None, keypoints: Sequence[Keypoint]) -> Object:
    """Its box encloses the keypoints that are labelled."""
    box = bounds([(x, y) for x, y, visibility in keypoints if visibility])
    return Object(name, box, keypoints=flat_keypoints(keypoints))


def flat_keypoints(keypoints: Sequence[Keypoint]) -> list[float]:
    return [float(value) for point in keypoints for value in (point if point[2] else (0, 0, 0))]


def name_region(sample: Sample, item: Object, names: Sequence[str]) -> None:
    """Where a tool lets a region have several classes, it gets the first."""
    item.name = names[0] if names else None
    if len(names) > 1:
        detail = f"an object has the classes {some_of(map(repr, names))}, and is stored with the first"
        item.fields = {**(item.fields or {}), "classes": list(names)}
        sample.notes = [*sample.notes, Note("repaired", "several_classes", detail)]
