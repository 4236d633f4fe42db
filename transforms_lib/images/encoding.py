"""Pixels to stored bytes, and back.

A stored image has passed `max_pixels`, so it is opened by its format's class, without `Image.open`'s lower limit.
"""

import io

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin, PngImagePlugin

from transforms_lib.images.geometry import Size

DTYPES: dict[str, np.dtype] = {"raw": np.dtype("u1"), "float16": np.dtype("<f2"), "float32": np.dtype("<f4")}
FLOAT_ENCODINGS = ("float16", "float32")


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)  # level 6 is twice the time for 3% less
    return buffer.getvalue()


def decode_png(data: bytes) -> np.ndarray:
    return np.asarray(PngImagePlugin.PngImageFile(io.BytesIO(data)))


def decode_stored(data: bytes, encoding: str, size: Size) -> np.ndarray:
    """H×W×3: uint8 RGB, or the normalised values of a float encoding."""
    if encoding in DTYPES:
        return np.frombuffer(data, DTYPES[encoding]).reshape(size[1], size[0], 3)
    if encoding == "png":
        return decode_png(data)
    try:
        return simplejpeg.decode_jpeg(data)
    except ValueError:  # a copied file may be one that only Pillow takes
        return np.asarray(JpegImagePlugin.JpegImageFile(io.BytesIO(data)).convert("RGB"))


def as_ppm(pixels: np.ndarray) -> bytes:
    """RGB pixels as an image file, which is those and a line before them."""
    return b"P6 %d %d 255\n" % pixels.shape[1::-1] + pixels.tobytes()
