"""COCO's polygons and run-length masks. pycocotools trusts its input, so all of it is checked first."""

import contextlib
import functools
from typing import Any

import cv2
import hotcoco
import msgspec
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.records import Rle

_LONGEST_NUMBER = 8  # characters
MAX_COORDINATE = 1_000_000
MAX_OUTLINE = 2_000_000  # pixels round all of an object's polygons; drawing needs memory in proportion


def unpack(counts: str) -> np.ndarray:
    """COCO's string: five bits a character, signed, and from the fourth run on relative to the run two back."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if not len(ends) or codes.min() < 0 or codes.max() > 63 or lengths.max() > _LONGEST_NUMBER:
        raise ValueError("its RLE string is damaged")
    runs = np.add.reduceat((codes[: ends[-1] + 1] & 31) << 5 * _places(lengths), ends - lengths + 1)
    runs -= (codes[ends] & 16) << 5 * lengths - 4
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def map_runs(runs: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The runs of the mask that `resizing.map_mask` gives. An edge is a place at which the mask's value changes."""
    (left, top, right, bottom), (x, y) = geometry.content, geometry.offset
    (width, height), (canvas_width, canvas_height) = geometry.source, geometry.canvas
    column_starts = height * _nearest(width, geometry.scaled[0])[left - x : right - x]
    rows = _nearest(height, geometry.scaled[1])[top - y : bottom - y]
    edges = runs.cumsum()
    first, end = np.searchsorted(edges, column_starts, "right"), np.searchsorted(edges, column_starts + height)
    new_starts = canvas_height * np.arange(left, right) + top
    within = end - first
    edge_rows = edges[first.repeat(within) + _places(within)] - column_starts.repeat(within)
    moved = (
        new_starts[first % 2 == 1],  # of columns that begin in the mask
        new_starts.repeat(within) + np.searchsorted(rows, edge_rows),
        new_starts[end % 2 == 1] + len(rows),
    )
    places, counts = np.unique(np.concatenate(moved), return_counts=True)  # two edges in one place are none
    area = canvas_width * canvas_height
    return np.diff(places[(counts % 2 == 1) & (places < area)], prepend=0, append=area)


@functools.lru_cache(maxsize=16)
def _nearest(side: int, scaled: int) -> np.ndarray:
    """The pixel from which Pillow takes each of the scaled ones."""
    numbers = Image.fromarray(np.arange(side, dtype=np.int32)[None])
    return np.asarray(numbers.resize((scaled, 1), Image.Resampling.NEAREST), np.int64)[0]


def _places(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on within each of several groups of these lengths."""
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)


class BadMaskError(ValueError):
    """A segmentation that can't be drawn."""


class _Rle(msgspec.Struct):
    size: tuple[int, int]  # height, width
    counts: list[int] | str


_Lists = list[
    list[list[list[list[float] | float] | float] | float] | float
]  # as deep as OpenCV's contours, and one more
_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(_Lists | _Rle | None, strict=False)


def draw(segmentation: bytes, size: Size) -> np.ndarray:
    """The uint8 mask (H, W)."""
    return decode_rle(rle_of(trace(segmentation, size)[0], size))


def trace(segmentation: bytes, size: Size) -> tuple[np.ndarray, int]:
    """The mask's run lengths, and the number of polygons that had too few points to be drawn."""
    width, height = size
    shape = _parse(segmentation)
    if isinstance(shape, _Rle):
        if shape.size != (height, width):
            raise BadMaskError(f"its RLE is {shape.size[1]}x{shape.size[0]} and the image {width}x{height}")
        return _runs(shape), 0
    polygons, left_out = shape
    parts = coco_mask.frPyObjects([polygon.ravel().tolist() for polygon in polygons], height, width)
    return unpack(coco_mask.merge(parts)["counts"].decode()), left_out


def bounds(segmentation: bytes, normalized: bool = False) -> tuple[float, float, float, float]:
    """The enclosing box. With `normalized`, polygons are in fractions, so that of an RLE is given in fractions too."""
    shape = _parse(segmentation)
    if isinstance(shape, _Rle):
        x1, y1, x2, y2 = bounds_of_runs(_runs(shape), shape.size[::-1]).tolist()
        rows, columns = shape.size if normalized else (1, 1)
        return x1 / columns, y1 / rows, x2 / columns, y2 / rows
    points = np.concatenate(shape[0])
    (x1, y1), (x2, y2) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x1, y1, x2, y2


def quadrilateral(segmentation: bytes | None) -> list[float] | None:
    """Its corners, if it is one polygon of four points."""
    with contextlib.suppress(BadMaskError):
        shape = _parse(segmentation or b"null")
        if not isinstance(shape, _Rle) and [len(polygon) for polygon in shape[0]] == [4]:
            return shape[0][0].ravel().tolist()
    return None


def bounds_of_runs(runs: np.ndarray, size: Size) -> np.ndarray:
    x, y, width, height = coco_mask.toBbox(rle_of(runs, size)).tolist()
    return np.array([x, y, x + width, y + height])


def encode_rle(mask: np.ndarray) -> Rle:
    return _as_text(coco_mask.encode(np.asfortranarray(mask, np.uint8)))


def row_runs(mask: np.ndarray) -> np.ndarray:
    """As the labelling tools have them: along the rows, and starting with unset pixels."""
    return np.diff(np.flatnonzero(np.diff(mask.ravel(), prepend=0)), prepend=0, append=mask.size)


def decode_rle(rle: object) -> np.ndarray:
    return cv2.transpose(decode_columns(rle).T)  # several times quicker than NumPy


def decode_columns(rle: Any) -> np.ndarray:
    """uint8 (H, W) in Fortran's order. pycocotools takes twenty times as long, and warns of each mask."""
    return hotcoco.mask.decode(rle)


def _parse(segmentation: bytes) -> _Rle | tuple[list[np.ndarray], int]:
    try:
        shape = _DECODER.decode(segmentation)
    except msgspec.DecodeError as error:
        raise BadMaskError(f"it is neither polygons nor RLE ({error})") from None
    if isinstance(shape, _Rle):
        return shape
    if not shape:
        raise BadMaskError("it has no segmentation")
    lists = _flat_polygons(shape)
    polygons = [np.reshape(part, (-1, 2)) for part in lists if len(part) >= 6 and len(part) % 2 == 0]
    if not polygons:
        raise BadMaskError("it has no polygon of three whole points")
    if not all((np.abs(polygon) <= MAX_COORDINATE).all() for polygon in polygons):
        raise BadMaskError(f"a polygon reaches past the limit of {MAX_COORDINATE:,} pixels")
    if sum(np.abs(polygon - np.roll(polygon, 1, axis=0)).sum() for polygon in polygons) > MAX_OUTLINE:
        raise BadMaskError(f"its outline is longer than the limit of {MAX_OUTLINE:,} pixels")
    return polygons, len(lists) - len(polygons)


def _flat_polygons(nested: list[Any]) -> list[list[float]]:
    """Each as x, y, x, y, whether it is written so or as pairs, and however many lists are round it."""
    lists = [part for part in nested if type(part) is list]
    if not lists:
        return [nested]
    parts = [polygon for part in lists for polygon in _flat_polygons(part)]
    return [[value for point in parts for value in point]] if all(len(part) == 2 for part in parts) else parts


def _runs(rle: _Rle) -> np.ndarray:
    height, width = rle.size
    try:
        lengths = unpack(rle.counts) if isinstance(rle.counts, str) else np.array(rle.counts, np.int64)
    except (ValueError, OverflowError):
        raise BadMaskError("its RLE string is damaged") from None
    area = height * width
    if not (height > 0 and 0 < area < 1 << 32) or lengths.sum() != area or lengths.min() < 0 or lengths.max() > area:
        raise BadMaskError(f"its RLE runs do not add up to {width}x{height}")
    return lengths


def rle_of(lengths: np.ndarray, size: Size) -> Rle:
    width, height = size
    return _as_text(coco_mask.frPyObjects({"size": [height, width], "counts": lengths.tolist()}, height, width))


def _as_text(rle: Any) -> Rle:
    return {"size": [int(side) for side in rle["size"]], "counts": rle["counts"].decode()}
