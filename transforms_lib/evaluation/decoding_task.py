"""Decoding as something to hand to a worker, so that only the workers load torch."""

import dataclasses
import functools
import uuid
from collections.abc import Sequence
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.evaluation.batches import DecodedBatch, OutputFile
from transforms_lib.evaluation.settings import EvaluationSettings
from transforms_lib.images.geometry import Size


@dataclasses.dataclass(frozen=True)
class DecodingTask:
    settings: EvaluationSettings
    num_classes: int
    fixed_size: Size | None
    shares_cores: bool
    run: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)  # a later run must read its cfg afresh

    def __call__(self, files: Sequence[OutputFile]) -> list[DecodedBatch]:
        return _decoder(self).decode(files)


def names_in(files: Sequence[OutputFile]) -> list[str]:
    """Of the images that these files hold."""
    _import_torch()
    from transforms_lib.detection.saved_outputs import read_names

    return [name for file in files for name in read_names(file.file, file.name)]


@functools.lru_cache(maxsize=1)
def _decoder(task: DecodingTask) -> Any:
    torch = _import_torch()
    from transforms_lib.evaluation.decoding import Decoder

    if task.shares_cores:
        torch.set_num_threads(1)
    return Decoder(task.settings, task.num_classes, task.fixed_size)


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise InputError(f"Decoding outputs needs shardwright's `torch` extra ({error}). Install it.") from None
    return torch
