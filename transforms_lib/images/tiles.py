"""The tiles of a large image: where they lie, what they are called, and how their pixels are put together again."""

import math
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.settings.conversion import Settings

FEW_PIXELS = 12  # an object that is shorter than this is hard for any model to find
TILE_SUFFIX = r"@(?P<left>\d+)_(?P<top>\d+)_(?P<right>\d+)_(?P<bottom>\d+)"
_NAME = re.compile(f"(.*){TILE_SUFFIX}", re.DOTALL)


class Window(NamedTuple):
    """A tile's place in its image."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def name(self, image: str) -> str:
        return f"{image}@{self.left}_{self.top}_{self.right}_{self.bottom}"

    def file_name(self, image: str) -> str:
        stem, extension = posixpath.splitext(image)
        return self.name(stem) + extension

    def cut(self, source: Size) -> Geometry:
        """From the image to the tile."""
        return Geometry(source, source, (-self.left, -self.top), self.size)

    def rest_of(self, geometry: Geometry) -> Geometry:
        """What follows `cut` in a geometry from the image."""
        back = Geometry(self.size, self.size, (self.left, self.top), geometry.source)
        return back.then(geometry)


def whole_of(name: str) -> tuple[str, Window | None]:
    """The image that a tile is of, and its place. Any other name is that of a whole image."""
    found = _NAME.fullmatch(name)
    return (found[1], Window(*map(int, found.groups()[1:]))) if found else (name, None)


def windows(size: Size, side: int, overlap: float) -> list[Window]:
    """Row by row. Those at the edges move inwards, and are smaller only if the image is."""
    step = side - int(overlap * side)
    xs, ys = ([*range(0, length - side, step), max(length - side, 0)] for length in size)
    return [Window(x, y, min(x + side, size[0]), min(y + side, size[1])) for y in ys for x in xs]


def least_side(settings: Settings) -> float | None:
    """`min_box` in the pixels of an image that is cut into tiles, and else as it is."""
    if not (settings.tile and settings.min_box):
        return settings.min_box
    return settings.min_box / math.sqrt(math.prod(Fit.of(settings).geometry((settings.tile,) * 2).scale))


def joined(size: Size, tiles: Iterable[tuple[Window, np.ndarray]], fill: int) -> np.ndarray | None:
    """From tiles that come in any order. Each pixel is taken from the one in which it lies furthest from a seam."""
    whole, done = None, list[Window]()
    for window, pixels in tiles:
        whole = np.full((size[1], size[0], *pixels.shape[2:]), fill, pixels.dtype) if whole is None else whole
        own = np.ones(pixels.shape[:2], bool)
        for other in done:
            if (shared := _shared(window, other)) is not None:
                within = Window(*np.subtract(shared, window[:2] * 2).tolist())
                own[within.slices] &= _depth(window, shared) > _depth(other, shared)
        np.copyto(whole[window.slices], pixels, where=own if pixels.ndim == 2 else own[..., None])
        done.append(window)
    return whole


def _shared(one: Window, other: Window) -> Window | None:
    shared = Window(*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:]))
    return shared if min(shared.size) > 0 else None


def _depth(window: Window, part: Window) -> np.ndarray:
    """For each pixel of the part, a number that grows towards the window's centre, and is the same for no two tiles."""
    xs, ys = (
        np.abs(np.arange(part[axis], part[axis + 2], dtype=np.float32) - (window[axis] + window[axis + 2]) / 2 + 0.25)
        for axis in (0, 1)
    )
    return -(ys[:, None] + xs)


def tiny_warning(tiny: int, objects: int, remedy: str) -> list[str]:
    """`tiny` counts those that `are_tiny`."""
    if 2 * tiny <= objects:
        return []
    return [f"The resize leaves {tiny:,} of {objects:,} objects under {FEW_PIXELS} pixels long. {remedy}"]


def are_tiny(boxes: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    """For boxes (N, 4) that have been scaled, whether that has made them so."""
    return ((boxes[:, 2:] - boxes[:, :2]).max(1) < FEW_PIXELS) & (np.asarray(scales) <= 0.5)
