"""Decoding as something to hand to a worker, so that only the workers load torch."""

import dataclasses
import functools
import uuid
from collections.abc import Sequence
from typing import Any

from transforms_lib.detection.evaluation.batches import DecodedBatch, DecodingPlan, OutputFile
from transforms_lib.detection.evaluation.settings import EvaluationSettings
from transforms_lib.errors import InputError


@dataclasses.dataclass(frozen=True)
class DecodingTask:
    settings: EvaluationSettings
    plan: DecodingPlan = dataclasses.field(compare=False)
    shares_cores: bool
    run: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)  # a later run must read its cfg afresh

    def __call__(self, files: Sequence[OutputFile]) -> list[DecodedBatch]:
        return _decoder(self).decode(files)


@functools.lru_cache(maxsize=1)
def _decoder(task: DecodingTask) -> Any:
    try:
        import torch
    except ImportError as error:
        raise InputError(f"Decoding outputs needs shardwright's `torch` extra ({error}). Install it.") from None
    from transforms_lib.detection.evaluation.decoding import Decoder

    if task.shares_cores:
        torch.set_num_threads(1)
    return Decoder(task.settings, task.plan)
