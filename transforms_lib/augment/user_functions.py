"""A user's own functions as transforms. Each is watched, since a label that it leaves behind would spoil a model.

A glance at what it returned clears most calls. Where that leaves doubt, the function is run again with the same
random draws, on the image with a patch painted in two ways, to see where the difference comes out.
"""

import contextlib
import copy
import functools
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from transforms_lib.augment import targets
from transforms_lib.augment.base import Applied, Picture, Transform, channels_last, size_of
from transforms_lib.augment.targets import Target
from transforms_lib.images.geometry import Size

States = tuple[Any, Any, Any]
Box = tuple[int, int, int, int]
Trial = Callable[[Picture, Box], Picture]  # from a painted image and its patch to the function's image, or None

_GLANCE = 48  # samples along a side
_ALIKE = 0.99  # correlation
_TRIALS = 48  # after which a function that has never moved anything is trusted
_SMALLEST_SIDE = 16
_PATCHES = (2, 1), (5, 4)  # in eighths of the sides: on no axis of symmetry. All must move.
_REMEDY = "Use the transforms of shardwright, torchvision's v2 or albumentations, or a function of (image, target)."


def states() -> States:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def restore(saved: States) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])
    if saved[2] is not None:
        sys.modules["torch"].set_rng_state(saved[2])


@contextmanager
def borrowed() -> Iterator[None]:
    """Whatever is drawn within, they are handed back as they were."""
    saved = states()
    try:
        yield
    finally:
        restore(saved)


@contextmanager
def seeded(entropy: tuple[int, ...]) -> Iterator[None]:
    with borrowed():
        seeds = np.random.SeedSequence(entropy).generate_state(3).tolist()
        random.seed(seeds[0])
        np.random.seed(seeds[1])
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seeds[2])
        yield


class Before(NamedTuple):
    image: Picture
    size: Size
    glance: np.ndarray
    draws: States | None  # None once the function is trusted


class Watch:
    def __init__(self) -> None:
        self._trials_left = _TRIALS

    def before(self, image: Picture) -> Before:
        return Before(image, size_of(image), _glance(image), states() if self._trials_left else None)

    def sees_move(self, before: Before, after: Picture, trial: Trial) -> bool:
        if before.draws is None or min(before.size) < _SMALLEST_SIDE or not looks_moved(before, after):
            return False
        self._trials_left -= 1
        with borrowed(), contextlib.suppress(Exception):  # a function may refuse what it was not made for
            return all(_moves(before, before.draws, trial, corner) for corner in _PATCHES)
        return False


def _moves(before: Before, draws: States, trial: Trial, corner: tuple[int, int]) -> bool:
    x, y = corner
    patch, results = _eighths(before.size, x, y, 1), []
    # On a plain surround, a filter spreads the patch evenly whatever the image shows.
    plain = _painted(before.image, _eighths(before.size, x - 1, y - 1, 3), 0)
    for level in (0, 0, 0.47):  # the second call tells a function that has a generator of its own
        restore(draws)
        results.append(_grey(trial(_painted(plain, patch, level), patch)))
    return np.array_equal(results[0], results[1]) and _lies_elsewhere(np.abs(results[2] - results[0]), patch)


def _eighths(size: Size, x: int, y: int, side: int) -> Box:
    return size[0] * x // 8, size[1] * y // 8, size[0] * (x + side) // 8, size[1] * (y + side) // 8


def looks_moved(before: Before, after: Picture) -> bool:
    one, other = before.glance, _glance(after)
    return abs(one @ other) < _ALIKE * np.sqrt((one @ one) * (other @ other))


def _glance(image: Picture) -> np.ndarray:
    if isinstance(image, Image.Image):
        samples = _grey(image.resize((_GLANCE, _GLANCE), Image.Resampling.NEAREST))
    else:
        columns, rows = (((np.arange(_GLANCE) + 0.5) * side / _GLANCE).astype(int) for side in size_of(image))
        samples = np.atleast_3d(channels_last(image)[np.ix_(rows, columns)]).mean(axis=2, dtype=float)
    return samples.ravel() - samples.mean()


def _grey(image: Picture) -> np.ndarray:
    return np.atleast_3d(channels_last(image)).mean(axis=2, dtype=float)


def _painted(image: Picture, patch: Box, level: float) -> Picture:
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


class _Function(Transform):
    def __init__(self, step: object, function: Callable[..., Picture]) -> None:
        self.step, self._function, self._watch = step, function, Watch()


class OfImage(_Function):
    def apply(self, image: Picture, target: Target | None) -> Applied:
        if target is None:
            return self._function(image), None
        before = self._watch.before(image)
        changed = self._function(image)
        if size_of(changed) != before.size:
            raise ValueError(f"{self.step!r} changes the image's size, but can't move its boxes. {_REMEDY}")
        if self._watch.sees_move(before, changed, lambda marked, _: self._function(marked)):
            raise ValueError(f"{self.step!r} moves the pixels, and would leave the boxes behind. {_REMEDY}")
        return changed, target


class OfImageAndTarget(_Function):
    def apply(self, image: Picture, target: Target | None) -> Applied:
        if target is None:
            return self._function(image, None)
        given = targets.drawn(target)
        held = given | {key: np.array(given[key]) for key in given.keys() & {"boxes", "geometry"}}  # it may edit them
        before = self._watch.before(image)
        changed, returned = self._function(image, given)
        if not isinstance(returned, Mapping):
            raise TypeError(f"{self.step!r} returned a {type(returned).__name__} for the target. Return a dict.")
        returned = {key: held[key] for key in targets.BOOKKEEPING if key in held} | dict(returned)
        rows = _rows_among(returned["boxes"], held["boxes"]) if "boxes" in held.keys() & returned.keys() else None
        if rows is None or not len(rows):  # no box vouches for the geometry
            is_stale = "geometry" in held and np.array_equal(returned["geometry"], held["geometry"])
            has_new_boxes = rows is None and len(returned.get("boxes", ())) > 0
            if is_stale and (size_of(changed) != before.size or (has_new_boxes and looks_moved(before, changed))):
                returned = targets.untraced(returned, size_of(changed))
        elif self._watch.sees_move(before, changed, functools.partial(self._try, held)):
            raise ValueError(
                f"{self.step!r} moves the pixels, and leaves the boxes behind. Move them too. "
                "A pipeline of torchvision's v2 or albumentations needs no function round it."
            )
        return changed, targets.in_step(_rest_dropped(returned, held, rows), size_of(changed), self.step)

    def _try(self, target: Target, image: Picture, box: tuple[int, ...]) -> Picture:
        """The image, unless the function moves the boxes."""
        boxes = np.tile(np.array(box, np.float32), (len(target["boxes"]), 1))
        changed, returned = self._function(image, copy.deepcopy(target) | {"boxes": boxes.copy()})
        return None if _rows_among(returned["boxes"], boxes) is None else changed


def _rows_among(boxes: ArrayLike, given: np.ndarray) -> np.ndarray | None:
    """Which of the given boxes each one is, or None if some are new."""
    boxes = np.asarray(boxes)
    if boxes.size and boxes.shape[1:] != (4,):
        return None
    same = (boxes.reshape(-1, 1, 4) == given.reshape(1, -1, 4)).all(axis=2)
    return same.argmax(axis=1) if given.size and same.any(axis=1).all() else None


def _rest_dropped(returned: Target, given: Target, rows: np.ndarray | None) -> Target:
    """Where boxes were only dropped, their rows go from every array that still has them."""
    boxes = np.reshape(given.get("boxes", ()), (-1, 4))
    if rows is None or len(rows) == len(boxes) or (len(rows) and len(np.unique(boxes, axis=0)) < len(boxes)):
        return returned
    whole = (key for key in targets.per_object(returned) if len(returned[key]) == len(boxes))
    return returned | {key: targets.rows_of(returned[key], rows) for key in whole}


def requires_two(function: Callable[..., object]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-ins have no signature
        return False
    return sum(item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters) == 2
