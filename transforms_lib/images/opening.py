"""Opens images with Pillow under our own limit on pixels, which is higher than Pillow's by default.

Pillow's limit and Python's warning filters belong to the whole process. So they are changed only while a header is
read or a TIFF is decoded, and the limit only for an image that is over it.
"""

import contextlib
import io
import threading
import warnings
from collections.abc import Iterator

from PIL import Image, ImageFile, TiffImagePlugin

from transforms_lib.errors import UnusableImageError
from transforms_lib.images.deep_color import DeepTiff

# Not all that Pillow knows: EPS, for one, would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_ALLOCATING_SIGNATURES = (b"GIF8", b"RIFF")  # Pillow makes room for a GIF's or a WebP's pixels as it opens one
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_LARGEST_WEBP = 1 << 28
_changing = threading.RLock()


def open_image(data: bytes, max_pixels: int) -> ImageFile.ImageFile:
    """Reads the header, and leaves the size to the caller. DecompressionBombError if even that costs too much."""
    try:
        return _open_with_pillow(data, max_pixels)
    except Image.UnidentifiedImageError:
        if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
            return _open_heif(data)
        if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            with contextlib.suppress(SyntaxError), tolerating():  # which is Pillow's word for a damaged header
                return DeepTiff(io.BytesIO(data))
        raise


def _open_heif(data: bytes) -> ImageFile.ImageFile:
    """By its class, so that the rest of the process's Pillow gains no plugin. It comes out upright."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise UnusableImageError("needs_heic_extra", "is HEIC, which needs shardwright's `heic` extra") from None
    return HeifImageFile(io.BytesIO(data))


def _open_with_pillow(data: bytes, max_pixels: int) -> ImageFile.ImageFile:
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
