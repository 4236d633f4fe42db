"""The fast path for JPEG: decode at reduced scale, and copy without decoding."""

import math
import struct
from collections.abc import Iterator

import cv2
import numpy as np
import simplejpeg

from transforms_lib.errors import UnusableImageError
from transforms_lib.images.geometry import Size

cv2.setNumThreads(0)  # every core already has an image of its own

_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_APP1, _APP2, _START_OF_SCAN = 0xE1, 0xE2, 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive


def decode_to(data: bytes, stored: Size, wanted: Size) -> np.ndarray | None:
    """RGB pixels of the wanted size, or None if the file is unusual enough to leave to Pillow."""
    eighths = math.ceil(8 * max(wanted[0] / stored[0], wanted[1] / stored[1]))
    eighths = eighths if eighths < 6 else 8  # 6/8 and 7/8 lack SIMD, and take a third longer than full scale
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


def decode_reduced(data: bytes, stored: Size, factor: int, rows: int, exact: bool = False) -> np.ndarray | None:
    """RGB pixels of the first `rows` at least, made smaller by 1, 2, 4 or 8. The rest of a baseline file is skipped."""
    frame = next((start for marker, start, _ in _segments(data) if marker == _FRAMES[0]), None)
    rows = stored[1] if frame is None else min(rows, stored[1])
    if frame is not None and rows < stored[1]:
        data = b"".join([data[: frame + 5], rows.to_bytes(2), data[frame + 7 :]])
    width, height = math.ceil(stored[0] / factor), math.ceil(rows / factor)
    pixels = _decode(data, min_width=width, min_height=height, fastupsample=not exact, strict=rows == stored[1])
    return pixels if pixels is not None and pixels.shape[:2] == (height, width) else None


def is_sound(data: bytes) -> bool:
    """Whether every block decodes without complaint. The smallest grey scale does that at the least cost."""
    return _decode(data, colorspace="gray", min_width=1, min_height=1) is not None


def is_plain(data: bytes, size: Size) -> bool:
    """Whether it is a whole grey or YCbCr file of this size, which every decoder reads alike."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # the second is for an unusual subsampling
        return False
    return (width, height) == size and colours in ("Gray", "YCbCr") and data.endswith(_END_OF_IMAGE)


def _decode(data: bytes, **options: object) -> np.ndarray | None:
    try:
        return simplejpeg.decode_jpeg(data, **options)
    except ValueError as error:
        # Pillow would paint the rest grey if an end marker follows. Only libjpeg's words tell a cut from lesser faults.
        if "premature end" in str(error).lower():
            raise UnusableImageError("corrupt_image", f"is cut short ({error})") from None
        return None


def encode(pixels: np.ndarray, quality: int) -> bytes:
    has_whole_rows = pixels.strides[1:] == (3, 1) and pixels.strides[0] >= 3 * pixels.shape[1]  # as a tile's view has
    return simplejpeg.encode_jpeg(
        pixels if has_whole_rows else np.ascontiguousarray(pixels), quality, colorsubsampling="420"
    )


def untagged_size(data: bytes) -> Size | None:
    """The size of an ordinary grey or colour JPEG with no metadata to heed, at a tenth of Pillow's cost."""
    size = None
    for marker, start, _ in _segments(data):
        if _is_metadata(data, marker, start):
            return None
        if marker in _FRAMES and len(data) >= start + 10:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, start + 4)
            size = (width, height) if bits == 8 and channels in (1, 3) and width and height and not size else None
        if marker == _START_OF_SCAN:
            return size
    return None


def without_metadata(data: bytes) -> bytes | None:
    """The same pixels with no EXIF, XMP or multi-picture segment; None if the segments can't be followed."""
    kept = [_START_OF_IMAGE]
    for marker, start, end in _segments(data):
        if marker == _START_OF_SCAN:
            return b"".join([*kept, data[start:]])
        if not _is_metadata(data, marker, start):
            kept.append(data[start:end])
    return None


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each, for as long as they follow one another."""
    start = 2 if data.startswith(_START_OF_IMAGE) else len(data)
    while start + 4 <= len(data) and data[start] == 0xFF != data[start + 1]:
        end = start + 2 + (data[start + 2] << 8 | data[start + 3])
        yield data[start + 1], start, end
        start = end


def _is_metadata(data: bytes, marker: int, start: int) -> bool:
    return marker == _APP1 or (marker == _APP2 and data.startswith(b"MPF\0", start + 4))
