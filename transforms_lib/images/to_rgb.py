"""Any pixels to 8-bit RGB, with a word on what that loses: values outside a range, and transparency."""

import dataclasses

import numpy as np
from PIL import Image

from transforms_lib.settings.conversion import Settings

Range = tuple[float, float]
DIM = 1 / 16  # of the range, as 12 bits fill of 16
WHITE = 255
GROUNDS = (WHITE, 0, 128)  # for what is transparent, the most usual first
_LEAST_CONTRAST, _LEAST_SHOWN = 32, 0.25  # in levels; and the share of a picture that must have as much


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


def with_transparency(image: Image.Image) -> Image.Image | None:
    """RGBA, if some of it is transparent."""
    colors = image.convert("RGBA") if image.has_transparency_data else None
    return colors if colors and colors.getchannel("A").getextrema()[0] != 255 else None


def hides(ground: int, colors: Image.Image) -> bool:
    """Whether an RGBA picture would be lost against this grey."""
    step = 1 + max(colors.size) // 512
    values = np.asarray(colors)[::step, ::step].astype(np.int16)
    alpha, stands_out = values[..., 3], np.abs(values[..., :3] - ground).max(axis=2) >= _LEAST_CONTRAST
    return bool(alpha[stands_out].sum() < _LEAST_SHOWN * alpha.sum())


@dataclasses.dataclass
class Flattening:
    """For one image."""

    pixel_range: Range | None = None
    background: int | str | None = None  # as the setting, where None leaves it to `usual_ground`
    usual_ground: int = WHITE  # for any image that shows against it
    repairs: dict[str, str] = dataclasses.field(default_factory=dict)  # the detail of each reason

    @classmethod
    def of(cls, settings: Settings, pixel_range: Range | None, ground: int | None) -> "Flattening":
        """With what was decided for the image's source."""
        return cls(settings.pixel_range or pixel_range, settings.background, WHITE if ground is None else ground)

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
        elif most - least <= DIM * (high - low):
            fault = "fill at most a sixteenth of"
        else:
            return
        self.repairs["pixel_range"] = f"values from {least:g} to {most:g} {fault} the range {low:g} to {high:g}"

    def opaque(self, image: Image.Image) -> Image.Image:
        """RGB."""
        if (colors := with_transparency(image)) is None:
            return to_rgb(image)
        if self.background == "none":
            self.repairs["alpha_dropped"] = "what was transparent now shows the colour beneath"
            return to_rgb(image)
        if self.background is None and not colors.getchannel("A").getbbox():
            self.repairs["alpha_ignored"] = "all of it was transparent, so it shows the colours beneath"
            return to_rgb(image)
        level = self._ground_for(colors) if self.background is None else int(self.background)
        return Image.alpha_composite(Image.new("RGBA", image.size, (level, level, level, 255)), colors).convert("RGB")

    def _ground_for(self, colors: Image.Image) -> int:
        level = next((each for each in (self.usual_ground, *GROUNDS) if not hides(each, colors)), self.usual_ground)
        if level != self.usual_ground:
            self.repairs["other_background"] = f"it lies on {level}, as it would not show on {self.usual_ground}"
        return level
