"""From stored pixels to a batch of floats, normalised exactly once.

Pixels stay in 8 bits for as long as they can: a quarter of the bytes then cross to the main process
and to the device, where they are normalised.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from transforms_lib.errors import InputError
from transforms_lib.images.flattening import to_rgb
from transforms_lib.images.normalization import Normalization
from transforms_lib.images.transforms import Compose, RandomHorizontalFlip
from transforms_lib.images.transforms.geometric import Geometric
from transforms_lib.images.transforms.targets import Target
from transforms_lib.shards.manifest import Manifest
from transforms_lib.shards.record import Record

Images = torch.Tensor | list[torch.Tensor]

_TO_UNIT_SCALE = {"ToTensor", "ToDtype", "ConvertImageDtype"}  # by name, so that torchvision's count too
_MOVES_PIXELS = re.compile("Flip|Crop|Rotation|Affine|Perspective|Elastic|Augment")


class ImageSteps:
    def __init__(self, manifest: Manifest, transform: Any, normalize: bool, has_target: bool) -> None:
        self._transform = Compose([transform])
        steps = list(_leaves(self._transform))
        if has_target:
            _refuse_blind_moves(self._transform)
        names = {type(step).__name__ for step in steps}
        self._stored = manifest.normalization
        self._wanted = self._stored if normalize else Normalization()
        self._keeps_floats = not steps and self._wanted == self._stored
        self._takes_arrays = all(isinstance(step, Geometric | RandomHorizontalFlip) for step in steps)
        self._normalizes_floats = (
            bool(names & _TO_UNIT_SCALE) and "Normalize" not in names and self._wanted != Normalization()
        )

    def prepare(self, record: Record, target: Target | None) -> tuple[np.ndarray, Target | None]:
        """H×W×C: uint8 RGB that is still to be normalised, or finished floats."""
        pixels = record.pixels
        if pixels.dtype != np.uint8:
            if self._keeps_floats:
                return pixels, target
            pixels = self._stored.undo(pixels)  # exact, since the floats were made from 8 bits
        image, target = self._transform.apply(pixels if self._takes_arrays else Image.fromarray(pixels), target)
        pixels = _channels_last(image)
        if pixels.dtype != np.uint8 and self._normalizes_floats:
            pixels = self._wanted.apply(pixels * np.float32(255))
        return pixels, target

    def finish(self, images: Images, device: torch.device) -> Images:
        if isinstance(images, list):
            return [self._finish(image, device) for image in images]
        return self._finish(images, device)

    def _finish(self, images: torch.Tensor, device: torch.device) -> torch.Tensor:
        images = images.to(device, non_blocking=True)
        if images.dtype != torch.uint8:
            return images
        return (normalize_on_host if images.is_cpu else normalize_on_device)(images, self._wanted)


def normalize_on_device(images: torch.Tensor, normalization: Normalization) -> torch.Tensor:
    """uint8 RGB (..., 3, H, W) to float32."""
    factors = torch.tensor(_factors(normalization), dtype=torch.float32).to(images.device, non_blocking=True)
    scale, shift = factors.T[..., None, None]
    return (images.flip(-3) if normalization.bgr else images).float().mul_(scale).add_(shift)


def normalize_on_host(images: torch.Tensor, normalization: Normalization) -> torch.Tensor:
    """The same in a quarter of the time: one pass and not three, into numpy's memory, which has huge pages."""
    values = np.empty(images.shape, np.float32)
    factors, shape = _factors(normalization), (-1, *images.shape[-3:])
    for image, result in zip(images.numpy().reshape(shape), values.reshape(shape), strict=True):
        for plane, out, (scale, shift) in zip(
            image[::-1] if normalization.bgr else image, result, factors, strict=True
        ):
            cv2.addWeighted(plane, scale, plane, 0, shift, out, cv2.CV_32F)
    return torch.from_numpy(values)


def _factors(normalization: Normalization) -> list[tuple[float, float]]:
    pairs = zip(normalization.mean, normalization.std, strict=True)
    return [(1 / (normalization.divisor * std), -mean / std) for mean, std in pairs]


def stack(images: Sequence[np.ndarray], may_differ: bool) -> Images:
    """H×W×C arrays to one (B, C, H, W) tensor, or if they may and do differ in size, a list."""
    shapes = {image.shape for image in images}
    if len(shapes) > 1 and may_differ:
        return [_stack([image])[0] for image in images]
    if len(shapes) > 1:
        sizes = " and ".join(f"{width}x{height}" for height, width, _ in sorted(shapes)[:2])
        raise InputError(
            f"Images of {sizes} can't share a batch. "
            "Pass a transform such as Resize((224, 224)), or convert with --resize stretch or letterbox."
        )
    return _stack(images)


def _stack(images: Sequence[np.ndarray]) -> torch.Tensor:
    height, width, channels = images[0].shape
    is_bytes = images[0].dtype == np.uint8
    # Not `torch.empty`: glibc fails to reuse its aligned blocks, and a worker grows by a gigabyte.
    batch = np.empty((len(images), channels, height, width), np.uint8 if is_bytes else np.float32)
    for image, planes in zip(images, batch, strict=True):
        if is_bytes:  # OpenCV reorders bytes several times as fast as numpy
            cv2.split(cv2.flip(image[:, ::-1], 1) if image.strides[1] < 0 else image, list(planes))
        else:
            planes[:] = image.transpose(2, 0, 1)
    return torch.from_numpy(batch)


def _channels_last(image: Any) -> np.ndarray:
    if isinstance(image, Image.Image):
        return np.asarray(to_rgb(image))
    pixels = np.asarray(image)
    if pixels.ndim == 3 and (isinstance(image, torch.Tensor) or pixels.shape[2] > 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or not (pixels.dtype.kind == "f" or (pixels.dtype == np.uint8 and pixels.shape[2] == 3)):
        raise InputError(
            f"The transform returned {pixels.dtype} of shape {np.shape(image)}. "
            "Return a Pillow image, 8-bit RGB, or floats of shape C×H×W."
        )
    return pixels


def _leaves(transform: Any) -> Iterator[Any]:
    if not hasattr(transform, "transforms"):
        yield transform
    for step in getattr(transform, "transforms", ()):
        yield from _leaves(step)


def _refuse_blind_moves(transform: Compose) -> None:
    """Other libraries' transforms get the image alone, so a flip among them would spoil the boxes in silence."""
    for step in transform.transforms:
        if isinstance(step, Compose):
            _refuse_blind_moves(step)
        elif type(step).__module__.startswith("torchvision") and any(
            _MOVES_PIXELS.search(type(leaf).__name__) for leaf in _leaves(step)
        ):
            raise InputError(
                f"torchvision's {type(step).__name__} would move the pixels and leave the boxes behind. "
                "Use the transforms and the Compose of transforms_lib, or a function of (image, target)."
            )
