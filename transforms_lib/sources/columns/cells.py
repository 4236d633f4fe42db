"""The value of a cell, which in delimited text is always a string."""

import ast
import contextlib
import datetime
import decimal
import functools
import json
import math
import re
import warnings
from typing import Any, NamedTuple

import msgspec

from transforms_lib.sources.parsers.documents import as_list
from transforms_lib.sources.values import to_name, to_number
from transforms_lib.storage.base import File

_DEEPEST = 32
_THOUSANDS = re.compile(r"-?[1-9]\d?,\d{3}")  # or a decimal comma
_DECIMAL_COMMA = re.compile(r"-?\d*,\d+")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")  # as pandas writes a column that has gaps


class Unread(NamedTuple):
    """Stands for a value of a kind that is never read, such as a pickle or a video."""

    size: int


class AmbiguousNumberError(Exception):
    """Such as 1,234."""


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "nan", "NaN", "null", "NULL", "NA", "N/A", "#N/A")
    return value is None or (isinstance(value, float) and math.isnan(value))


def has_decimal_comma(value: object) -> bool:
    return isinstance(value, str) and bool(_DECIMAL_COMMA.fullmatch(value)) and not _THOUSANDS.fullmatch(value)


def number_in(value: object, decimal_commas: bool) -> float:
    """NaN for anything else."""
    if isinstance(value, str) and "," in value:
        if not decimal_commas and _THOUSANDS.fullmatch(value):
            raise AmbiguousNumberError(value)
        value = (
            value.replace(".", "").replace(",", ".") if value.rfind(",") > value.rfind(".") else value.replace(",", "")
        )
    return to_number(value)


def unpacked(value: object) -> Any:
    """A list or dict that was written as JSON or as Python prints it. Any other value stays as it is."""
    if isinstance(value, str) and value.startswith(("[", "{", "(")):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                with warnings.catch_warnings(action="ignore"):
                    parsed = parse(value)
                msgspec.json.encode(parsed)  # which fails for what no record could hold, as half a surrogate pair
                if isinstance(parsed, list | dict | tuple):
                    return parsed if isinstance(parsed, dict) else list(parsed)
    return value


def coordinates_in(value: object) -> list[Any]:
    """Of a list, or of text such as `[1 2 3 4]` or `1;2;3;4`."""
    if isinstance(value, str):
        return re.split(r"\s*;\s*" if ";" in value else r"[\s,]+", value.strip("[]() "))
    return as_list(value)


def classes_in(value: object) -> list[Any]:
    stated = as_list(unpacked(value) if isinstance(value, str) and value.startswith("[") else value)
    return [item for item in stated if item is not None and item == item and class_name(str(item))]


def class_names_in(value: object) -> list[str]:
    return [class_name(str(item)) for item in classes_in(value)]


@functools.lru_cache(maxsize=1 << 15)
def class_name(text: str) -> str:
    name = to_name(text)
    return whole[1] if (whole := _WHOLE.fullmatch(name)) else name


def captions_in(value: object) -> list[str]:
    """Text that merely starts with a bracket is one caption."""
    listed = unpacked(value) if isinstance(value, str) and value.startswith(("['", '["')) else value
    listed = _text_in(listed) if isinstance(listed, dict) else listed
    return [str(_text_in(item) if isinstance(item, dict) else item) for item in as_list(listed) if item is not None]


def _text_in(struct: dict[str, object]) -> Any:
    return next((struct[name] for name in ("caption", "text", "raw") if name in struct), struct)


def is_binary(value: object) -> bool:
    return isinstance(value, bytes | File)


def as_field(value: object, depth: int = 0) -> Any:
    """Without what is binary."""
    if depth > _DEEPEST:
        raise ValueError(f"its values are nested past the limit of {_DEEPEST} levels")
    if isinstance(value, dict):
        return {
            name: as_field(item, depth + 1)
            for name, item in value.items()
            if not isinstance(item, bytes | File | Unread)
        }
    if isinstance(value, list | tuple):
        return [as_field(item, depth + 1) for item in value if not is_binary(item)]
    if isinstance(value, decimal.Decimal):
        return float(value)
    return value if isinstance(value, str | int | float | datetime.date | datetime.time | None) else str(value)
