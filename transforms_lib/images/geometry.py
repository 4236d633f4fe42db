"""The one map from source pixels to output pixels, for images, boxes, masks and keypoints alike.

Sizes are (width, height) and boxes are x1, y1, x2, y2. This module needs no image codec.
"""

import bisect
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from transforms_lib.records import Annotation
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.options import MAX_SIDE

Size = tuple[int, int]

_LEAST_FILLED = 0.75  # of the wanted pixels, by a bucket


def _whole(value: float) -> Any:
    """Less the dust of 32 bits. Only a tile that was resized has a true fraction."""
    return round(value) if abs(value - round(value)) < 0.01 else value


class Geometry(NamedTuple):
    """Scale the source to `scaled`, then put its top-left corner at `offset` on a `canvas`.

    Pixels go through a geometry of whole numbers. One that sums up several steps may have fractions, and a
    negative width if it mirrors; it serves to map points and boxes, there and back.
    """

    source: Size
    scaled: Size
    offset: tuple[int, int]
    canvas: Size

    @classmethod
    def of(cls, record: Annotation) -> "Geometry":
        """That through which a stored record went."""
        width, height = record.source_width, record.source_height
        scaled = _whole(record.scale[0] * width), _whole(record.scale[1] * height)
        offset = _whole(record.offset[0]), _whole(record.offset[1])
        return cls((width, height), scaled, offset, (record.width, record.height))

    @classmethod
    def from_array(cls, values: np.ndarray) -> "Geometry":
        scale_x, scale_y, x, y, width, height, canvas_width, canvas_height = np.ravel(values).tolist()
        canvas = int(canvas_width), int(canvas_height)
        return cls((width, height), (scale_x * width, scale_y * height), (x, y), canvas)

    def to_array(self) -> np.ndarray:
        """The eight numbers that a loader's target and a file of saved outputs hold."""
        return np.array([*self.scale, *self.offset, *self.source, *self.canvas], np.float64)

    @property
    def scale(self) -> tuple[float, float]:
        return self.scaled[0] / self.source[0], self.scaled[1] / self.source[1]

    @property
    def content(self) -> tuple[int, int, int, int]:
        """The box of the canvas that shows the image, as opposed to padding. Empty where a crop shows only padding."""
        (x, y), (width, height) = self.offset, self.scaled
        left, top = min(max(x, 0), self.canvas[0]), min(max(y, 0), self.canvas[1])
        return left, top, max(left, min(x + width, self.canvas[0])), max(top, min(y + height, self.canvas[1]))

    @property
    def is_identity(self) -> bool:
        return self.source == self.scaled == self.canvas and self.offset == (0, 0)

    def cropped(self, left: int, top: int, size: Size) -> "Geometry":
        """Then cut a window from the canvas. Where it reaches past the image, that is padding."""
        return self._replace(offset=(self.offset[0] - left, self.offset[1] - top), canvas=size)

    def center_cropped(self, size: Size) -> "Geometry":
        left, top = (-((crop - side) // 2) for side, crop in zip(self.canvas, size, strict=True))  # ceiling
        return self.cropped(left, top, size)

    def mirrored(self, width: int) -> "Geometry":
        """Then flip an image of this width from left to right."""
        return self._replace(scaled=(-self.scaled[0], self.scaled[1]), offset=(width - self.offset[0], self.offset[1]))

    def then(self, other: "Geometry") -> "Geometry":
        """Then take the canvas through `other`."""
        width, height = np.multiply(self.scaled, other.scale).tolist()
        x, y = other.map_points(np.array(self.offset)).tolist()
        return Geometry(self.source, (width, height), (x, y), other.canvas)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Points (..., 2) in source pixels to output pixels."""
        return points * self.scale + self.offset

    def map_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes (N, 4) in source pixels to output pixels, unclipped."""
        return self.map_points(boxes.reshape(-1, 2, 2)).reshape(-1, 4)

    def unmap_points(self, points: np.ndarray) -> np.ndarray:
        return (points - self.offset) / self.scale

    def unmap_boxes(self, boxes: np.ndarray, clip: bool = True) -> np.ndarray:
        """Boxes (N, 4) in output pixels back to source pixels: clipped to the source, and none removed."""
        corners = self.unmap_points(boxes.reshape(-1, 2, 2))
        first, second = corners[:, 0], corners[:, 1]
        unmapped = np.hstack([np.minimum(first, second), np.maximum(first, second)])
        return unmapped.clip(0, self.source * 2) if clip else unmapped

    def unmap_mask(self, mask: np.ndarray, fill: int = 0) -> np.ndarray:
        """A mask (H, W) of the canvas back to the source's size, by nearest neighbour. What was cut off is `fill`."""
        columns, rows = (
            np.floor((np.arange(side) + 0.5) * scale + offset).astype(int).clip(-1, limit)
            for side, scale, offset, limit in zip(self.source, self.scale, self.offset, self.canvas, strict=True)
        )
        return np.pad(mask, 1, constant_values=fill)[rows + 1][:, columns + 1]

    def clip_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes (N, 4) in output pixels, clipped to the content. One that is outside it is left empty."""
        left, top, right, bottom = self.content
        return np.minimum(np.maximum(boxes, (left, top, left, top)), (right, bottom, right, bottom))

    def map_keypoints(self, keypoints: np.ndarray) -> np.ndarray:
        """Keypoints (..., 3) of x, y, visibility. One that is unlabelled or leaves the content is all 0."""
        left, top, right, bottom = self.content
        points = self.map_points(keypoints[..., :2])
        slack = 1e-6  # a point on the far edge must not be lost to rounding
        inside = ((points >= (left, top)) & (points <= (right + slack, bottom + slack))).all(axis=-1)
        mapped = np.concatenate([np.minimum(points, (right, bottom)), keypoints[..., 2:]], axis=-1)
        return np.where((inside & (keypoints[..., 2] > 0))[..., None], mapped, 0.0)

    def place(self, scaled: np.ndarray, fill: float | np.ndarray) -> np.ndarray:
        """Put pixels (H, W, ...) that already have the `scaled` size on the canvas."""
        left, top, right, bottom = self.content
        x, y = self.offset
        visible = scaled[top - y : bottom - y, left - x : right - x]
        if (right - left, bottom - top) == self.canvas:
            return visible
        canvas = np.full((self.canvas[1], self.canvas[0], *scaled.shape[2:]), fill, scaled.dtype)
        canvas[top:bottom, left:right] = visible
        return canvas


@functools.cache
def _buckets(pixels: int, step: int) -> list[Size]:
    """From the square to the widest. Each width has the greatest height that stays within `pixels`."""
    square = math.isqrt(pixels) // step * step
    wide = ((side, pixels // side // step * step) for side in range(square + step, MAX_SIDE + 1, step))
    return [(square, square), *(size for size in wide if math.prod(size) >= _LEAST_FILLED * pixels)]


def _nearest_bucket(source: Size, pixels: int, step: int) -> Size:
    """That which cuts off the least. An image on its side gets the same bucket on its side."""
    if source[0] < source[1]:
        height, width = _nearest_bucket((source[1], source[0]), pixels, step)
        return width, height
    buckets, ratio = _buckets(pixels, step), source[0] / source[1]
    wider = bisect.bisect_left(buckets, ratio, key=lambda size: size[0] / size[1])
    return min(buckets[max(wider - 1, 0) : wider + 1], key=lambda size: abs(math.log(size[0] / size[1] / ratio)))


class Fit(NamedTuple):
    """How images of any size are brought to the wanted one."""

    resize: str | None = None  # stretch, letterbox, longest, shortest or bucket
    size: Size | None = None
    align: str = "top-left"
    round: str = "floor"
    crop: int | None = None
    no_upscale: bool = False  # then a fit of a fixed size pads what is too small
    stride: int | None = None  # a letterbox then pads only to a multiple of this, as Ultralytics' does
    stride_pad: float = 0  # and by at least this many strides
    bucket_step: int = Settings.bucket_step

    @classmethod
    def of(cls, settings: Settings) -> "Fit":
        return cls(**{name: getattr(settings, name) for name in cls._fields if hasattr(settings, name)})

    @property
    def fixed_size(self) -> Size | None:
        """That of every image once it is fitted, or None where that depends on the image."""
        if self.crop:
            return self.crop, self.crop
        return self.size if self.resize in ("stretch", "letterbox") and not self.stride else None

    def geometry(self, source: Size, canvas: Size | None = None) -> Geometry:
        """`canvas` is for a letterbox that is padded as much as others of its batch."""
        if self.resize == "bucket" and self.size:
            return self._in_bucket(source, _nearest_bucket(source, math.prod(self.size), self.bucket_step))
        scaled = self._scaled(source)
        if self.no_upscale:
            scaled = min(scaled[0], source[0]), min(scaled[1], source[1])
        geometry = Geometry(source, scaled, (0, 0), scaled)
        if self.resize in ("stretch", "letterbox") and self.size:
            canvas = canvas or (self._padded(scaled, self.stride) if self.stride else self.size)
            spare = canvas[0] - scaled[0], canvas[1] - scaled[1]
            offset = (spare[0] // 2, spare[1] // 2) if self.align == "center" else (0, 0)
            geometry = Geometry(source, scaled, offset, canvas)
        return geometry.center_cropped((self.crop, self.crop)) if self.crop else geometry

    def _in_bucket(self, source: Size, bucket: Size) -> Geometry:
        """The image covers its bucket, and what stands out is cut off evenly. So there is no padding to learn."""
        if self.no_upscale and (source[0] < bucket[0] or source[1] < bucket[1]):
            step = self.bucket_step
            width, height = (max(step, min(sides) // step * step) for sides in zip(source, bucket, strict=True))
            return Fit().geometry(source).center_cropped((width, height))
        return Fit("shortest", bucket, round=self.round).geometry(source).center_cropped(bucket)

    def _padded(self, scaled: Size, stride: int) -> Size:
        width, height = (math.ceil(side / stride + self.stride_pad) * stride for side in scaled)
        return width, height

    def _scaled(self, source: Size) -> Size:
        if self.resize is None or self.size is None:
            return source
        if self.resize == "stretch":
            return self.size
        (width, height), (wanted_width, wanted_height) = source, self.size
        width_is_tighter = wanted_width * height <= wanted_height * width
        if width_is_tighter != (self.resize == "shortest"):
            return wanted_width, self._scale(height, wanted_width, width)
        return self._scale(width, wanted_height, height), wanted_height

    def _scale(self, side: int, wanted: int, other: int) -> int:
        """By the ratio that takes the `other` side to `wanted`."""
        if self.round == "ceil":  # in floats, as Ultralytics does, which then caps what lands just over
            return min(math.ceil(side * (wanted / other)), wanted if side <= other else MAX_SIDE)
        half = other if self.round == "nearest" else 0  # in integers, since a float can land just under a whole number
        return max(1, (2 * side * wanted + half) // (2 * other))
