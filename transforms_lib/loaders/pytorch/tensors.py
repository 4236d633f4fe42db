"""Arrays and lists are cheap for a worker to send, so tensors are made at the end, on their device."""

from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")


def on_device(part: Any, device: torch.device) -> Any:
    """A part of a batch, with its arrays as tensors."""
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
