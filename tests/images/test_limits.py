"""Our limit on pixels holds, and Pillow's stays the rest of the process's own."""

import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from transforms_lib.errors import UnusableImageError
from transforms_lib.images.decoding import SourceImage
from transforms_lib.images.encoding import decode_stored

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def saved(format, mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue(), np.asarray(Image.open(file).convert("RGB"))


def test_importing_leaves_pillow_alone():
    check = """
import warnings
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
import transforms_lib.images.decoding
assert Image.MAX_IMAGE_PIXELS == limit and "PIL" not in repr(warnings.filters)
"""
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pillows_limit", [100, 2000], ids=["refuses", "warns"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000"])
def test_our_limit_decides_in_every_thread(monkeypatch, format, pillows_limit):
    data, expected = saved(format, disposal=2)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    filters = list(warnings.filters)

    with ThreadPoolExecutor(4) as threads:
        decoded = list(threads.map(lambda _: SourceImage(data, 2400).decode(turn=False), range(16)))
    with pytest.raises(UnusableImageError, match="comes to 60x40"):
        SourceImage(data, 2399)

    assert all(np.array_equal(image, expected) for image in decoded)
    assert (pillows_limit, filters) == (Image.MAX_IMAGE_PIXELS, warnings.filters)


def test_a_stored_image_over_pillows_limit_loads(monkeypatch):
    data, expected = saved("PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)

    np.testing.assert_array_equal(decode_stored(data, "png", (60, 40)), expected)
