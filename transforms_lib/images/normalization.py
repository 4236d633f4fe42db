"""From 8-bit RGB to the numbers that a network takes."""

import msgspec
import numpy as np

from transforms_lib.settings.conversion import Settings


class Normalization(msgspec.Struct, frozen=True):
    """(pixel / divisor - mean) / std, after reversing the channels if `bgr`."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    bgr: bool = False
    divisor: float = 255.0

    @classmethod
    def of(cls, settings: Settings) -> "Normalization":
        if settings.normalize:
            return _NAMED[settings.normalize]
        return cls(settings.mean or cls().mean, settings.std or cls().std, settings.bgr)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """RGB (..., 3) on the 0-255 scale to float32."""
        ordered = pixels[..., ::-1] if self.bgr else pixels
        scaled = ordered.astype(np.float32) / np.float32(self.divisor)
        return (scaled - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Normalised values (..., 3) back to 8-bit RGB, exactly. Pixels that are so already stay as they are."""
        if values.dtype == np.uint8:
            return values
        pixels = (values.astype(np.float32) * self.std + self.mean) * self.divisor
        return np.rint(pixels[..., ::-1] if self.bgr else pixels).clip(0, 255).astype(np.uint8)


_NAMED = {
    "imagenet": Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "vgg": Normalization((103.939, 116.779, 123.68), bgr=True, divisor=1.0),
}
