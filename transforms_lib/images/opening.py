"""Open what Pillow alone would refuse or cut: very large images, large PNG metadata, and colour of over 8 bits.

Pillow's limit and Python's warning filters belong to the whole process. So they are changed only while a header is
read or a TIFF is decoded, and the limit only for an image that is over it.
"""

import contextlib
import io
import struct
import threading
import warnings
import zlib
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from transforms_lib.errors import UnusableImageError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_METADATA = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
_MOST_INFLATED, _MOST_IN_ALL = 1 << 20, 64 << 20  # Pillow's limits
_Tag = ExifTags.Base
_BIG_TIFF = 43
# Not all that Pillow knows: EPS, for one, would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_ALLOCATING_SIGNATURES = (b"GIF8", b"RIFF")  # Pillow makes room for a GIF's or a WebP's pixels as it opens one
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_LARGEST_WEBP = 1 << 28
_changing = threading.RLock()


def without_large_metadata(data: bytes) -> bytes:
    """Any other file comes back as it is."""
    kept, kept_from, total = [], 0, 0
    start = len(_SIGNATURE) if data.startswith(_SIGNATURE) else len(data)
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if kind in _METADATA and end <= len(data):
            inflated = _inflated_length(kind, data[start + 8 : end - 4]) if total <= _MOST_IN_ALL else 0
            total += inflated or length
            if inflated > _MOST_INFLATED or total > _MOST_IN_ALL:
                kept.append(data[kept_from:start])
                kept_from = end
        start = len(data) if kind == b"IEND" else end
    return b"".join([*kept, data[kept_from:]]) if kept else data


def _inflated_length(kind: bytes, content: bytes) -> int:
    """Up to one byte past the limit. 0 for a chunk that is not compressed."""
    value = content.partition(b"\0")[2]  # after the keyword
    if kind == b"tEXt" or (kind == b"iTXt" and not value.startswith(b"\1")):
        return 0
    stream = value[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else value[1:]
    try:
        return len(zlib.decompressobj().decompress(stream, _MOST_INFLATED + 1))
    except zlib.error:
        return 0


def has_16_bits(data: bytes) -> bool:
    return data[12:16] == b"IHDR" and data[24:25] == b"\x10"


def is_8_bit_rgb(data: bytes) -> bool:
    """By the bit depth and colour type in the header, since Pillow calls 16-bit colour RGB too."""
    return data[12:16] == b"IHDR" and data[24:26] == bytes([8, 2]) and b"IDAT" in data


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


def _is_deep_tiff(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """Grey or RGB, with a pixel's channels together."""
    channels = tags.get(_Tag.SamplesPerPixel, 1)
    is_plain = (tags.get(_Tag.PhotometricInterpretation), channels) in ((1, 1), (2, 3), (2, 4))
    return is_plain and max(tags.get(_Tag.BitsPerSample, (1,))) >= 16 and tags.get(_Tag.PlanarConfiguration, 1) == 1


def is_deep(image: Image.Image, data: bytes) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.mode.startswith("RGB") and _is_deep_tiff(image.tag_v2)
    return isinstance(image, DeepTiff) or (image.mode.startswith("RGB") and has_16_bits(data))


def decode(data: bytes) -> np.ndarray:
    """(H, W), or (H, W, C) in the order R, G, B, A. A TIFF is turned upright, as Pillow turns it."""
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its samples can't be read")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


def bare_pixels(image: ImageFile.ImageFile, data: bytes) -> np.ndarray | None:
    """Those of an uncompressed RGB TIFF whose rows follow one another, where they lie in the file."""
    if image.format != "TIFF":
        return None
    (width, height), start = image.size, image.tile[0].offset if image.tile else 0
    strips = (
        (name, box and (box[0], box[2]), offset - 3 * width * (box[1] if box else 0), args)
        for name, box, offset, args in image.tile
    )
    is_bare = set(strips) == {("raw", (0, width), start, ("RGB", 0, 1))}
    if not is_bare or len(data) < start + 3 * width * height:
        return None
    return np.frombuffer(data, np.uint8, 3 * width * height, start).reshape(height, width, 3)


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
