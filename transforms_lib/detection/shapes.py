"""What the shapes of a model's outputs tell. A dense head has a row for each cell of its grids, and so of its input."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from transforms_lib.images.geometry import Size

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16, 32, 64, 128))  # the commonest first
_ANCHORS = (1, 3)
_SQUARES = range(96, 2049, 32)
_ROWS_A_COARSE_CELL = 21  # at strides 8, 16 and 32
_FEWEST_COARSE_CELLS = 16


class Shapes(NamedTuple):
    """What is known of a model before it runs."""

    tables: Sequence[tuple[int | None, ...]]  # its outputs that have two axes for an image
    input_size: Size | None
    classes: int | None  # that it is thought to have
    is_named: bool  # whether its publisher's metadata names several classes
    outputs: Sequence[tuple[int | None, ...]] = ()  # all of them

    @property
    def only(self) -> tuple[int, int]:
        """The rows and columns of its only table, with 0 for what is not known."""
        rows, columns = self.tables[0] if len(self.tables) == 1 else (0, 0)
        return rows or 0, columns or 0


@functools.lru_cache(maxsize=4096)
def anchors_for(rows: int, size: Size) -> int | None:
    """The rows for each cell, if a known layout gives so many rows for an input of this size."""
    layouts = itertools.product(_STRIDES, _ANCHORS)
    return next((anchors for strides, anchors in layouts if rows / anchors in _cells(size, strides)), None)


def square_for(rows: int) -> int | None:
    """The side of a square input that gives so many rows."""
    layouts = itertools.product(_STRIDES, _ANCHORS, _SQUARES)
    return next((side for strides, anchors, side in layouts if rows / anchors in _cells((side, side), strides)), None)


def is_of_grids(rows: int) -> bool:
    """As opposed to a model's best so many boxes, whose number says nothing of its input."""
    cells, rest = divmod(rows, _ROWS_A_COARSE_CELL)
    return (not rest and cells >= _FEWEST_COARSE_CELLS) or square_for(rows) is not None


def _cells(size: Size, strides: tuple[int, ...]) -> tuple[int, int]:
    """As the input is, and once padded to a multiple of the coarsest stride."""
    padded = [math.ceil(side / strides[-1]) * strides[-1] for side in size]
    exact, whole = (
        sum(math.ceil(width / stride) * math.ceil(height / stride) for stride in strides)
        for width, height in (size, padded)
    )
    return exact, whole
