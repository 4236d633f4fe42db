"""The kinds of MODEL, a module for each. Telling which one is meant loads none of them."""

import importlib
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from transforms_lib.errors import InputError

if TYPE_CHECKING:
    from transforms_lib.prediction.models.base import Model

ModelName: TypeAlias = str | os.PathLike[str] | Callable[..., object]

# By the form of its name: the module, its class, and the extra of shardwright that it needs.
_KINDS = {
    r"hf:.+": ("hugging_face", "HuggingFaceModel", "transformers"),
    r".*\.onnx": ("onnx", "OnnxModel", "onnx"),
    r".*\.pt2": ("exported", "ExportedModel", "torch"),
    r"[^\W\d][\w.]*:[\w.]+": ("function", "FunctionModel", "torch"),
}


def is_model(given: ModelName) -> bool:
    """As opposed to saved outputs or a results file."""
    return _kind(given) is not None


def open_model(given: ModelName) -> "Model":
    if not (kind := _kind(given)):
        raise InputError(
            f"{given} is not a kind of model that can be run. Give FILE.onnx, FILE.pt2, hf:NAME or module:name; "
            "a checkpoint must first be exported, or be loaded by a function."
        )
    module, name, extra = kind
    try:
        model_class = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    except ImportError as error:
        raise InputError(f"Running {given} needs shardwright's `{extra}` extra ({error}). Install it.") from None
    return model_class(given if callable(given) else os.fspath(given), extra)


def _kind(given: ModelName) -> tuple[str, str, str] | None:
    if callable(given):
        return _kind("module:name")
    name = os.fspath(given)
    kind = next((kind for form, kind in _KINDS.items() if re.fullmatch(form, name, re.IGNORECASE | re.DOTALL)), None)
    is_saved = os.path.isdir(name) or (kind and kind[0] == "function" and os.path.exists(name))
    return None if is_saved else kind
