"""What all kinds of MODEL have in common before they are loaded. This module needs no torch."""

import abc
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Size
from transforms_lib.settings.prediction import EvaluationSettings

if TYPE_CHECKING:
    import torch

    from transforms_lib.prediction.models.network import Network

Shape = tuple[int | None, ...]  # None for an axis of any length
_TYPES = ("float32", "float16", "bfloat16", "float64", "uint8")


class Input(NamedTuple):
    """The tensor of images that a model takes."""

    shape: Shape = (None, 3, None, None)
    dtype: str = "float32"

    @classmethod
    def checked(cls, shape: Shape, dtype: str, model: str) -> "Input":
        if len(shape) != 4 or not {3, None} & {shape[1], shape[3]}:
            raise InputError(f"{model} takes {show(shape)}, and not N × 3 × H × W images. Call it from a function.")
        if dtype not in _TYPES:
            raise InputError(f"{model} takes {dtype}, and not floats or bytes. Call it from a function.")
        return cls(shape, dtype)

    @property
    def channels_last(self) -> bool:
        return self.shape[1] != 3 and self.shape[3] == 3

    @property
    def size(self) -> Size | None:
        height, width = self.shape[1:3] if self.channels_last else self.shape[2:]
        return (width, height) if width and height else None


class Description(NamedTuple):
    """What a model says of itself, before it runs."""

    input: Input = Input()
    outputs: tuple[Shape, ...] = ()  # for one image
    names: tuple[str, ...] = ()  # of its classes
    head: str | None = None
    size: Size | None = None  # that it was made for
    stride: int | None = None
    protocol: str | None = None  # of its publisher
    settings: tuple[tuple[str, Any], ...] = ()  # any others that it states
    has_threshold: bool = False  # on scores, built in
    preprocesses: bool = False  # whether it takes images as they are


class Model(abc.ABC):
    """Not loaded yet, and so light enough to send to a worker."""

    path: str | None = None  # that the workers must reach

    def __init__(self, name: str, extra: str) -> None:
        self.name, self.extra = name, extra

    @abc.abstractmethod
    def describe(self) -> Description: ...

    @abc.abstractmethod
    def load(self, settings: EvaluationSettings, device: "torch.device", threads: int) -> "Network":
        """`threads` is the number of cores that one call should use, where calls may run side by side."""


class FileModel(Model):
    def __init__(self, name: str, extra: str) -> None:
        super().__init__(storage.absolute(name), extra)
        self.path = self.name

    @contextlib.contextmanager
    def loading(self, kind: str) -> Iterator[None]:
        if not storage.stat(self.name):
            raise InputError(f"{self.name} does not exist. Check the path.")
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            raise InputError(f"{self.name} can't be loaded as {kind} ({first_line(error)}). Export it again.") from None


def show(shape: Shape) -> str:
    return " × ".join(str(length or "any") for length in shape)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
