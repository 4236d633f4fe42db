"""From arrays to a batch of tensors on their device, in memory that is used again."""

import collections
import contextlib
import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils._pytree import tree_map

from transforms_lib.errors import InputError

Shape = tuple[int, ...]

_SPARE = 2  # buffers that wait to be used again
Images = torch.Tensor | list[torch.Tensor]
CPU = torch.device("cpu")


class Recycler:
    """Gives tensors whose memory comes back once nothing refers to it any more."""

    def __init__(self) -> None:
        self._free: collections.deque[np.ndarray] = collections.deque(maxlen=_SPARE)

    def __reduce__(self) -> tuple[object, ...]:
        return Recycler, ()

    def empty(self, shape: Shape, dtype: type[np.generic]) -> torch.Tensor:
        size, buffer = math.prod(shape) * np.dtype(dtype).itemsize, None
        with contextlib.suppress(IndexError):
            buffer = self._free.pop()
        if buffer is None or not size <= len(buffer) <= 2 * size:
            # Not `torch.empty`: glibc fails to reuse its aligned blocks, and a worker grows by a gigabyte.
            buffer = np.empty(size, np.uint8)
        lent = buffer[:size].view(dtype).reshape(shape)  # which the tensor's storage keeps alive
        weakref.finalize(lent, self._free.append, buffer)
        return torch.from_numpy(lent)


class Ring:
    """The shared memory in which a worker sends 8-bit batches. The main process copies each as it normalises it.

    A worker is never further ahead than its prefetching allows, so a slot is free again when its turn comes.
    """

    def __init__(self, prefetch_factor: int | None, workers: int) -> None:
        self._length = (prefetch_factor or 2) + 2
        self._slots: collections.deque[torch.Tensor] = collections.deque()
        self._mapped: collections.deque[torch.Tensor] = collections.deque(maxlen=self._length * workers)
        self._own = Recycler()

    def empty(self, shape: Shape) -> torch.Tensor:
        if torch.utils.data.get_worker_info() is None:
            return self._own.empty(shape, np.uint8)
        size = math.prod(shape)
        slot = self._slots.popleft() if len(self._slots) == self._length else None
        if slot is None or len(slot) < size:
            slot = torch.empty(size, dtype=torch.uint8).share_memory_()
        self._slots.append(slot)
        return slot[:size].view(shape)

    def keep_mapped(self, batch: object) -> None:
        """In the main process: torch maps a slot anew each time, unless a tensor of it is still alive."""
        if isinstance(batch, torch.Tensor) and batch.dtype == torch.uint8 and batch.is_shared():
            self._mapped.append(batch)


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
            raise unequal_sizes(first.shape[1::-1], image.shape[1::-1])
        _copy(image, planes)
    return batch


def unequal_sizes(*sizes: Shape) -> InputError:
    shown = " and ".join(f"{width}x{height}" for height, width in sorted(size[::-1] for size in sizes))
    return InputError(
        f"Images of {shown} can't share a batch. "
        'Pass a transform such as Resize((224, 224)) or batch_by="shape", or convert with --resize.'
    )


def padded_stack(planes: Sequence[torch.Tensor], fill: float = 0) -> torch.Tensor:
    """Each is padded at the right and the bottom to the largest."""
    height, width = (max(each.shape[axis] for each in planes) for axis in (-2, -1))
    margins = ((0, width - each.shape[-1], 0, height - each.shape[-2]) for each in planes)
    return torch.stack([torch.nn.functional.pad(*pair, value=fill) for pair in zip(planes, margins, strict=True)])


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


class Placed(NamedTuple):
    """Class masks on their way from a worker, in few bits. Their geometry is for the Evaluator."""

    masks: np.ndarray
    geometry: np.ndarray


def on_device(part: object, device: torch.device) -> Any:
    """A part of a batch, with its arrays as tensors."""
    if isinstance(part, Placed):
        return on_device(part.masks if part.masks.itemsize == 1 else part.masks.astype(np.int32), device).long()
    if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
        part = torch.from_numpy(np.require(part, requirements=["C", "W"]))
    if isinstance(part, torch.Tensor):
        # Only CUDA keeps the source alive until it is copied, and orders the copy before what follows.
        return part.to(device, non_blocking=device.type == "cuda")
    if isinstance(part, dict):  # only the host reads the geometry, and not every device has float64
        return {key: on_device(value, CPU if key == "geometry" else device) for key, value in part.items()}
    if isinstance(part, list) and part and isinstance(part[0], dict):
        return [on_device(target, device) for target in part]
    return part


def moved_to(batch: object, device: torch.device) -> Any:
    """A batch of the user's own making: whatever has a `to`, within any lists, tuples and dicts."""
    return tree_map(lambda leaf: leaf.to(device) if hasattr(leaf, "to") else leaf, batch)
