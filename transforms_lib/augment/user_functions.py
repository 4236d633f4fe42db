"""A user's own functions as transforms. What they return is checked, since a label left behind spoils a model."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from transforms_lib.augment import targets
from transforms_lib.augment.base import Transform, size_of
from transforms_lib.augment.targets import Target
from transforms_lib.augment.watching import Watch, looks_moved

_REMEDY = "Use the transforms of shardwright, torchvision's v2 or albumentations, or a function of (image, target)."


class _Function(Transform):
    def __init__(self, step: Any, function: Callable[..., Any]) -> None:
        self.step, self._function, self._watch = step, function, Watch()


class OfImage(_Function):
    def apply(self, image: Any, target: Target | None) -> tuple[Any, Target | None]:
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
    def apply(self, image: Any, target: Target | None) -> tuple[Any, Target | None]:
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

    def _try(self, target: Target, image: Any, box: tuple[int, ...]) -> Any:
        """The image, unless the function moves the boxes."""
        boxes = np.tile(np.array(box, np.float32), (len(target["boxes"]), 1))
        changed, returned = self._function(image, copy.deepcopy(target) | {"boxes": boxes.copy()})
        return None if _rows_among(returned["boxes"], boxes) is None else changed


def _rows_among(boxes: Any, given: np.ndarray) -> np.ndarray | None:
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


def requires_two(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-ins have no signature
        return False
    return sum(item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters) == 2
