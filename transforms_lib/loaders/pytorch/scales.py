"""What a transform's floats are, told from its steps: still to be normalised, or finished."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transforms_lib.augment.base import comes_from
from transforms_lib.errors import InputError

_TO_UNIT_SCALE = {"ToTensor", "ToDtype", "ConvertImageDtype", "ToFloat"}  # by name, so that other libraries' count
_FAR_ABOVE_ONE = 8
_UNSCALED = (
    "The transform's floats are on the 0-255 scale, and would be normalised as if they were 0-1. "
    "Give ToDtype scale=True."
)


def leaves_unit_floats(steps: Sequence[Any]) -> bool:
    names = {type(step).__name__ for step in steps}
    return bool(names & _TO_UNIT_SCALE) and "Normalize" not in names


def require_unit_scale(values: np.ndarray) -> None:
    if values.max() > _FAR_ABOVE_ONE:
        raise InputError(_UNSCALED)


def refuse_unscaled_normalize(steps: Sequence[Any]) -> None:
    """A function of the user's own between the two may well divide by 255."""
    is_float = is_unscaled = False
    for step in steps:
        name = type(step).__name__
        if name == "Normalize" and is_unscaled and np.max(step.std) < 1:
            raise InputError(_UNSCALED)
        if not comes_from(step, "torchvision") or name in ("Lambda", "ToTensor", "ConvertImageDtype", "Normalize"):
            is_float, is_unscaled = True, False
        elif name == "ToDtype" and not is_float and "float" in str(step.dtype):
            is_float, is_unscaled = True, not step.scale
