"""This process's place among those of torch.distributed."""

from typing import Any

from torch import distributed

from transforms_lib.errors import InputError


def rank_and_world(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """As of now: Lightning joins the processes after the loaders are built."""
    joined = distributed.is_available() and distributed.is_initialized()
    if world_size is None:
        world_size = distributed.get_world_size() if joined else 1
    if rank is not None or world_size == 1:
        return rank or 0, world_size
    if not joined:
        raise InputError(f"world_size={world_size} needs a rank. Pass rank=, or initialise torch.distributed.")
    return distributed.get_rank(), world_size


def from_all_ranks(value: Any) -> list[Any]:
    """Every rank must call it."""
    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values
