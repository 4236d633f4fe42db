"""Instance masks that stay run-length encoded while they are moved, and are drawn only at their final size."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from transforms_lib.images.geometry import Size
from transforms_lib.images.masks import decode_columns
from transforms_lib.records import Rle


def numbered_pixels(size: Size) -> np.ndarray:
    """int32 (H, W), from 1 and down each column, as an RLE runs."""
    width, height = size
    return np.add.outer(np.arange(1, height + 1, dtype=np.int32), np.arange(width, dtype=np.int32) * height)


def gathered(plane: np.ndarray, numbers: np.ndarray, fill: int = 0) -> np.ndarray:
    """The pixels of `plane` that have these numbers, and `fill` for a number that none has."""
    padded = np.empty(plane.size + 2, plane.dtype)
    padded[[0, -1]], padded[1:-1] = fill, plane.ravel("F")
    return padded.take(numbers, mode="clip")


@dataclasses.dataclass(frozen=True)
class LazyMasks:
    """uint8 (N, H, W) to numpy. To move all the masks is to move one plane, which says where each pixel came from."""

    rles: Sequence[tuple[Rle, int]]  # each with the number that comes before its first pixel's
    size: Size
    moved: np.ndarray | None = None  # 0 for padding

    @classmethod
    def of(cls, rles: Sequence[Rle], size: Size) -> "LazyMasks":
        return cls([(rle, 0) for rle in rles], size)

    @classmethod
    def joined(cls, parts: Sequence["LazyMasks"]) -> "LazyMasks":
        """Those of several images, which were moved to places on one canvas that do not overlap."""
        rles: list[tuple[Rle, int]] = []
        origins, taken = np.zeros_like(parts[0].origins), 0
        for part in parts:
            rles += [(rle, before + taken) for rle, before in part.rles]
            origins += np.where(part.origins, part.origins + taken, 0)
            ends = (before + rle["size"][0] * rle["size"][1] for rle, before in part.rles)
            taken += max(int(part.origins.max()), *ends, 0)
        return cls(rles, parts[0].size, origins)

    @property
    def origins(self) -> np.ndarray:
        return numbered_pixels(self.size) if self.moved is None else self.moved

    def with_origins(self, origins: np.ndarray) -> "LazyMasks":
        return LazyMasks(self.rles, (origins.shape[1], origins.shape[0]), origins)

    def __len__(self) -> int:
        return len(self.rles)

    def __getitem__(self, rows: np.ndarray) -> "LazyMasks":
        return dataclasses.replace(self, rles=[self.rles[row] for row in np.arange(len(self))[rows]])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        masks = np.empty((len(self), *self.size[::-1]), np.uint8)
        numbers = {} if self.moved is None else {n: self.moved.astype(np.intp) - n for n in {n for _, n in self.rles}}
        for mask, (rle, before) in zip(masks, self.rles, strict=True):
            mask[:] = gathered(decode_columns(rle), numbers[before]) if numbers else decode_columns(rle)
        return masks.astype(dtype or np.uint8, copy=False)
