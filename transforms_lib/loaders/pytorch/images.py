"""From stored pixels to a batch of floats, normalised exactly once.

Pixels stay in 8 bits for as long as they can: a quarter of the bytes then cross to the main process
and to the device, where they are normalised.
"""

import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from transforms_lib.augment.base import Applied, Picture, channels_last, comes_from, leaves
from transforms_lib.augment.compose import Compose
from transforms_lib.augment.geometric import (
    CenterCrop,
    Geometric,
    Letterbox,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from transforms_lib.augment.targets import Target
from transforms_lib.augment.user_functions import OfImage
from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.batch_decoder import decode_batch, normalize_on_device, require_codec
from transforms_lib.images.deferred import FILTERS, Deferred
from transforms_lib.images.encoding import FLOAT_ENCODINGS
from transforms_lib.images.normalization import Normalization
from transforms_lib.images.to_rgb import to_rgb
from transforms_lib.loaders.pytorch.cropping import can_lead, decode_crops, plan_crop
from transforms_lib.loaders.pytorch.tensors import Images, Recycler, on_device

_TO_UNIT_SCALE = {"ToTensor", "ToDtype", "ConvertImageDtype", "ToFloat"}  # by name, so that other libraries' count
_FAR_ABOVE_ONE = 8
_UNSCALED = (
    "The transform's floats are on the 0-255 scale, and would be normalised as if they were 0-1. "
    "Give ToDtype scale=True."
)
_DEFERRABLE = Resize, Letterbox, CenterCrop, RandomCrop, RandomResizedCrop, RandomHorizontalFlip
_MOVES_PIXELS = re.compile("Flip|Crop|Rotation|Affine|Perspective|Elastic|Augment")


def leaves_unit_floats(steps: Sequence[object]) -> bool:
    names = {type(step).__name__ for step in steps}
    return bool(names & _TO_UNIT_SCALE) and "Normalize" not in names


def require_unit_scale(values: np.ndarray) -> None:
    if values.max() > _FAR_ABOVE_ONE:
        raise InputError(_UNSCALED)


def refuse_unscaled_normalize(steps: Sequence[Any]) -> None:
    """A function of the user's own between the two may well divide by 255."""
    is_float = is_unscaled = False
    for step in steps:
        name = type(step).__name__
        if name == "Normalize" and is_unscaled and np.max(step.std) < 1:
            raise InputError(_UNSCALED)
        if not comes_from(step, "torchvision") or name in ("Lambda", "ToTensor", "ConvertImageDtype", "Normalize"):
            is_float, is_unscaled = True, False
        elif name == "ToDtype" and not is_float and "float" in str(step.dtype):
            is_float, is_unscaled = True, not step.scale


class ImageSteps:
    def __init__(self, manifest: Manifest, transform: object, normalize: bool, has_target: bool) -> None:
        self._transform = Compose([transform])
        steps, given = self._transform.steps, list(leaves(transform))
        if has_target:
            _refuse_blind_moves(self._transform)
        refuse_unscaled_normalize(given)
        self._stored = manifest.normalization
        self._wanted = self._stored if normalize else Normalization()
        stores_floats = manifest.made_with.encoding in FLOAT_ENCODINGS
        self._keeps_floats = stores_floats and not steps and self._wanted == self._stored
        self._takes_arrays = all(isinstance(step, Geometric | RandomHorizontalFlip) for step in steps)
        self._normalizes_floats = leaves_unit_floats(given) and self._wanted != Normalization()
        self._first: Any = steps[0] if steps and can_lead(steps[0]) else None
        self._rest = Compose(steps[1:])
        self.only_crops = bool(self._first) and all(type(step) is RandomHorizontalFlip for step in steps[1:])
        self._memory = Recycler()

    def prepare(self, record: Record, target: Target | None) -> Applied:
        """H×W×C: uint8 RGB that is still to be normalised, or finished floats. If it `only_crops`, maybe a Deferred."""
        if self._first and record.encoded.encoding == "jpeg":
            image, target = plan_crop(self._first, record, target)
            if self.only_crops:
                return self._rest.apply(image, target)
            return self._through(self._rest, next(decode_crops([image])), target)
        if self._keeps_floats:
            return record.pixels, target
        return self.transformed(self.in_8_bits(record), target)

    def in_8_bits(self, record: Record) -> np.ndarray:
        return self._stored.undo(record.pixels)

    def transformed(self, pixels: np.ndarray, target: Target | None) -> tuple[np.ndarray, Target | None]:
        pixels, target = self._through(self._transform, pixels, target)
        return self._wanted.apply(pixels) if self._keeps_floats else pixels, target  # as the rest of its batch

    def _through(self, steps: Compose, pixels: np.ndarray, target: Target | None) -> tuple[np.ndarray, Target | None]:
        image, target = steps.apply(pixels if self._takes_arrays else Image.fromarray(pixels), target)
        pixels = _checked_pixels(image)
        if pixels.dtype != np.uint8 and self._normalizes_floats:
            require_unit_scale(pixels)
            pixels = self._wanted.apply(pixels * np.float32(255))
        return pixels, target

    def finish(self, images: Images, device: torch.device) -> Images:
        if isinstance(images, list):
            return [self._finish(image, device) for image in images]
        return self._finish(images, device)

    def _finish(self, images: torch.Tensor, device: torch.device) -> torch.Tensor:
        images = on_device(images, device)
        if images.dtype != torch.uint8:
            return images
        if images.is_cpu:
            return normalize_on_host(images, self._wanted, self._memory)
        return normalize_on_device(images, self._wanted)


class DeferredSteps(ImageSteps):
    """For decode="gpu": a worker only draws the moves, and the device makes them as it decodes the batch."""

    def __init__(self, manifest: Manifest, transform: object, normalize: bool, has_target: bool) -> None:
        super().__init__(manifest, transform, normalize, has_target)
        require_codec()
        self.only_crops = False  # or the worker would decode them
        for step in self._transform.steps:
            if type(step) not in _DEFERRABLE or getattr(step, "interpolation", "bilinear") not in FILTERS:
                raise InputError(
                    f"decode=\"gpu\" can't run {getattr(step, 'step', step)!r}. It runs shardwright's resizes, crops, "
                    "letterbox and flip, with the nearest, bilinear or bicubic filter. Apply the rest to each batch."
                )

    def prepare(self, record: Record, target: Target | None) -> Applied:
        if record.encoded.encoding != "jpeg":
            return self.transformed(self.in_8_bits(record), target)
        if self._first:
            return self._rest.apply(*plan_crop(self._first, record, target))
        return self._transform.apply(Deferred(record.encoded.image, record.size), target)

    def transformed(self, pixels: np.ndarray, target: Target | None) -> Applied:
        return self._transform.apply(Deferred.of_pixels(pixels), target)

    def finish(self, images: Any, device: torch.device) -> Images:
        """`images` is a list of Deferred."""
        decoded = []
        for image in decode_batch(images, device):
            if isinstance(image, UnusableImageError):
                raise InputError(f"An image {image.detail}. Convert the dataset again.")
            decoded.append(image)
        if len({image.shape for image in decoded}) > 1:
            return [normalize_on_device(image, self._wanted) for image in decoded]
        return normalize_on_device(torch.stack(decoded), self._wanted)


def normalize_on_host(
    images: torch.Tensor, normalization: Normalization, memory: Recycler | None = None
) -> torch.Tensor:
    """The same in a quarter of the time: one pass and not three, into memory that is already mapped."""
    values = (memory or Recycler()).empty(images.shape, np.float32)
    factors, shape = _factors(normalization), (-1, *images.shape[-3:])
    for image, result in zip(images.numpy().reshape(shape), values.numpy().reshape(shape), strict=True):
        for plane, out, (scale, shift) in zip(
            image[::-1] if normalization.bgr else image, result, factors, strict=True
        ):
            cv2.addWeighted(plane, scale, plane, 0, shift, out, cv2.CV_32F)
    return values


def _factors(normalization: Normalization) -> list[tuple[float, float]]:
    pairs = zip(normalization.mean, normalization.std, strict=True)
    return [(1 / (normalization.divisor * std), -mean / std) for mean, std in pairs]


def _checked_pixels(image: Picture) -> np.ndarray:
    if isinstance(image, Image.Image):
        return np.asarray(to_rgb(image))
    pixels = channels_last(image)
    if pixels.ndim != 3 or not (pixels.dtype.kind == "f" or (pixels.dtype == np.uint8 and pixels.shape[2] == 3)):
        raise InputError(
            f"The transform returned {pixels.dtype} of shape {np.shape(image)}. "
            "Return a Pillow image, 8-bit RGB, or floats of shape C×H×W."
        )
    return pixels


def _refuse_blind_moves(transform: Compose) -> None:
    """Those of torchvision's steps that get the image alone are known by name, so this need not wait for a batch."""
    for step in (each.step for each in transform.steps if isinstance(each, OfImage)):
        if comes_from(step, "torchvision") and any(_MOVES_PIXELS.search(type(leaf).__name__) for leaf in leaves(step)):
            raise InputError(
                f"torchvision's {type(step).__name__} would move the pixels and leave the boxes behind. "
                "Use the geometry of torchvision.transforms.v2 in its own Compose, or shardwright's transforms."
            )
