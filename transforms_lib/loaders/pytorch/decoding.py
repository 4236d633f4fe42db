"""A transform's first step, straight from the stored JPEG: rows below a crop are never decoded."""

import contextlib
import functools

import numpy as np
import torch

from transforms_lib.augment import targets
from transforms_lib.augment.geometric import CenterCrop, Geometric, RandomCrop, RandomResizedCrop
from transforms_lib.augment.targets import Target
from transforms_lib.dataset.record import Record
from transforms_lib.errors import UnusableImageError
from transforms_lib.images import jpeg
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.resizing import grey_level

_MARGIN = 2  # rows, since colour is smoothed across its neighbours
_LEAST_REDUCED_SIDE = 64  # of a window; below that, the rounding of its edges would show


def can_lead(step: object) -> bool:
    if type(step) is RandomResizedCrop:
        return step.interpolation in ("bilinear", "bicubic")
    return type(step) in (RandomCrop, CenterCrop)


def decode_through(step: Geometric, record: Record, target: Target | None) -> tuple[np.ndarray, Target | None]:
    """A plain crop has exactly the pixels of a whole decode."""
    window, *stretch = step.plan(record.size)
    if stretch:
        pixels, window = _reduced(record, window, stretch[0].canvas)
        stretch = [stretch[0]._replace(source=window.canvas)]
        pixels = _stretched(pixels, stretch[0].canvas, step.interpolation)
    else:
        top = _decoded(record, 1, window.canvas[1] - window.offset[1])
        pixels = window.place(record.pixels if top is None else top, grey_level(step.fill))
    return pixels, target and functools.reduce(targets.move, (window, *stretch), target)


def _reduced(record: Record, window: Geometry, wanted: Size) -> tuple[np.ndarray, Geometry]:
    """The window's pixels at the smallest scale that is no smaller than wanted, and the window that they show."""
    room = min(side // max(goal, _LEAST_REDUCED_SIDE) for side, goal in zip(window.canvas, wanted, strict=True))
    factor = next(factor for factor in (8, 4, 2, 1) if factor <= max(room, 1))
    left, top, width, height = (value // factor for value in (-window.offset[0], -window.offset[1], *window.canvas))
    pixels = _decoded(record, factor, (top + height) * factor)
    if pixels is None:
        return window.place(record.pixels, 0), window
    shown = window._replace(offset=(-left * factor, -top * factor), canvas=(width * factor, height * factor))
    return pixels[top : top + height, left : left + width], shown


def _decoded(record: Record, factor: int, rows: int) -> np.ndarray | None:
    with contextlib.suppress(UnusableImageError):  # Pillow has the last word
        return jpeg.decode_reduced(record.encoded.image, record.size, factor, rows + _MARGIN * factor, exact=True)
    return None


def _stretched(pixels: np.ndarray, size: Size, interpolation: str) -> np.ndarray:
    """Pillow's filters, to within a level, in a quarter of the time."""
    batch = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    scaled = torch.nn.functional.interpolate(batch, size[::-1], mode=interpolation, antialias=True)
    return scaled[0].permute(1, 2, 0).numpy()
