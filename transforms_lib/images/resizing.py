"""Pixels through a geometry, exactly as Pillow resizes them."""

import numpy as np
from PIL import Image

from transforms_lib.images.geometry import Geometry

VOID = 255  # the class of a pixel that has none, such as padding


def grey_level(fill: float) -> int:
    return int(fill + 0.5)


def to_rgb(image: Image.Image) -> Image.Image:
    """As Pillow converts, except that 16-bit grey is scaled where Pillow would clip it to white."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257 + 0.5).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # the same colours, without Pillow's warning
    return image if image.mode == "RGB" else image.convert("RGB")


def resize(image: Image.Image, geometry: Geometry, interpolation: str) -> np.ndarray:
    """The image at the geometry's scaled size, ready for `Geometry.place`."""
    return np.asarray(image.resize(geometry.scaled, Image.Resampling[interpolation.upper()]))


def map_mask(mask: np.ndarray, geometry: Geometry, fill: int = 0) -> np.ndarray:
    """A uint8 mask (H, W) through the geometry, by nearest neighbour."""
    if mask.shape[::-1] != geometry.scaled:
        mask = resize(Image.fromarray(mask), geometry, "nearest")
    return geometry.place(mask, fill)
