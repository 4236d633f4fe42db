"""Opens images with Pillow under our own limit on pixels, which is higher than Pillow's by default.

Pillow's limit and Python's warning filters belong to the whole process. So they are changed only while a header is
read or a TIFF is decoded, and the limit only for an image that is over it.
"""

import contextlib
import io
import threading
import warnings
from collections.abc import Iterator

from PIL import Image, ImageFile

# Not all that Pillow knows: EPS, for one, would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_ALLOCATING_SIGNATURES = (b"GIF8", b"RIFF")  # Pillow makes room for a GIF's or a WebP's pixels as it opens one
_LARGEST_WEBP = 1 << 28
_changing = threading.RLock()


def open_image(data: bytes, max_pixels: int) -> ImageFile.ImageFile:
    """Reads the header, and leaves the size to the caller. DecompressionBombError if even that costs too much."""
    with contextlib.suppress(Image.DecompressionBombError), tolerating():
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    with tolerating(max(max_pixels, _LARGEST_WEBP) if data.startswith(_ALLOCATING_SIGNATURES) else 1 << 64):
        return Image.open(io.BytesIO(data), formats=_FORMATS)


def load(image: ImageFile.ImageFile) -> None:
    """Only a TIFF has its size checked again, and its EXIF read, as it is decoded."""
    with tolerating(image.width * image.height) if image.format == "TIFF" else contextlib.nullcontext():
        image.load()


@contextlib.contextmanager
def tolerating(pixels: int = 0) -> Iterator[None]:
    """Pillow takes this many pixels, and warns neither of size nor of damaged EXIF, which is common and harmless."""
    with _changing, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
        limit = Image.MAX_IMAGE_PIXELS
        if limit is None or pixels <= 2 * limit:  # up to twice its limit, Pillow only warns
            yield
            return
        Image.MAX_IMAGE_PIXELS = pixels
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit
