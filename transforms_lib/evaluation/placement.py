"""Where each image lay in the network's input, as rows of eight numbers that many boxes can share.

A row is scale_x, scale_y, offset_x, offset_y, source_width, source_height, input_width, input_height,
with network pixel = source pixel × scale + offset. scale_x is negative for a mirrored image.
"""

import numpy as np

from transforms_lib.images.geometry import Fit, Size
from transforms_lib.records import Annotation

SCALE, OFFSET, SOURCE, INPUT = slice(0, 2), slice(2, 4), slice(4, 6), slice(6, 8)


def fitted(fit: Fit, sizes: np.ndarray) -> np.ndarray:
    """The rows of images of these sizes (N × 2), and NaN for an image of unknown size."""
    rows = np.full((len(sizes), 8), np.nan)
    for row, (width, height) in zip(rows, sizes.tolist(), strict=True):
        if width > 0 and height > 0:
            geometry = fit.geometry((width, height))
            row[:] = *geometry.scale, *geometry.offset, *geometry.source, *geometry.canvas
    return rows


def stored(annotation: Annotation) -> tuple[float, ...]:
    source = annotation.source_width, annotation.source_height
    return (*annotation.scale, *annotation.offset, *source, annotation.width, annotation.height)


def restated(rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The rows with these sizes (N × 2; 0 to leave one as it is) taken for the sources' own."""
    rows, sizes = rows.copy(), np.where(sizes.all(1, keepdims=True), sizes, rows[:, SOURCE])
    rows[:, SCALE] *= rows[:, SOURCE] / sizes
    rows[:, SOURCE] = sizes
    return rows


def input_size(row: np.ndarray) -> Size:
    width, height = row[INPUT]
    return int(width), int(height)


def to_source(boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Boxes in network pixels, each with its row, to source pixels: clipped, and none removed."""
    first, second = ((corner - rows[:, OFFSET]) / rows[:, SCALE] for corner in (boxes[:, :2], boxes[:, 2:]))
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.concatenate([low.clip(0, rows[:, SOURCE]), high.clip(0, rows[:, SOURCE])], axis=1)
