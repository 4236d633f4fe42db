"""Masks as run lengths down the columns, as in COCO. The work follows a mask's outline, and not its image's area."""

import functools

import numpy as np
from PIL import Image

from transforms_lib.images.geometry import Geometry

_LONGEST_NUMBER = 8  # characters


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
