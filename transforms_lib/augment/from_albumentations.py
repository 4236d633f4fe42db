"""An albumentations pipeline, whatever its `bbox_params` and `keypoint_params`, and with none."""

import copy
import random

import albumentations
import numpy as np
from PIL import Image

from transforms_lib.augment import tracing
from transforms_lib.augment.base import Applied, Picture, Transform, channels_last, leaves, size_of
from transforms_lib.augment.targets import Target

_BOX_RULES = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
_READ_THE_MASK = ("CropNonEmptyMaskIfExists", "MaskDropout", "ConstrainedCoarseDropout")


class Pipeline(Transform):
    """Each of its steps runs in a Compose of ours, since what the step did must be known before the next."""

    def __init__(self, step: albumentations.BaseCompose | albumentations.BasicTransform) -> None:
        self.step, own = step, copy.deepcopy(step)
        is_chain = isinstance(own, albumentations.Compose)
        boxes = own.processors.get("bboxes") if is_chain else None
        rules = {name: getattr(boxes.params, name) for name in _BOX_RULES} if boxes else {}
        self._chance = own.p if is_chain else 1
        self._steps = [_Step(part, rules) for part in (own.transforms if is_chain else [own])]

    def apply(self, image: Picture, target: Target | None) -> Applied:
        pixels = np.array(channels_last(image), order="C")
        for step in self._steps if random.random() < self._chance else ():
            pixels, target = step.apply(pixels, target)
        is_8_bit = isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8
        return Image.fromarray(pixels) if is_8_bit and isinstance(image, Image.Image) else pixels, target


class _Step:
    def __init__(self, step: object, box_rules: dict[str, object]) -> None:
        self._moves = any(isinstance(leaf, albumentations.DualTransform) for leaf in leaves(step))
        self._reads_mask = any(type(leaf).__name__ in _READ_THE_MASK for leaf in leaves(step))
        self._alone = albumentations.Compose([copy.deepcopy(step)])
        self._with_target = self._moves and albumentations.Compose(
            [step],
            albumentations.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True, **box_rules),
            albumentations.KeypointParams("xy", remove_invisible=False),
        )

    def apply(self, pixels: np.ndarray, target: Target | None) -> Applied:
        if target is None or not self._with_target:
            return _seeded(self._alone)(image=pixels)["image"], target
        before = tracing.tracers(target, size_of(pixels))
        given = {"bboxes": _numbered(before.boxes), "keypoints": _numbered(before.points)}
        if before.numbers is not None:
            given["masks"] = before.numbers.astype(np.float32)[None]  # the one wide type that all of OpenCV takes
            if self._reads_mask:
                given["mask"] = _objects(target)
        moved = _seeded(self._with_target)(image=pixels, **given)
        boxes = np.reshape(moved["bboxes"], (-1, 5))
        points = _by_number(np.reshape(moved["keypoints"], (-1, 3)), len(before.points))
        numbers = None if before.numbers is None else np.asarray(moved["masks"][0])
        after = tracing.Traced(size_of(moved["image"]), boxes[:, :4], boxes[:, 4].round().astype(int), points, numbers)
        return moved["image"], tracing.followed(target, before, after)


def _seeded(pipeline: albumentations.Compose) -> albumentations.Compose:
    """It has generators of its own, which every worker would otherwise run through alike."""
    pipeline.set_random_seed(random.getrandbits(32))
    return pipeline


def _numbered(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, np.arange(len(rows))]).astype(np.float32)


def _by_number(points: np.ndarray, count: int) -> np.ndarray:
    """NaN for a point that was dropped, or that a reflecting border made several of."""
    numbers = points[:, 2].round().astype(int)
    placed = np.full((count, 2), np.nan)
    placed[numbers] = points[:, :2]
    placed[np.bincount(numbers, minlength=count) > 1] = np.nan
    return placed


def _objects(target: Target) -> np.ndarray:
    if "class_mask" in target:
        return np.array(target["class_mask"])
    return np.asarray(target["masks"]).max(axis=0, initial=0)
