"""Four images, with their targets, as one."""

import math
import random
from collections.abc import Sequence

import numpy as np

from transforms_lib.augment import targets
from transforms_lib.augment.geometric import Resize
from transforms_lib.augment.targets import Target
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.lazy_masks import LazyMasks
from transforms_lib.images.resizing import VOID

TILES = 4
_CENTRES = 0.3, 0.7  # as shares of a side


def mosaic(tiles: Sequence[tuple[np.ndarray, Target]]) -> tuple[np.ndarray, Target]:
    """Of the first one's size, and with its id. They meet at a random point, and each is fitted to cover its corner."""
    pixels, first = np.empty_like(tiles[0][0]), tiles[0][1]
    height, width = pixels.shape[:2]
    if min(width, height) < 2:
        return tiles[0]
    x, y = (round(side * random.uniform(*_CENTRES)) for side in (width, height))
    corners = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    parts = []
    for (image, target), (left, top, right, bottom) in zip(tiles, random.sample(corners, TILES), strict=True):
        size = right - left, bottom - top
        fit = _covering(image.shape[1::-1], target["content"], size)
        pixels[top:bottom, left:right] = Resize(size[::-1]).moved(image, fit)
        parts.append(targets.move(targets.move(target, fit), Geometry(size, size, (left, top), (width, height))))
    joined = first | {key: _joined([part[key] for part in parts]) for key in targets.per_object(first)}
    if class_masks := [part["class_mask"] for part in parts if "class_mask" in part]:
        joined["class_mask"] = np.min(class_masks, axis=0, initial=VOID)
    return pixels, targets.untraced(joined, (width, height)) | {"content": np.array([0, 0, width, height])}


def _covering(source: Size, content: np.ndarray, size: Size) -> Geometry:
    """A random window of the content, so that no padding comes with it."""
    first, last = content.reshape(2, 2)
    scale = max(size / (last - first))
    scaled = math.ceil(source[0] * scale), math.ceil(source[1] * scale)
    starts, ends = np.ceil(first * scaled / source).astype(int), (last * scaled / source).astype(int) - size
    left, top = (random.randint(min(start, end), end) for start, end in zip(starts, ends.clip(0), strict=True))
    return Geometry(source, scaled, (-left, -top), size)


def _joined(parts: list) -> LazyMasks | np.ndarray | list:
    if isinstance(parts[0], LazyMasks):
        return LazyMasks.joined(parts)
    return [value for part in parts for value in part] if isinstance(parts[0], list) else np.concatenate(parts)
