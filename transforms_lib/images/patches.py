"""An instance mask as only the pixels of its box, so that its cost follows the object's size and not the image's."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from transforms_lib.images import masks
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.records import Rle

Box = tuple[int, int, int, int]
_MOST_TRACED, _MOST_EDGES = 1 << 24, 20_000


class Patch(NamedTuple):
    left: int
    top: int
    columns: np.ndarray  # bool, W × H, as COCO's runs go down the columns

    @classmethod
    def of_rle(cls, rle: Rle) -> "Patch":
        height, edges = rle["size"][0], masks.unpack(rle["counts"]).cumsum()
        edges = edges[: len(edges) // 2 * 2]
        if not len(edges):
            return _EMPTY
        left, right = int(edges[0]) // height, -(-int(edges[-1]) // height)
        runs = np.diff(edges, prepend=left * height, append=right * height)
        columns = (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(-1, height)
        rows = np.flatnonzero(columns.any(0)).tolist()
        return cls(left, rows[0], columns[:, rows[0] : rows[-1] + 1]) if rows else _EMPTY

    @classmethod
    def of_plane(cls, plane: np.ndarray, box: list[float], canvas: Size) -> "Patch":
        """Where a plane of any size, once it is scaled to the canvas, is above 0 within the box."""
        left, top, right, bottom = _within(
            (math.ceil(box[0]), math.ceil(box[1]), math.ceil(box[2]), math.ceil(box[3])), canvas
        )
        if left >= right or top >= bottom:
            return _EMPTY
        across, down = plane.shape[1] / canvas[0], plane.shape[0] / canvas[1]
        matrix = (0, across, (left + 0.5) * across - 0.5), (down, 0, (top + 0.5) * down - 0.5)
        return cls(left, top, _sampled(plane, matrix, right - left, bottom - top) > 0)

    @classmethod
    def union(cls, patches: list["Patch"]) -> "Patch":
        if len(patches := [each for each in patches if each.columns.size]) < 2:
            return patches[0] if patches else _EMPTY
        starts = np.array([each[:2] for each in patches])
        first, ends = starts.min(0), starts + [each.columns.shape for each in patches]
        columns = np.zeros(ends.max(0) - first, bool)
        for (left, top), (right, bottom), each in zip(starts - first, ends - first, patches, strict=True):
            columns[left:right, top:bottom] |= each.columns
        return cls(int(first[0]), int(first[1]), columns)

    def without(self, box: Box) -> "Patch":
        """In place."""
        self.within(box).columns[...] = False
        return self

    def within(self, box: Box) -> "Patch":
        left, top = max(self.left, box[0]), max(self.top, box[1])
        across = slice(left - self.left, max(box[2], left) - self.left)
        return Patch(left, top, self.columns[across, top - self.top : max(box[3], top) - self.top])

    def unmapped(self, geometry: Geometry, erodes: bool = False) -> "Patch":
        """From the canvas to the source, with smooth edges. With `erodes`, a pixel that is partly outside is not in."""
        (scale_x, scale_y), (x, y) = geometry.scale, geometry.offset
        xs, ys = sorted((round(x), round(x + geometry.scaled[0]))), (round(y), round(y + geometry.scaled[1]))
        left, top, columns = self.within((xs[0], ys[0], xs[1], ys[1]))
        if not columns.any():
            return _EMPTY
        if (scale_x, scale_y, x % 1, y % 1) == (1, 1, 0, 0):
            return Patch(left - round(x), top - round(y), columns)
        # A border of zeros, but not on the image's own edges, where the last pixel goes on.
        before_x, before_y = int(left > xs[0]), int(top > ys[0])
        after_x, after_y = int(left + columns.shape[0] < xs[1]), int(top + columns.shape[1] < ys[1])
        levels = cv2.copyMakeBorder(columns * np.uint8(255), before_x, after_x, before_y, after_y, cv2.BORDER_CONSTANT)
        left, top = left - before_x, top - before_y
        x1, x2 = sorted(((left - x) / scale_x, (left + levels.shape[0] - x) / scale_x))
        y1, y2 = (top - y) / scale_y, (top + levels.shape[1] - y) / scale_y
        box = _within((math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)), geometry.source)
        if box[0] >= box[2] or box[1] >= box[3]:
            return _EMPTY
        matrix = (
            (scale_y, 0, (box[1] + 0.5) * scale_y + y - top - 0.5),
            (0, scale_x, (box[0] + 0.5) * scale_x + x - left - 0.5),
        )
        return Patch(
            box[0], box[1], _sampled(levels, matrix, box[2] - box[0], box[3] - box[1]) > (254 if erodes else 127)
        )

    def as_rle(self, size: Size) -> Rle:
        width, height = map(int, size)
        left, top, columns = self.within((0, 0, width, height))
        rows, area = columns.shape[1] + 1, width * height
        padded = np.zeros(len(columns) * rows + 1, bool)  # with a pixel of background between the columns
        padded[1:].reshape(-1, rows)[:, :-1] = columns
        column, row = np.divmod((padded[1:] != padded[:-1]).nonzero()[0], rows)
        edges = (column + left) * height + row + top
        if rows > height and len(edges):  # where a run goes on from the foot of a column to the head of the next
            joins = (edges[1:] == edges[:-1]).nonzero()[0]
            edges = np.delete(edges, np.concatenate([joins, joins + 1]))
        ends = np.concatenate([(0,), edges[edges < area], (area,)])
        return masks.rle_of(ends[1:] - ends[:-1], (width, height))

    def outlines(self) -> list[np.ndarray]:
        """The corners (N, 2) round each part and each hole, back to the first, on the very edges of the pixels.

        A mask that is very large or very ragged is traced at every second pixel, or fewer.
        """
        if not self.columns.size:
            return []
        edges = np.count_nonzero(self.columns[:, 1:] != self.columns[:, :-1])
        step = math.ceil(math.sqrt(max(self.columns.size / _MOST_TRACED, edges / _MOST_EDGES)))
        # OpenCV goes through the centres of pixels. At twice the size, each of those is nearest to one corner.
        doubled = cv2.resize(
            self.columns[::step, ::step].astype(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST
        )
        rings = (each[:, 0, ::-1] for each in cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0])
        return [(np.vstack([ring, ring[:1]]) + 1) // 2 * step + (self.left, self.top) for ring in rings]


_EMPTY = Patch(0, 0, np.zeros((0, 0), bool))


def _within(box: Box, size: Size) -> Box:
    return max(box[0], 0), max(box[1], 0), min(box[2], int(size[0])), min(box[3], int(size[1]))


def _sampled(plane: np.ndarray, matrix: object, columns: int, rows: int) -> np.ndarray:
    """`matrix` takes a row and a column of the result to a place in the plane."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane, np.array(matrix, float), (rows, columns), flags=flags, borderMode=cv2.BORDER_REPLICATE)
