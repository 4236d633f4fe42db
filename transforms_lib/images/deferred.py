"""An image that is not decoded yet, and the moves that its pixels will make. `batch_decoder` carries them out.

Labels follow the same moves at once, so they need no pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transforms_lib.images.geometry import Geometry, Size

# The filters that a device has, as arguments of torch's `interpolate`.
FILTERS: dict[str, dict[str, str | bool]] = {
    "nearest": {"mode": "nearest-exact"},
    "bilinear": {"mode": "bilinear", "antialias": True},
    "bicubic": {"mode": "bicubic", "antialias": True},
    "opencv-linear": {"mode": "bilinear"},
    "align-corners": {"mode": "bilinear", "align_corners": True},
}


class Move(NamedTuple):
    geometry: Geometry
    interpolation: str = "bilinear"
    fill: int = 0
    then_mirrors: bool = False


@dataclass(frozen=True, eq=False)
class Deferred:
    content: bytes | np.ndarray  # a JPEG file, or the H×W×3 pixels of any other
    stored: Size
    moves: tuple[Move, ...] = ()
    factor: int = 1  # by which it may be reduced as it is decoded

    @classmethod
    def of_pixels(cls, pixels: np.ndarray) -> "Deferred":
        return cls(pixels, (pixels.shape[1], pixels.shape[0]))

    @property
    def size(self) -> Size:
        return self.moves[-1].geometry.canvas if self.moves else self.stored

    def moved(self, move: Move) -> "Deferred":
        return Deferred(self.content, self.stored, (*self.moves, move), self.factor)

    def cropped(self, left: int, top: int, size: Size) -> "Deferred":
        """Where the window reaches past the image, that is black."""
        return self.moved(Move(Geometry(self.size, self.size, (-left, -top), size)))

    def mirrored(self) -> "Deferred":
        return self.moved(Move(Geometry(self.size, self.size, (0, 0), self.size), then_mirrors=True))
