"""Transforms that move pixels, and the target with them. They take a Pillow image or an H×W×C array.

The random ones draw from Python's `random`, which the loaders seed.
"""

import math
import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from transforms_lib.augment import targets
from transforms_lib.augment.base import Transform
from transforms_lib.augment.targets import Target
from transforms_lib.images import resizing
from transforms_lib.images.deferred import Deferred, Move
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.lazy_masks import LazyMasks
from transforms_lib.settings.conversion import INTERPOLATIONS

Picture = Image.Image | np.ndarray | Deferred
Sides = int | tuple[int, int]  # one side, or height and width

_ATTEMPTS = 10  # at a window that fits
_CHOICES = {"interpolation": INTERPOLATIONS, "align": ("top-left", "center"), "round": ("floor", "nearest")}
TILES = 4
_CENTRES = 0.3, 0.7  # as shares of a side


class Geometric(Transform):
    """A transform that scales, crops and pads."""

    size: Sides
    interpolation: str = "bilinear"
    fill: float = 0

    def __post_init__(self) -> None:
        self._wanted = width_and_height(self.size)
        for name, choices in _CHOICES.items():
            if getattr(self, name, choices[0]) not in choices:
                raise ValueError(f"{name}={getattr(self, name)!r} is not known. Give one of: {', '.join(choices)}.")

    @abstractmethod
    def geometry(self, source: Size) -> Geometry: ...

    def plan(self, source: Size) -> list[Geometry]:
        """The moves, in turn. They are drawn before any pixel is needed, so a loader can decode only those it will."""
        return [self.geometry(source)]

    def apply(self, image: Picture, target: Target | None) -> tuple[Picture, Target | None]:
        for geometry in self.plan(_size_of(image)):
            image, target = self.moved(image, geometry), target and targets.move(target, geometry)
        return image, target

    def moved(self, image: Picture, geometry: Geometry) -> Picture:
        fill = resizing.grey_level(self.fill)
        if isinstance(image, Deferred):
            return image.moved(Move(geometry, self.interpolation, fill))
        return _like(image, geometry.place(_scaled(image, geometry, self.interpolation), fill))


@dataclass
class Resize(Geometric):
    """Stretch to (height, width), or bring the shorter side to one number."""

    size: Sides
    interpolation: str = "bilinear"

    def geometry(self, source: Size) -> Geometry:
        return Fit("shortest" if isinstance(self.size, Integral) else "stretch", self._wanted).geometry(source)


@dataclass
class Letterbox(Geometric):
    """Fit the whole image into `size` and pad the rest, as `--resize letterbox` does."""

    size: Sides
    align: str = "top-left"
    fill: float = 127.5
    round: str = "floor"
    interpolation: str = "bilinear"

    def geometry(self, source: Size) -> Geometry:
        return Fit("letterbox", self._wanted, self.align, self.round).geometry(source)


@dataclass
class CenterCrop(Geometric):
    """Cut at offset ceil((side - size) / 2), as `--crop` does. A smaller image is padded."""

    size: Sides
    fill: float = 0

    def geometry(self, source: Size) -> Geometry:
        return Fit().geometry(source).center_cropped(self._wanted)


@dataclass
class RandomCrop(Geometric):
    """Cut anywhere. Along a side that is too short, the image lands anywhere in the padding."""

    size: Sides
    fill: float = 0

    def geometry(self, source: Size) -> Geometry:
        spare = source[0] - self._wanted[0], source[1] - self._wanted[1]
        left, top = (random.randint(min(room, 0), max(room, 0)) for room in spare)
        return Fit().geometry(source).cropped(left, top, self._wanted)


@dataclass
class RandomResizedCrop(Geometric):
    """Cut a window of a random share of the area and a random shape, and stretch it to `size`."""

    size: Sides
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)  # of width to height
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limits in (("scale", self.scale), ("ratio", self.ratio)):
            if np.shape(limits) != (2,) or not 0 < limits[0] <= limits[1] < math.inf:
                raise ValueError(f"{name}={limits!r} is not a range. Give two positive numbers, the lower first.")

    def geometry(self, source: Size) -> Geometry:
        """Of the window. Where none of the drawn shapes fits, it is the largest central one of an allowed shape."""
        whole = Fit().geometry(source)
        for _ in range(_ATTEMPTS):
            area = math.prod(source) * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= source[0] and 0 < height <= source[1]:
                left, top = random.randint(0, source[0] - width), random.randint(0, source[1] - height)
                return whole.cropped(left, top, (width, height))
        width, height = round(source[1] * self.ratio[1]), round(source[0] / self.ratio[0])
        return whole.center_cropped((min(source[0], max(width, 1)), min(source[1], max(height, 1))))

    def plan(self, source: Size) -> list[Geometry]:
        window = self.geometry(source)
        return [window, Fit("stretch", self._wanted).geometry(window.canvas)]


@dataclass
class RandomHorizontalFlip(Transform):
    """Mirror with probability `p`. Left and right keypoints swap places."""

    p: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"p={self.p!r} is not a probability. Give a number from 0 to 1.")

    def apply(self, image: Picture, target: Target | None) -> tuple[Picture, Target | None]:
        size = _size_of(image)
        if random.random() >= self.p:
            return image, target
        return _mirrored(image), target and targets.mirror(target, size)


def width_and_height(size: Any) -> Size:
    sides = [size, size] if np.ndim(size) == 0 else list(size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise ValueError(f"{size!r} is not a size. Give a positive whole number, or (height, width).")
    return int(sides[1]), int(sides[0])


def _mirrored(image: Picture) -> Picture:
    if isinstance(image, Deferred):
        return image.mirrored()
    return image[:, ::-1] if isinstance(image, np.ndarray) else ImageOps.mirror(image)


def _size_of(image: Picture) -> Size:
    if isinstance(image, Image.Image | Deferred):
        return image.size
    if isinstance(image, np.ndarray) and (image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4)):
        return image.shape[1], image.shape[0]
    raise TypeError(
        f"Expected a Pillow image or an H×W×C array, got {type(image).__name__} {getattr(image, 'shape', '')}. "
        "Put geometric transforms before ToTensor."
    )


def _scaled(image: Image.Image | np.ndarray, geometry: Geometry, interpolation: str) -> np.ndarray:
    if geometry.scaled == geometry.source:
        return np.asarray(image)
    if isinstance(image, Image.Image):
        return resizing.resize(image, geometry, interpolation)
    if image.dtype == np.uint8 and image.shape[2:] in ((), (3,)):
        return resizing.resize(Image.fromarray(image), geometry, interpolation)
    planes = np.moveaxis(np.atleast_3d(image), 2, 0)  # Pillow holds other kinds only one channel at a time
    planes = planes.astype(np.float32) if image.dtype.kind == "f" else planes
    scaled = np.dstack([resizing.resize(Image.fromarray(plane), geometry, interpolation) for plane in planes])
    return scaled.astype(image.dtype).reshape(*geometry.scaled[::-1], *image.shape[2:])


def _like(original: Image.Image | np.ndarray, pixels: np.ndarray) -> Picture:
    if isinstance(original, np.ndarray):
        return pixels
    if original.mode == "1":
        return Image.fromarray(pixels)
    image = Image.frombytes(original.mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
    if palette := original.getpalette():
        image.putpalette(palette)
    return image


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
        joined["class_mask"] = np.min(class_masks, axis=0)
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
