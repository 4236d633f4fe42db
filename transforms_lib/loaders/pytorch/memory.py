"""Memory for batches that is used again. To have the kernel clear and map new pages costs as much as to decode."""

import collections
import contextlib
import math
import weakref
from typing import Any

import numpy as np
import torch

Shape = tuple[int, ...]

_SPARE = 2  # buffers that wait to be used again


class Recycler:
    """Gives tensors whose memory comes back once nothing refers to it any more."""

    def __init__(self) -> None:
        self._free: collections.deque[np.ndarray] = collections.deque(maxlen=_SPARE)

    def __reduce__(self) -> tuple[Any, ...]:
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

    def keep_mapped(self, batch: Any) -> None:
        """In the main process: torch maps a slot anew each time, unless a tensor of it is still alive."""
        if isinstance(batch, torch.Tensor) and batch.dtype == torch.uint8 and batch.is_shared():
            self._mapped.append(batch)
