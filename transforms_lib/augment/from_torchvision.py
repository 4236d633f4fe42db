"""torchvision's v2 transforms. Those that only colour an image get it alone, as any function does."""

from collections.abc import Callable

import numpy as np
import torch
import torchvision
from packaging.version import Version
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from transforms_lib.augment import targets, tracing
from transforms_lib.augment.base import Applied, Picture, Transform, channels_last, comes_from, leaves, size_of
from transforms_lib.augment.targets import Target
from transforms_lib.augment.user_functions import OfImage, requires_two
from transforms_lib.images.geometry import Size

_OF_BOXES = v2.SanitizeBoundingBoxes, v2.ClampBoundingBoxes, v2.ConvertBoundingBoxFormat
_IDLE = "ClampKeyPoints", "SanitizeKeyPoints", "SetClampingMode"  # by name, since older releases lack them
_XYXY = tv_tensors.BoundingBoxFormat.XYXY
_RELEASE = Version(torchvision.__version__).release


def is_chain(step: object) -> bool:
    return type(step) is v2.Compose


def takes_target(step: Callable[..., object]) -> bool:
    """Also true of an object that hands an image and a target on to its `transforms`, as the reference presets do."""
    if not (isinstance(step, v2.Transform) or requires_two(getattr(step, "forward", step))):
        return False
    return any(
        comes_from(leaf, "torchvision.transforms.v2._geometry")
        or isinstance(leaf, _OF_BOXES)
        or type(leaf).__name__ in _IDLE
        or (isinstance(leaf, v2.Transform) and not comes_from(leaf, "torchvision"))
        for leaf in leaves(step)
    )


class Step(Transform):
    def __init__(self, step: v2.Transform) -> None:
        if isinstance(step, v2.SanitizeBoundingBoxes):  # whatever it was told to keep in step, all must be
            step = v2.SanitizeBoundingBoxes(step.min_size, step.min_area)
        self.step = step
        self._drops = any(isinstance(leaf, v2.SanitizeBoundingBoxes) for leaf in leaves(step))
        self._of_image = OfImage(step, step)

    def apply(self, image: Picture, target: Target | None) -> Applied:
        if isinstance(image, np.ndarray):  # which v2 would pass over
            pixels = np.ascontiguousarray(channels_last(image))
            image = Image.fromarray(pixels) if pixels.dtype == np.uint8 else v2.functional.to_image(pixels)
        if isinstance(self.step, _OF_BOXES) and "boxes" not in (target or {}):
            return image, target
        if type(self.step).__name__ in _IDLE:  # boxes are clipped, and lost keypoints marked, after every step
            return image, target
        if target is None:
            return self.step(image) if isinstance(self.step, v2.Transform) else self.step(image, {})[0], None
        before = tracing.tracers(target, size_of(image))
        # Before 0.24 points were clamped to the image. Before 0.25 every mask had to have a row for each box.
        needed = 25 if self._drops and before.numbers is not None else 24
        if (0, needed) > _RELEASE:
            raise ValueError(f"To move this target through {self.step!r} takes torchvision 0.{needed} or later.")
        changed, moved = self.step(image, self._wrapped(target, before))
        if not isinstance(moved["boxes"], tv_tensors.BoundingBoxes) and isinstance(self.step, v2.Transform):
            return self._of_image.apply(image, target)  # a class of the user's own that takes all for images
        return changed, self._unwrapped(target, before, moved, size_of(changed))

    def _wrapped(self, target: Target, before: tracing.Traced) -> Target:
        canvas, count = before.size[::-1], len(before.rows)
        boxes = tv_tensors.BoundingBoxes(before.boxes.copy(), format=_XYXY, canvas_size=canvas)
        # SanitizeBoundingBoxes drops rows from the labels alone, so there they are the objects' numbers.
        labels = before.rows if self._drops else np.asarray(target.get("labels", before.rows))
        wrapped = {"boxes": boxes, "labels": torch.tensor(labels), "rows": torch.arange(count)}
        wrapped["keypoints"] = tv_tensors.KeyPoints(before.points.copy(), canvas_size=canvas)
        if before.numbers is not None:  # it has no row for each object, and must not seem to
            wrapped["masks"] = tv_tensors.Mask(np.broadcast_to(before.numbers, (1 + (count == 1), *canvas)).copy())
        return wrapped

    def _unwrapped(self, target: Target, before: tracing.Traced, moved: Target, size: Size) -> Target:
        boxes, rows = moved["boxes"], moved["labels" if self._drops else "rows"].numpy()
        if len(rows) != len(boxes):
            raise ValueError(
                f"{self.step!r} keeps {len(boxes)} boxes of {len(rows)}, and does not say which. "
                "Set the others to 0 and let SanitizeBoundingBoxes drop them, or use a function of (image, target)."
            )
        wanted = getattr(boxes, "format", _XYXY)
        numbers = None if before.numbers is None else moved["masks"].numpy()[0]
        after = tracing.Traced(
            size, _converted(boxes.numpy(), wanted, _XYXY), rows, moved["keypoints"].numpy(), numbers
        )
        result = tracing.followed(target, before, after)
        if wanted != _XYXY:
            result |= {"boxes": _converted(result["boxes"], _XYXY, wanted), targets.BOX_FORMAT: wanted.name}
        return result


def _converted(boxes: np.ndarray, old: object, new: object) -> np.ndarray:
    return v2.functional.convert_bounding_box_format(torch.from_numpy(boxes), old, new).numpy()
