"""Which devices run a model, how large a batch they hold, and copying to them while they compute."""

from contextlib import AbstractContextManager

import torch

from transforms_lib.errors import InputError, ShardwrightError

_CUDA = torch.device("cuda")
_BATCH_SIZES = 16, 32, 64
_MEMORY_AN_IMAGE = 384 << 20  # for every thread has a batch's pixels and outputs on the device


def choose_devices(names: str | None) -> list[torch.device]:
    """`cuda` and None stand for every GPU that works, and None for the CPU where none does."""
    if names not in (None, "cuda"):
        return list(map(_checked, str(names).split(",")))
    count = torch.cuda.device_count()
    each = [torch.device("cuda", index) for index in range(count)] if count > 1 else [_CUDA]
    return [device for device in each if not _why_unusable(device)] or [_checked(names or "cpu")]


def choose_device(names: str | None) -> torch.device:
    """The first, without starting the others."""
    return _checked(names.partition(",")[0]) if names else torch.device("cpu" if _why_unusable(_CUDA) else "cuda")


def _checked(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (problem := _why_unusable(device)):
        raise InputError(
            f"--device {name} was asked for, as it is by default on Dataflow, but where the work runs {problem}. "
            "Give it a GPU with a driver that suits its torch, or give --device cpu."
        )
    return device


def _why_unusable(device: torch.device) -> str | None:
    """Only using a GPU tells: torch counts one whose driver is too old, or for which it has no kernels."""
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        return f"torch sees {count or 'no'} CUDA devices"
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} can't use the GPU ({str(error).strip().splitlines()[0]})"
    return None


def default_batch_size(names: str | None) -> int:
    """By the memory of this machine's GPU. One that has none may be launching a job, and gives the least."""
    device = torch.device((names or "cuda").partition(",")[0])
    has_gpu = device.type == "cuda" and not _why_unusable(device)
    room = torch.cuda.get_device_properties(device).total_memory // _MEMORY_AN_IMAGE if has_gpu else 0
    return max((size for size in _BATCH_SIZES if size <= room), default=_BATCH_SIZES[0])


def out_of_memory(device: torch.device) -> ShardwrightError:
    return ShardwrightError(f"{device} ran out of memory. Lower --batch-size or --workers.")


class SideStream:
    """What is done on it overlaps the model's work. On the CPU torch's streams do nothing."""

    def __init__(self, device: torch.device) -> None:
        self._module = torch.get_device_module(device)
        self._stream = self._module.Stream(device) if device.type == "cuda" else self._module.Stream()
        self._device = device

    def entered(self) -> AbstractContextManager[None]:
        return self._module.stream(self._stream)

    def hand_over(self, tensor: torch.Tensor) -> torch.Tensor:
        """To the model's stream, which must wait for it, and whose use of it must end before its memory is reused."""
        if tensor.is_cuda:
            current = torch.cuda.current_stream(self._device)
            current.wait_stream(self._stream)
            tensor.record_stream(current)
        return tensor
