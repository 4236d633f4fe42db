"""A class mask as people save it, to class indices: as indices, with a palette, in colours, or in black and white."""

from functools import cached_property

import cv2
import numpy as np

from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.decoding import SourceImage
from transforms_lib.images.resizing import VOID, WIDE_VOID, void_of
from transforms_lib.records import Sample

BLACK_AND_WHITE = bytes([0, 0, 0, 255, 255, 255])
_FLAT_SHARE = 0.8  # of pixels that equal their neighbour, in a mask and in hardly any photograph
_BLURRED_SHARE = 0.15  # of pixels that smoothed edges may account for
_JPEG_NOISE = 32
_FEW_VALUES = 32


def _voc_colors() -> bytes:
    """The bits of an index are dealt to red, green and blue in turn, from the top bit down."""
    return bytes(
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
        for index in range(256)
        for channel in range(3)
    )


VOC_COLORS = _voc_colors()


class ClassMask:
    def __init__(self, data: bytes, max_pixels: int) -> None:
        source = SourceImage(data, max_pixels)
        image = source.as_stored()
        self._is_jpeg = source.format in ("JPEG", "MPO")
        is_indices = image.mode in ("P", "L") or image.mode.startswith("I")
        pixels = np.asarray(image if is_indices else image.convert("RGB"))
        if pixels.dtype != np.uint8 and (pixels.min() < 0 or pixels.max() > WIDE_VOID):
            raise UnusableImageError("bad_class_mask", f"holds values outside 0 to {WIDE_VOID:,}")
        self.is_wide = bool(pixels.dtype != np.uint8 and pixels.max() > VOID)
        is_grey = pixels.ndim == 3 and np.ptp(pixels, axis=2).max() <= (_JPEG_NOISE if self._is_jpeg else 0)
        dtype = np.uint16 if self.is_wide else np.uint8
        self._pixels: np.ndarray = (pixels[..., 0] if is_grey else pixels).astype(dtype, copy=False)

    @property
    def is_colored(self) -> bool:
        return self._pixels.ndim == 3

    @property
    def is_flat(self) -> bool:
        if self._is_jpeg:
            return self.is_black_and_white
        return bool((self._pixels[:, 1:] == self._pixels[:, :-1]).sum() >= _FLAT_SHARE * self._pixels[:, 1:].size)

    @property
    def has_few_values(self) -> bool:
        """But more than one."""
        return 1 < len(np.unique(self._pixels)) <= _FEW_VALUES

    @property
    def has_white(self) -> bool:
        return bool(self._pixels.max() > VOID - _JPEG_NOISE)

    @property
    def is_black_and_white(self) -> bool:
        """But for smoothed edges, which are thin lines, where a class would fill an area."""
        if self.is_colored or self.is_wide or self._grey.sum() > _BLURRED_SHARE * self._grey.size:
            return False
        inner, neighbours = np.s_[1:-1, 1:-1], (np.s_[2:, 1:-1], np.s_[:-2, 1:-1], np.s_[1:-1, 2:], np.s_[1:-1, :-2])
        filled = np.all([self._grey[inner], *(self._pixels[inner] == self._pixels[side] for side in neighbours)], 0)
        return not self._grey.any() or (self.has_white and not filled.any())

    @cached_property
    def _grey(self) -> np.ndarray:
        noise = _JPEG_NOISE if self._is_jpeg else 0
        return (self._pixels > noise) & (self._pixels < VOID - noise)

    def indices(self, colors: bytes) -> tuple[np.ndarray, str]:
        """With what had to be repaired, if anything. `colors` has R, G and B for each class, or nothing."""
        if colors == BLACK_AND_WHITE and self.is_black_and_white:
            repair = f"{self._grey.sum():,} grey pixels were taken for black or white" if self._grey.any() else ""
            return (self._pixels >= 128).astype(np.uint8), repair
        if colors == BLACK_AND_WHITE:
            raise UnusableImageError("bad_class_mask", "is not in black and white, as the source's other masks are")
        if self._is_jpeg:
            raise UnusableImageError("bad_class_mask", "is a JPEG, which blurs one class into the next")
        if self.is_wide or not (self.is_colored or colors):
            return self._pixels, ""
        return self._looked_up(colors)

    def _looked_up(self, colors: bytes) -> tuple[np.ndarray, str]:
        pixels = self._pixels if self.is_colored else self._pixels[..., None].repeat(3, axis=2)
        present, places = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1], np.uint32), return_inverse=True)
        table = colors or VOC_COLORS
        known = {int.from_bytes(table[start : start + 3]): start // 3 for start in range(0, len(table), 3)}
        known.setdefault(int.from_bytes(VOC_COLORS[-3:]), VOID)
        found = np.array([known.get(color, -1) for color in present.tolist()])
        indices = found[places].reshape(pixels.shape[:2])
        if not (strays := int((indices < 0).sum())):
            return indices.astype(np.uint8), ""
        if not self.is_colored and self._pixels.max() in (*range(len(colors) // 3), VOID):  # indices after all
            return self._pixels, ""
        example = ",".join(map(str, int(present[found < 0][0]).to_bytes(3)))
        if not colors or strays > _BLURRED_SHARE * indices.size:
            raise UnusableImageError("bad_class_mask", f"holds colours that no table names, such as {example}")
        repair = f"{strays:,} pixels are void, for colours that the table lacks, such as {example}"
        return np.where(indices < 0, VOID, indices).astype(np.uint8), repair


def read_class_mask(sample: Sample, max_pixels: int, reduce_zero_label: bool = False) -> tuple[np.ndarray, str]:
    """The label of each pixel, and what had to be repaired. Raises UnusableImageError."""
    assert sample.class_mask
    try:
        stated = ClassMask(storage.content(sample.class_mask), max_pixels)
        mask, repair = stated.indices(sample.mask_colors)
    except FileNotFoundError:
        raise _bad_mask("that is missing") from None
    except UnusableImageError as error:
        raise _bad_mask(f"that {error.detail}") from None
    if stated.is_wide and not sample.wide_mask:
        raise _bad_mask(f"that holds values outside 0 to {VOID}")
    mask = mask.astype(np.uint16) if sample.wide_mask else mask
    void = void_of(mask)
    if reduce_zero_label:
        mask = np.where(mask == void, mask, mask - 1)  # which takes 0 round to the void
    if sample.mask_values:
        is_stray = np.ones(void + 1, np.uint8)
        is_stray[np.frombuffer(sample.mask_values, mask.dtype)] = 0
        if (strays := _through(is_stray, mask)).any():
            raise _bad_mask(f"with the value {int(mask[strays > 0][0]) + reduce_zero_label}, which is no class")
    if sample.mask_labels:
        labels = np.frombuffer(sample.mask_labels, mask.dtype)
        mask = _through(np.pad(labels, (0, void + 1 - len(labels)), constant_values=void), mask)
    return mask, repair


def _through(table: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cv2.LUT(mask, table) if mask.dtype == np.uint8 else table[mask]  # the first is ten times as quick


def _bad_mask(fault: str) -> UnusableImageError:
    return UnusableImageError("bad_class_mask", f"has a class mask {fault}")
