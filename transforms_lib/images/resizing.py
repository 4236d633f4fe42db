"""Pixels through a geometry, exactly as Pillow resizes them."""

import zlib

import numpy as np
from PIL import Image

from transforms_lib.images.geometry import Geometry

VOID = 255  # the class of a pixel that has none, such as padding
WIDE_VOID = 65_535  # the same in a mask of 16 bits


def void_for(is_wide: object) -> int:
    return WIDE_VOID if is_wide else VOID


def void_of(mask: np.ndarray) -> int:
    return void_for(mask.dtype == np.uint16)


def mask_sum(mask: np.ndarray | None) -> int | None:
    return None if mask is None else zlib.crc32(np.ascontiguousarray(mask).data)


def grey_level(fill: float) -> int:
    return int(fill + 0.5)


def resize(image: Image.Image, geometry: Geometry, interpolation: str) -> np.ndarray:
    """The image at the geometry's scaled size, ready for `Geometry.place`."""
    return np.asarray(image.resize(geometry.scaled, Image.Resampling[interpolation.upper()]))


def map_mask(mask: np.ndarray, geometry: Geometry, fill: int = 0) -> np.ndarray:
    """A mask (H, W) through the geometry, by nearest neighbour."""
    if mask.shape[::-1] != geometry.scaled:
        mask = resize(Image.fromarray(mask), geometry, "nearest")
    return geometry.place(mask, fill)
