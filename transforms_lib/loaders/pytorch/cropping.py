"""Where a transform begins with a crop, only as much of a JPEG file is decoded as the crop needs.

Each stage runs for several images before the next. The codec empties the processor's caches, and the Python between
two of its calls would take several times as long.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from transforms_lib.augment import targets
from transforms_lib.augment.geometric import CenterCrop, Geometric, RandomCrop, RandomResizedCrop
from transforms_lib.augment.targets import Target
from transforms_lib.dataset.record import Record
from transforms_lib.errors import UnusableImageError
from transforms_lib.images import jpeg
from transforms_lib.images.deferred import Deferred, Move
from transforms_lib.images.encoding import decode_stored
from transforms_lib.images.geometry import Size
from transforms_lib.images.resizing import grey_level

_MARGIN = 2  # rows, since colour is smoothed across its neighbours
_LEAST_REDUCED_SIDE = 64  # of a window; below that, the rounding of its edges would show
_PIXELS_AT_ONCE = 5_000_000


def can_lead(step: object) -> bool:
    if type(step) is RandomResizedCrop:
        return step.interpolation in ("bilinear", "bicubic")
    return type(step) in (RandomCrop, CenterCrop)


def plan_crop(step: Geometric, record: Record, target: Target | None) -> tuple[Deferred, Target | None]:
    """A window that will shrink is moved to whole pixels of the reduced scale at which it can be decoded."""
    window, *stretch = step.plan(record.size)
    factor = _factor(window.canvas, stretch[0].canvas) if stretch else 1
    if factor > 1:
        left, top, width, height = (abs(value) // factor * factor for value in (*window.offset, *window.canvas))
        window = window._replace(offset=(-left, -top), canvas=(width, height))
        stretch = [stretch[0]._replace(source=window.canvas)]
    moves = (Move(each, step.interpolation, grey_level(step.fill)) for each in (window, *stretch))
    image = Deferred(record.encoded.image, record.size, tuple(moves), factor)
    return image, target and functools.reduce(targets.move, (window, *stretch), target)


def _factor(window: Size, wanted: Size) -> int:
    """Of the smallest scale at which the window is no smaller than wanted."""
    room = min(side // max(goal, _LEAST_REDUCED_SIDE) for side, goal in zip(window, wanted, strict=True))
    return next(factor for factor in (8, 4, 2, 1) if factor <= max(room, 1))


def decode_crops(images: Sequence[Deferred]) -> Iterator[np.ndarray]:
    """Those of `plan_crop`, perhaps flipped since. A plain crop has exactly the pixels of a whole decode."""
    largest = max((math.prod(image.stored) for image in images if _is_stretched(image)), default=_PIXELS_AT_ONCE)
    count = max(1, _PIXELS_AT_ONCE // largest)  # plain crops go one by one, and are used while they are in the cache
    for start in range(0, len(images), count):
        some = images[start : start + count]
        windows = list(map(_window, some))
        yield from list(map(_moved, some, windows))


def _is_stretched(image: Deferred) -> bool:
    return len(image.moves) > 1 and not image.moves[1].then_mirrors


def _window(image: Deferred) -> np.ndarray:
    """Reduced by the image's factor, if the file allows that."""
    assert isinstance(image.content, bytes)
    (window, _, fill, _), factor = image.moves[0], image.factor
    rows = window.canvas[1] - window.offset[1] + _MARGIN * factor
    try:
        pixels = jpeg.decode_reduced(image.content, image.stored, factor, rows, exact=True)
    except UnusableImageError:  # Pillow has the last word
        pixels = None
    if pixels is None or factor == 1:
        return window.place(decode_stored(image.content, "jpeg", image.stored) if pixels is None else pixels, fill)
    left, top, width, height = (abs(value) // factor for value in (*window.offset, *window.canvas))
    return pixels[top : top + height, left : left + width]


def _moved(image: Deferred, window: np.ndarray) -> np.ndarray:
    for move in image.moves[1:]:
        window = window[:, ::-1] if move.then_mirrors else _stretched(window, move.geometry.canvas, move.interpolation)
    return window


def _stretched(pixels: np.ndarray, size: Size, interpolation: str) -> np.ndarray:
    """Pillow's filters, to within a level, in a quarter of the time."""
    batch = torch.from_numpy(pixels.copy()[None].transpose(0, 3, 1, 2))
    scaled = torch.nn.functional.interpolate(batch, size[::-1], mode=interpolation, antialias=True)
    return scaled.numpy()[0].transpose(1, 2, 0)
