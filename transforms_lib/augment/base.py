"""How a transform is called, and what it may be given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from transforms_lib.augment.targets import Target
from transforms_lib.images.geometry import Size

Picture: TypeAlias = Any  # a Pillow image, an array, a tensor or a Deferred: whatever the step before has returned
Applied = tuple[Picture, Target | None]


class Transform(ABC):
    """`transform(image)` gives an image, and `transform(image, target)` gives both."""

    def __call__(self, image: object, target: Target | None = None) -> Picture:
        image, moved = self.apply(image, target)
        return image if target is None else (image, moved)

    forward = __call__

    @abstractmethod
    def apply(self, image: Picture, target: Target | None) -> Applied: ...


def leaves(transform: object) -> Iterator[Any]:
    """The steps within the containers of any library."""
    steps = getattr(transform, "transforms", None)
    if steps is None:
        yield transform
    else:
        for step in [steps] if callable(steps) and not hasattr(steps, "__iter__") else steps:
            yield from leaves(step)


def comes_from(step: object, package: str) -> bool:
    """Whether its class is that package's own."""
    return f"{type(step).__module__}.".startswith(f"{package}.")


def derives_from(step: object, package: str) -> bool:
    """Told without importing the package, which need not be installed."""
    return any(f"{base.__module__}.".startswith(f"{package}.") for base in type(step).__mro__)


def channels_last(image: object) -> np.ndarray:
    """A Pillow image, a tensor or an array, as H×W or H×W×C."""
    pixels = np.asarray(image)
    return pixels.transpose(1, 2, 0) if _has_channels_first(image) else pixels


def size_of(image: Picture) -> Size:
    if isinstance(image, Image.Image):
        return image.size
    height, width = image.shape[1:] if _has_channels_first(image) else image.shape[:2]
    return width, height


def _has_channels_first(image: object) -> bool:
    return getattr(image, "ndim", 0) == 3 and (not isinstance(image, np.ndarray) or image.shape[2] > 4)
