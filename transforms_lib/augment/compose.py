"""How transforms of any origin are chained."""

from collections.abc import Iterable, Iterator
from typing import Any

from transforms_lib.augment.base import Applied, Picture, Transform, derives_from, leaves
from transforms_lib.augment.targets import Target
from transforms_lib.augment.user_functions import OfImage, OfImageAndTarget, requires_two

_V2 = "torchvision.transforms.v2"


class Compose(Transform):
    """Steps in turn: transforms, those of torchvision's v2 and albumentations, callables, or objects with `forward`.

    A callable that requires two arguments gets the image and the target, and returns both.
    """

    def __init__(self, transforms: Iterable[object]) -> None:
        self.transforms = list(transforms)
        self.steps = [adapted for step in self.transforms for adapted in _adapted(step)]

    def __repr__(self) -> str:
        return f"Compose({self.transforms!r})"

    def apply(self, image: Picture, target: Target | None) -> Applied:
        for step in self.steps:
            image, target = step.apply(image, target)
        return image, target


def _adapted(step: Any) -> Iterator[Transform]:
    if type(step) is Compose:
        yield from step.steps
    elif isinstance(step, Transform):
        yield step
    elif derives_from(step, "albumentations"):
        from transforms_lib.augment.from_albumentations import Pipeline

        yield Pipeline(step)
    elif any(derives_from(part, _V2) for part in (step, *leaves(step))):
        from transforms_lib.augment import from_torchvision

        if from_torchvision.is_chain(step):
            yield from Compose(step.transforms).steps
        else:
            yield from_torchvision.Step(step) if from_torchvision.takes_target(step) else _function(step)
    else:
        yield _function(step)


def _function(step: object) -> Transform:
    function = step if callable(step) else getattr(step, "forward", None)
    if not callable(function):
        raise TypeError(f"{step!r} is not a transform. Give a callable, or an object with `forward`.")
    return (OfImageAndTarget if requires_two(getattr(step, "forward", function)) else OfImage)(step, function)
