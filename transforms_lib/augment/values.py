"""Transforms that change the values of pixels and leave them where they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from transforms_lib.augment.base import Transform
from transforms_lib.augment.targets import Target
from transforms_lib.images.to_rgb import to_rgb

_EIGHT_BIT_MODES = ("L", "LA", "P", "RGB", "YCbCr", "RGBA", "CMYK")
_UNSCALED_MODES = ("1", "I", "I;16", "F")


@dataclass
class ToRGB(Transform):
    """A Pillow image of any mode to RGB, as the converter does it."""

    def apply(self, image: Image.Image, target: Target | None) -> tuple[Image.Image, Target | None]:
        _require_pillow(image, self)
        return to_rgb(image), target


@dataclass(repr=False)
class ToTensor(Transform):
    """A Pillow image to a C×H×W array. Modes of 8 bits are scaled to 0-1, unless `dtype` is an integer."""

    dtype: DTypeLike = np.float32

    def __repr__(self) -> str:
        return f"ToTensor(dtype={np.dtype(self.dtype).name!r})"

    def apply(self, image: Image.Image, target: Target | None) -> tuple[np.ndarray, Target | None]:
        _require_pillow(image, self)
        if image.mode not in _EIGHT_BIT_MODES + _UNSCALED_MODES:
            raise TypeError(f"ToTensor does not take mode {image.mode}. Put ToRGB() before it.")
        values = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(self.dtype, order="C")
        if image.mode in _EIGHT_BIT_MODES and values.dtype.kind == "f":
            values /= 255
        return values, target


@dataclass
class Normalize(Transform):
    """(values - mean) / std on floats of shape (..., C, H, W). A bare number serves all channels."""

    mean: float | Sequence[float]
    std: float | Sequence[float]
    inplace: bool = False

    def __post_init__(self) -> None:
        if not np.all(self.std):
            raise ValueError(f"std={self.std!r} has a zero, which nothing can be divided by.")

    def apply(self, image: np.ndarray, target: Target | None) -> tuple[np.ndarray, Target | None]:
        if not isinstance(image, np.ndarray) or image.dtype.kind != "f":
            found = f"{image.dtype} values" if isinstance(image, np.ndarray) else type(image).__name__
            raise TypeError(f"Normalize takes a numpy array of floats, not {found}. Put ToTensor() before it.")
        if image.ndim < 3:
            raise ValueError(f"Normalize takes shape (..., C, H, W), not {image.shape}. Add a channel axis.")
        mean, std = _by_channel("mean", self.mean, image), _by_channel("std", self.std, image)
        if not std.all():
            raise ValueError(f"std={self.std!r} rounds to zero in {image.dtype}. Use a wider type.")
        values = np.subtract(image, mean, out=image if self.inplace else None)
        values /= std
        return values, target


def _by_channel(name: str, numbers: float | Sequence[float], image: np.ndarray) -> np.ndarray:
    values = np.asarray(numbers, image.dtype)
    if values.ndim and values.size != image.shape[-3]:
        raise ValueError(
            f"{name} has {values.size} values, and shape {image.shape} has {image.shape[-3]} channels. "
            "Give one value for each channel of (..., C, H, W)."
        )
    return values.reshape(-1, 1, 1)


def _require_pillow(image: object, transform: Transform) -> None:
    if not isinstance(image, Image.Image):
        raise TypeError(f"{type(transform).__name__} takes a Pillow image, not {type(image).__name__}.")
