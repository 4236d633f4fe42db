"""Tells a function that moves pixels from one that only colours them.

A glance at what it returned clears most calls. Where that leaves doubt, the function is run again with the same
random draws, on the image with a patch painted in two ways, to see where the difference comes out.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from transforms_lib.augment import generators
from transforms_lib.augment.base import channels_last, size_of
from transforms_lib.images.geometry import Size

Box = tuple[int, int, int, int]
Trial = Callable[[Any, Box], Any]  # from a painted image and its patch to the function's image, or None

_GLANCE = 48  # samples along a side
_ALIKE = 0.99  # correlation
_TRIALS = 48  # after which a function that has never moved anything is trusted
_SMALLEST_SIDE = 16
_PATCHES = (2, 1), (5, 4)  # in eighths of the sides: on no axis of symmetry. All must move.


class Before(NamedTuple):
    image: Any
    size: Size
    glance: np.ndarray
    draws: generators.States | None  # None once the function is trusted


class Watch:
    def __init__(self) -> None:
        self._trials_left = _TRIALS

    def before(self, image: Any) -> Before:
        return Before(image, size_of(image), _glance(image), generators.states() if self._trials_left else None)

    def sees_move(self, before: Before, after: Any, trial: Trial) -> bool:
        if before.draws is None or min(before.size) < _SMALLEST_SIDE or not looks_moved(before, after):
            return False
        self._trials_left -= 1
        with generators.borrowed(), contextlib.suppress(Exception):  # a function may refuse what it was not made for
            return all(_moves(before, before.draws, trial, corner) for corner in _PATCHES)
        return False


def _moves(before: Before, draws: generators.States, trial: Trial, corner: tuple[int, int]) -> bool:
    x, y = corner
    patch, results = _eighths(before.size, x, y, 1), []
    # On a plain surround, a filter spreads the patch evenly whatever the image shows.
    plain = _painted(before.image, _eighths(before.size, x - 1, y - 1, 3), 0)
    for level in (0, 0, 0.47):  # the second call tells a function that has a generator of its own
        generators.restore(draws)
        results.append(_grey(trial(_painted(plain, patch, level), patch)))
    return np.array_equal(results[0], results[1]) and _lies_elsewhere(np.abs(results[2] - results[0]), patch)


def _eighths(size: Size, x: int, y: int, side: int) -> Box:
    return size[0] * x // 8, size[1] * y // 8, size[0] * (x + side) // 8, size[1] * (y + side) // 8


def looks_moved(before: Before, after: Any) -> bool:
    one, other = before.glance, _glance(after)
    return abs(one @ other) < _ALIKE * np.sqrt((one @ one) * (other @ other))


def _glance(image: Any) -> np.ndarray:
    if isinstance(image, Image.Image):
        samples = _grey(image.resize((_GLANCE, _GLANCE), Image.Resampling.NEAREST))
    else:
        columns, rows = (((np.arange(_GLANCE) + 0.5) * side / _GLANCE).astype(int) for side in size_of(image))
        samples = np.atleast_3d(channels_last(image)[np.ix_(rows, columns)]).mean(axis=2, dtype=float)
    return samples.ravel() - samples.mean()


def _grey(image: Any) -> np.ndarray:
    return np.atleast_3d(channels_last(image)).mean(axis=2, dtype=float)


def _painted(image: Any, patch: Box, level: float) -> Any:
    """Not white, which solarising would turn black."""
    painted, (left, top, right, bottom) = copy.deepcopy(image), patch
    if isinstance(image, Image.Image):
        painted.paste((round(level * 255),) * len(image.getbands()), patch)
    else:
        pixels = channels_last(painted)
        pixels[top:bottom, left:right] = level if pixels.dtype.kind == "f" else round(level * 255)
    return painted


def _lies_elsewhere(difference: np.ndarray, patch: Box) -> bool:
    """A blur spreads the patch evenly, an eraser hides part of it, and a new contrast shows all over the image."""
    left, top, right, bottom = patch
    rows, columns = np.nonzero(difference > difference.max() / 2)
    if not len(rows) or (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > difference.size / 6:
        return False
    outside = (columns < left - 1) | (columns > right) | (rows < top - 1) | (rows > bottom)
    shift = np.hypot(columns.mean() - (left + right - 1) / 2, rows.mean() - (top + bottom - 1) / 2)
    return outside.mean() > 0.15 and shift > 1.5 and len(rows) > (right - left) * (bottom - top) / 8
