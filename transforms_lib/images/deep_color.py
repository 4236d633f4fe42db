"""Colour of over 8 bits a channel, which OpenCV reads whole. Pillow keeps only the top byte, or can't read it."""

from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from transforms_lib.images import png

_Tag = ExifTags.Base
_BIG_TIFF = 43


class DeepTiff(ImageFile.ImageFile):
    """The header of a TIFF that Pillow has no mode for, such as RGB in floats. Its pixels come out upright."""

    format = "deep TIFF"

    def _open(self) -> None:
        assert self.fp
        header = self.fp.read(8)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header + self.fp.read(8) if _BIG_TIFF in header[2:4] else header)
        self.fp.seek(tags.next)
        tags.load(self.fp)
        if not _is_deep_tiff(tags):
            raise Image.UnidentifiedImageError
        size = tags[_Tag.ImageWidth], tags[_Tag.ImageLength]
        self._size, self._mode = size[::-1] if tags.get(_Tag.Orientation) in (5, 6, 7, 8) else size, "RGB"


def _is_deep_tiff(tags: Any) -> bool:
    """Grey or RGB, with a pixel's channels together."""
    channels = tags.get(_Tag.SamplesPerPixel, 1)
    is_plain = (tags.get(_Tag.PhotometricInterpretation), channels) in ((1, 1), (2, 3), (2, 4))
    return is_plain and max(tags.get(_Tag.BitsPerSample, (1,))) >= 16 and tags.get(_Tag.PlanarConfiguration, 1) == 1


def is_deep(image: Image.Image, data: bytes) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.mode.startswith("RGB") and _is_deep_tiff(image.tag_v2)
    return isinstance(image, DeepTiff) or (image.mode.startswith("RGB") and png.has_16_bits(data))


def decode(data: bytes) -> np.ndarray:
    """(H, W), or (H, W, C) in the order R, G, B, A. A TIFF is turned upright, as Pillow turns it."""
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its samples can't be read")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]
