"""What a model says of itself before it runs. This module needs no torch."""

from typing import NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Size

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
    settings: tuple[tuple[str, object], ...] = ()  # any others that it states
    has_threshold: bool = False  # on scores, built in
    preprocesses: bool = False  # whether it takes images as they are
    task: str | None = None  # as --iou-type
    other_names: tuple[tuple[str, ...], ...] = ()  # further ways to call its classes, such as by synsets


def show(shape: Shape) -> str:
    return " × ".join(str(length or "any") for length in shape)
