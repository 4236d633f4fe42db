"""How a transform is called, and how several are chained."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from transforms_lib.images.transforms.targets import Target


class Transform(ABC):
    """`transform(image)` gives an image, and `transform(image, target)` gives both."""

    def __call__(self, image: Any, target: Target | None = None) -> Any:
        image, moved = self.apply(image, target)
        return image if target is None else (image, moved)

    forward = __call__

    @abstractmethod
    def apply(self, image: Any, target: Target | None) -> tuple[Any, Target | None]: ...


class Compose(Transform):
    """Steps in turn: transforms, plain callables, or objects with `forward`.

    A callable that requires two arguments gets the image and the target, and returns both.
    """

    def __init__(self, transforms: Iterable[Any]) -> None:
        self.transforms = list(transforms)
        self._steps = [step if isinstance(step, Transform) else _Foreign(step) for step in self.transforms]

    def __repr__(self) -> str:
        return f"Compose({self.transforms!r})"

    def apply(self, image: Any, target: Target | None) -> tuple[Any, Target | None]:
        for step in self._steps:
            image, target = step.apply(image, target)
        return image, target


class _Foreign(Transform):
    def __init__(self, step: Any) -> None:
        self.step = step
        self.function: Any = step if callable(step) else getattr(step, "forward", None)
        if not callable(self.function):
            raise TypeError(f"{step!r} is not a transform. Give a callable, or an object with `forward`.")
        self.takes_target = _requires_two(getattr(step, "forward", step))

    def apply(self, image: Any, target: Target | None) -> tuple[Any, Target | None]:
        if self.takes_target:
            return self.function(image, target)
        changed = self.function(image)
        if target is not None and _sides(changed) != _sides(image):
            raise ValueError(
                f"{self.step!r} changes the image's size, but can't move its boxes. "
                "Use the transforms of transforms_lib, or a function of (image, target)."
            )
        return changed, target


def _requires_two(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-ins have no signature
        return False
    return sum(item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters) == 2


def _sides(image: Any) -> set[int]:
    """Height and width, whichever end the channels are at."""
    if not hasattr(image, "shape"):
        return set(image.size)
    return set(image.shape[:2] if image.shape[-1] <= 4 else image.shape[-2:])
