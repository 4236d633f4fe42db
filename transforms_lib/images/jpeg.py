"""The fast path for JPEG: decode at reduced scale, and copy without decoding."""

import math

import cv2
import numpy as np
import simplejpeg

from transforms_lib.errors import UnusableImageError
from transforms_lib.images.geometry import Size

cv2.setNumThreads(0)  # every core already has an image of its own

_APP1, _APP2, _START_OF_SCAN = 0xE1, 0xE2, 0xDA


def decode_to(data: bytes, stored: Size, wanted: Size) -> np.ndarray | None:
    """RGB pixels of the wanted size, or None if the file is unusual enough to leave to Pillow."""
    eighths = min(8, math.ceil(8 * max(wanted[0] / stored[0], wanted[1] / stored[1])))
    width, height = stored[0] * eighths / 8, stored[1] * eighths / 8
    shortcuts = eighths < 8  # their small errors vanish in the reduction
    pixels = _decode(
        data, min_width=math.ceil(width), min_height=math.ceil(height), fastdct=shortcuts, fastupsample=shortcuts
    )
    if pixels is None or pixels.shape[1::-1] == wanted:
        return pixels
    fx, fy = wanted[0] / width, wanted[1] / height
    if min(fx, fy) < 0.5:  # linear would alias
        return cv2.resize(pixels, wanted, interpolation=cv2.INTER_AREA)
    if pixels.shape[1::-1] != (math.ceil(width), math.ceil(height)):  # a tiny image, which other scales fit too
        return None
    # The decoder rounds its size up. Exact factors keep that part pixel from shifting the picture under its boxes.
    return cv2.resize(pixels, None, fx=fx, fy=fy, interpolation=cv2.INTER_LINEAR)[: wanted[1], : wanted[0]]


def is_sound(data: bytes) -> bool:
    """Whether every block decodes without complaint. The smallest grey scale does that at the least cost."""
    return _decode(data, colorspace="gray", min_width=1, min_height=1) is not None


def _decode(data: bytes, **options: object) -> np.ndarray | None:
    try:
        return simplejpeg.decode_jpeg(data, **options)
    except ValueError as error:
        if "premature end" in str(error).lower():  # Pillow would paint the rest grey if an end marker follows
            raise UnusableImageError("corrupt_image", f"is cut short ({error})") from None
        return None


def encode(pixels: np.ndarray, quality: int) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")


def without_metadata(data: bytes) -> bytes | None:
    """The same pixels with no EXIF, XMP or multi-picture segment; None if the segments can't be followed."""
    kept, position = [data[:2]], 2
    while position + 4 <= len(data) and data[position] == 0xFF != data[position + 1]:
        marker = data[position + 1]
        if marker == _START_OF_SCAN:
            return b"".join([*kept, data[position:]])
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        if marker != _APP1 and not (marker == _APP2 and data.startswith(b"MPF\0", position + 4)):
            kept.append(data[position:end])
        position = end
    return None
