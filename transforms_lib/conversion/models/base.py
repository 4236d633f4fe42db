"""What the stage that runs a model needs to know of one."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from transforms_lib.conversion.write.record import Opened
from transforms_lib.errors import UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.settings.prediction import PredictionSettings

Outcome = bytes | UnusableImageError
Compute = Callable[[list[Sample], list[Any]], Sequence[Outcome]]  # from samples and their prepared images


class BatchModel(abc.ABC):
    """Not loaded yet. A result is bytes, which are cached."""

    name: ClassVar[str]  # of its cache, and in the progress
    holds_whole_images: ClassVar[bool] = False  # then few batches are under way at once

    @abc.abstractmethod
    def recipe(self, sample: Sample) -> object:
        """What a result depends on, besides the picture and any weights."""

    @abc.abstractmethod
    def prepare(self, opened: Opened) -> Any:
        """Raises UnusableImageError."""

    @abc.abstractmethod
    def load(self, placement: PredictionSettings) -> Compute:
        """Several threads call what this gives."""

    @abc.abstractmethod
    def apply(self, sample: Sample, result: bytes) -> Sample: ...

    def telling(self, results: list[bytes]) -> int | None:
        """The place of a result that would show a change of weights. None if the recipe tells of any change."""
        return None

    def agree(self, result: bytes, other: bytes) -> bool:
        return result == other
