"""Source images, read by their content and not by their name."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.images import jpeg, opening
from transforms_lib.images.geometry import Size
from transforms_lib.images.to_rgb import Flattening, is_deep_grey, with_transparency
from transforms_lib.settings.conversion import MOST_TILED_PIXELS
from transforms_lib.storage.prefetch import read_contents as read_contents
from transforms_lib.storage.prefetch import read_each

_HEADER_BYTES = 64 << 10
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TO_STORED = _TO_UPRIGHT | {6: _TO_UPRIGHT[8], 8: _TO_UPRIGHT[6]}


class SourceImage:
    """An image file whose header has been read. Any fault in it raises UnusableImageError."""

    def __init__(self, data: bytes, max_pixels: int, flattening: Flattening | None = None) -> None:
        if not data:
            raise UnusableImageError("corrupt_image", "is an empty file")
        self._data, self._max_pixels = opening.without_large_metadata(data), max_pixels
        self._flattening = flattening or Flattening()
        untagged_size = jpeg.untagged_size(data)
        refuse_if_larger(untagged_size or self._image.size, max_pixels)
        self.orientation = 1 if untagged_size else self._read_orientation()
        self.stored_size: Size = untagged_size or self._read_stored_size()
        self.format = "JPEG" if untagged_size else self._image.format
        self._is_plain_jpeg = bool(untagged_size) or (
            self.format in ("JPEG", "MPO") and self._image.mode in ("RGB", "L")
        )

    @cached_property
    def _image(self) -> ImageFile.ImageFile:
        with _decoder_errors():
            return opening.open_image(self._data, self._max_pixels)

    def _read_stored_size(self) -> Size:
        if isinstance(self._image, TiffImagePlugin.TiffImageFile):  # whose `size` is the upright one
            return self._image.tag_v2[ExifTags.Base.ImageWidth], self._image.tag_v2[ExifTags.Base.ImageLength]
        return self._image.size

    def _read_orientation(self) -> int:
        if self._image.format != "TIFF" and not self._image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
            return 1  # or a PNG is decoded to look
        try:
            with opening.tolerating():
                value = self._image.getexif().get(ExifTags.Base.Orientation, 1)
        except Exception:  # unreadable EXIF turns the image in no viewer either
            return 1
        return value if value in _TO_UPRIGHT else 1

    @property
    def upright_size(self) -> Size:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size

    def decode(self, turn: bool) -> Image.Image:
        """RGB. An image of 8 bits is exactly as Pillow reads it."""
        if self._is_plain_jpeg:
            jpeg.is_sound(self._data)  # raises for a cut that Pillow would hide
        with _decoder_errors():
            image = self._flattening.opaque(self._in_8_bits())
        return image.transpose(_TO_UPRIGHT[self.orientation]) if turn else image

    def decode_for_cutting(self, turn: bool) -> Image.Image | np.ndarray:
        """As `decode`, in the form that takes the least time and memory."""
        if self._is_plain_jpeg:
            pixels = jpeg.decode_to(self._data, self.stored_size, self.stored_size)
        else:
            pixels = opening.bare_pixels(self._image, self._data) if self.orientation == 1 else None
        return self.decode(turn) if pixels is None else _turned(pixels, self.orientation if turn else 1)

    @property
    def is_deep(self) -> bool:
        """Whether it has over 8 bits a channel."""
        return not self._is_plain_jpeg and (opening.is_deep(self._image, self._data) or is_deep_grey(self._image))

    @property
    def may_be_transparent(self) -> bool:
        return not self._is_plain_jpeg and self._image.has_transparency_data

    def extremes(self) -> tuple[float, float, bool]:
        """The least and the greatest finite value of an image that `is_deep`, and whether they are floats."""
        with _decoder_errors():
            is_color = opening.is_deep(self._image, self._data)
            values = opening.decode(self._data) if is_color else self._grey_values(self.as_stored())
        values = values[..., :3] if values.ndim == 3 else values
        finite = values[np.isfinite(values)]
        return (float(finite.min()), float(finite.max()), values.dtype.kind == "f") if finite.size else (0, 0, True)

    def transparent(self) -> Image.Image | None:
        """RGBA, if some of it is transparent."""
        with _decoder_errors():
            return with_transparency(self._in_8_bits())

    def _grey_values(self, image: Image.Image) -> np.ndarray:
        is_unsigned = getattr(self._image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,))[0] == 1
        return np.asarray(image).view(np.uint32) if image.mode == "I" and is_unsigned else np.asarray(image)

    def _in_8_bits(self) -> Image.Image:
        if opening.is_deep(self._image, self._data):
            return self._scaled_color(opening.decode(self._data))
        image = self.as_stored()
        if not is_deep_grey(image):
            return image
        values = self._grey_values(image)
        scaled = self._flattening.scaled(values)
        if "transparency" in image.info:
            scaled.putalpha(Image.fromarray(values != image.info["transparency"]))
        return scaled

    def _scaled_color(self, values: np.ndarray) -> Image.Image:
        if self._flattening.pixel_range or isinstance(self._image, opening.DeepTiff):
            return self._unturned(self._flattening.scaled(values))
        self._flattening.check_range(values[..., :3])
        return self.as_stored()

    def decode_quickly(self, size: Size, turn: bool) -> np.ndarray | None:
        """RGB pixels of this size that are close to Pillow's; None where there is no shortcut."""
        if not self._is_plain_jpeg:
            return None
        pixels = jpeg.decode_to(self._data, self.stored_size, size[::-1] if turn and self.orientation >= 5 else size)
        return np.ascontiguousarray(_turned(pixels, self.orientation)) if pixels is not None and turn else pixels

    def decode_roughly(self, least_side: int, top: float = 1) -> tuple[np.ndarray, tuple[float, float]]:
        """Small, upright RGB pixels of at least this share of the height; and the whole image's size at their scale."""
        width, height = self.upright_size
        if self._is_plain_jpeg and self.orientation == 1:
            factor = next(factor for factor in (8, 4, 2, 1) if factor == 1 or min(width, height) >= factor * least_side)
            rows = factor * math.ceil(height * top / factor)
            if (pixels := jpeg.decode_reduced(self._data, self.stored_size, factor, rows)) is not None:
                return pixels, (width / factor, height / factor)
        size, turn = (min(width, 2 * least_side), min(height, 2 * least_side)), self.orientation != 1
        pixels = self.decode_quickly(size, turn)
        return np.asarray(self.decode(turn).resize(size, Image.Resampling.BILINEAR)) if pixels is None else pixels, size

    def as_it_is(self, encoding: str, trust: bool) -> bytes | None:
        """The file itself, less any orientation tag, if it already is in this encoding."""
        if encoding == "jpeg" and self._is_plain_jpeg:
            if not trust and not jpeg.is_sound(self._data):
                self.as_stored()  # Pillow has the last word on a file that only draws a warning
            tagged = self.orientation != 1 or self.format == "MPO"
            return jpeg.without_metadata(self._data) if tagged else self._data
        if encoding == "png" and self.format == "PNG" and self.orientation == 1 and opening.is_8_bit_rgb(self._data):
            if not trust:
                self.as_stored()
            return None if "transparency" in self._image.info else self._data
        return None

    def as_stored(self) -> Image.Image:
        """In the file's own mode and orientation."""
        with _decoder_errors():
            opening.load(self._image)
        return self._unturned(self._image)

    def _unturned(self, image: Image.Image) -> Image.Image:
        """A TIFF is turned upright as it is decoded."""
        return (
            image.transpose(_TO_STORED[self.orientation]) if self.format == "TIFF" and self.orientation != 1 else image
        )


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view, so nothing is copied."""
    pixels = pixels.swapaxes(0, 1) if orientation >= 5 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def read_sizes(images: Sequence[storage.File | None]) -> Iterator[Size | None]:
    return read_each(read_size, images, _HEADER_BYTES)


def read_size(image: storage.File) -> Size:
    """Upright. It is 0 where it can't be read."""
    header = _read_header(image)
    return header.upright_size if header else (0, 0)


def read_headers(images: Sequence[storage.File | None]) -> Iterator[SourceImage | None]:
    """Images that may be cut short after their headers. None for one that can't be read."""
    return read_each(_read_header, images, _HEADER_BYTES)


def _read_header(image: storage.File) -> SourceImage | None:
    """From the start of the file, or from all of it where that is not enough."""
    for part in (replace(image, offset=image.offset or 0, size=min(image.size, _HEADER_BYTES)), image):
        with suppress(UnusableImageError, FileNotFoundError):
            return SourceImage(storage.content(part), MOST_TILED_PIXELS)
    return None


def refuse_if_larger(size: Size, max_pixels: int) -> None:
    if size[0] * size[1] > max_pixels:
        raise UnusableImageError("too_large", f"comes to {size[0]}x{size[1]}, over {max_pixels:,} pixels")


@contextmanager
def _decoder_errors() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnusableImageError("corrupt_image", "is not an image") from None
    except Image.DecompressionBombError:
        raise UnusableImageError("too_large", "comes to more pixels than --max-pixels allows") from None
    except (MemoryError, UnusableImageError):
        raise
    except Exception as error:  # Pillow's plugins raise all kinds, and the bytes are already in memory
        raise UnusableImageError("corrupt_image", f"does not decode ({error})") from None
