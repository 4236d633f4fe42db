"""Any pixels to 8-bit RGB, with a word on what that loses: values outside a range, and transparency."""

import dataclasses

import numpy as np
from PIL import Image

Range = tuple[float, float]
_DIM = 1 / 16  # of the range, as 12 bits fill of 16


def full_range(values: np.ndarray) -> Range:
    return (0, 1) if values.dtype.kind == "f" else (0, 65535)


def to_8_bits(values: np.ndarray, pixel_range: Range | None = None) -> Image.Image:
    """NaN is black."""
    low, high = pixel_range or full_range(values)
    levels = (np.nan_to_num(values.astype(np.float64), copy=False, nan=low).clip(low, high) - low) * (
        255 / (high - low)
    )
    return Image.fromarray((levels + 0.5).astype(np.uint8))


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def to_rgb(image: Image.Image) -> Image.Image:
    """As Pillow converts, except that 16-bit and float grey are scaled where Pillow would clip them."""
    if is_deep_grey(image):
        image = to_8_bits(np.asarray(image))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # the same colours, without Pillow's warning
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclasses.dataclass
class Flattening:
    """For one image."""

    pixel_range: Range | None = None
    background: int | None = None
    repairs: dict[str, str] = dataclasses.field(default_factory=dict)  # the detail of each reason

    def scaled(self, values: np.ndarray) -> Image.Image:
        """Integers or floats (H, W), (H, W, 3), or (H, W, 4) with alpha."""
        colors = values[..., :3] if values.ndim == 3 else values
        self.check_range(colors)
        image = to_8_bits(colors, self.pixel_range)
        if colors.shape != values.shape:
            image.putalpha(to_8_bits(values[..., 3]))
        return image

    def check_range(self, values: np.ndarray) -> None:
        low, high = self.pixel_range or full_range(values)
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        least, most = (float(finite.min()), float(finite.max())) if finite.size else (low, low)
        slack = (high - low) / 510  # which rounds to the same grey
        if least < low - slack or most > high + slack:
            fault = "were clipped to"
        elif finite.size < values.size:
            fault = "with NaN or infinity, which were clipped to"
        elif most - least <= _DIM * (high - low):
            fault = "fill at most a sixteenth of"
        else:
            return
        self.repairs["pixel_range"] = f"values from {least:g} to {most:g} {fault} the range {low:g} to {high:g}"

    def opaque(self, image: Image.Image) -> Image.Image:
        """RGB."""
        if not image.has_transparency_data or (colors := image.convert("RGBA")).getchannel("A").getextrema()[0] == 255:
            return to_rgb(image)
        if self.background is None:
            self.repairs["alpha_dropped"] = "what was transparent now shows the colour beneath"
            return to_rgb(image)
        ground = Image.new("RGBA", image.size, (*[self.background] * 3, 255))
        return Image.alpha_composite(ground, colors).convert("RGB")
