"""From stored pixels to a batch of floats, normalised exactly once.

Pixels stay in 8 bits for as long as they can: a quarter of the bytes then cross to the main process
and to the device, where they are normalised.
"""

import re
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from transforms_lib.augment.base import channels_last, comes_from, leaves
from transforms_lib.augment.compose import Compose
from transforms_lib.augment.geometric import Geometric, RandomHorizontalFlip
from transforms_lib.augment.targets import Target
from transforms_lib.augment.user_functions import OfImage
from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import FLOAT_ENCODINGS
from transforms_lib.images.normalization import Normalization
from transforms_lib.images.to_rgb import to_rgb
from transforms_lib.loaders.pytorch import decoding, scales
from transforms_lib.loaders.pytorch.memory import Recycler
from transforms_lib.loaders.pytorch.stacking import Images
from transforms_lib.loaders.pytorch.tensors import on_device

_MOVES_PIXELS = re.compile("Flip|Crop|Rotation|Affine|Perspective|Elastic|Augment")


class ImageSteps:
    def __init__(self, manifest: Manifest, transform: Any, normalize: bool, has_target: bool) -> None:
        self._transform = Compose([transform])
        steps, given = self._transform.steps, list(leaves(transform))
        if has_target:
            _refuse_blind_moves(self._transform)
        scales.refuse_unscaled_normalize(given)
        self._stored = manifest.normalization
        self._wanted = self._stored if normalize else Normalization()
        stores_floats = manifest.settings["encoding"] in FLOAT_ENCODINGS
        self._keeps_floats = stores_floats and not steps and self._wanted == self._stored
        self._takes_arrays = all(isinstance(step, Geometric | RandomHorizontalFlip) for step in steps)
        self._normalizes_floats = scales.leaves_unit_floats(given) and self._wanted != Normalization()
        self._first: Any = steps[0] if steps and decoding.can_lead(steps[0]) else None
        self._rest = Compose(steps[1:])
        self._memory = Recycler()

    def prepare(self, record: Record, target: Target | None) -> tuple[np.ndarray, Target | None]:
        """H×W×C: uint8 RGB that is still to be normalised, or finished floats."""
        if self._first and record.encoded.encoding == "jpeg":
            return self._through(self._rest, *decoding.decode_through(self._first, record, target))
        if self._keeps_floats:
            return record.pixels, target
        return self.transformed(self.in_8_bits(record), target)

    def in_8_bits(self, record: Record) -> np.ndarray:
        """Exactly, since floats were made from 8 bits."""
        return record.pixels if record.pixels.dtype == np.uint8 else self._stored.undo(record.pixels)

    def transformed(self, pixels: np.ndarray, target: Target | None) -> tuple[np.ndarray, Target | None]:
        pixels, target = self._through(self._transform, pixels, target)
        return self._wanted.apply(pixels) if self._keeps_floats else pixels, target  # as the rest of its batch

    def _through(self, steps: Compose, pixels: np.ndarray, target: Target | None) -> tuple[np.ndarray, Target | None]:
        image, target = steps.apply(pixels if self._takes_arrays else Image.fromarray(pixels), target)
        pixels = _checked_pixels(image)
        if pixels.dtype != np.uint8 and self._normalizes_floats:
            scales.require_unit_scale(pixels)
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


def normalize_on_device(images: torch.Tensor, normalization: Normalization) -> torch.Tensor:
    """uint8 RGB (..., 3, H, W) to float32."""
    factors = on_device(np.array(_factors(normalization), np.float32), images.device)
    scale, shift = factors.T[..., None, None]
    return (images.flip(-3) if normalization.bgr else images).float().mul_(scale).add_(shift)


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


def _checked_pixels(image: Any) -> np.ndarray:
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
