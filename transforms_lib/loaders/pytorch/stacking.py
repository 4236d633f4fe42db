"""From H×W×C arrays to tensors with their channels first."""

import itertools
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch

from transforms_lib.errors import InputError
from transforms_lib.loaders.pytorch.memory import Shape

Images = torch.Tensor | list[torch.Tensor]


def stack(images: Iterator[np.ndarray], count: int, may_differ: bool, empty: Callable[[Shape], torch.Tensor]) -> Images:
    """One (B, C, H, W) tensor, or if they may and do differ in size, a list. `empty` gives the memory for 8 bits.

    Where it can be, each image is copied as it comes, while it is still in the processor's cache.
    """
    held = list(images) if may_differ else [next(images)]
    if len({(image.shape, image.dtype) for image in held}) > 1:
        return list(map(channels_first, held))
    first = held[0]
    shape = count, first.shape[2], *first.shape[:2]
    batch = empty(shape) if first.dtype == np.uint8 else torch.from_numpy(np.empty(shape, np.float32))
    for image, planes in zip(itertools.chain(held, images), batch.numpy(), strict=True):
        if image.shape != first.shape:
            sizes = " and ".join(f"{width}x{height}" for height, width, _ in sorted([first.shape, image.shape]))
            raise InputError(
                f"Images of {sizes} can't share a batch. "
                "Pass a transform such as Resize((224, 224)), or convert with --resize stretch or letterbox."
            )
        _copy(image, planes)
    return batch


def channels_first(image: np.ndarray) -> torch.Tensor:
    planes = np.empty((image.shape[2], *image.shape[:2]), np.uint8 if image.dtype == np.uint8 else np.float32)
    _copy(image, planes)
    return torch.from_numpy(planes)


def _copy(image: np.ndarray, planes: np.ndarray) -> None:
    if (image.dtype == np.uint8) != (planes.dtype == np.uint8):
        raise InputError("The transform returns 8 bits for some images and floats for others. Return one kind.")
    if image.dtype == np.uint8:  # OpenCV reorders bytes ten times as fast as numpy, if they are contiguous
        cv2.split(cv2.flip(image[:, ::-1], 1) if image.strides[1] < 0 else np.ascontiguousarray(image), list(planes))
    else:
        planes[:] = image.transpose(2, 0, 1)
