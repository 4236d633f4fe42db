"""The value of a cell, which in delimited text is always a string."""

import ast
import contextlib
import functools
import json
import math
import re
import warnings
from typing import Any

import msgspec

from transforms_lib.sources.parsers.documents import as_list
from transforms_lib.sources.parsers.values import to_name, to_number

_THOUSANDS = re.compile(r"-?[1-9]\d?,\d{3}")  # or a decimal comma
_DECIMAL_COMMA = re.compile(r"-?\d*,\d+")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")  # as pandas writes a column that has gaps


class AmbiguousNumberError(Exception):
    """Such as 1,234."""


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "nan", "NaN", "null", "NULL", "NA", "N/A", "#N/A")
    return value is None or (isinstance(value, float) and math.isnan(value))


def has_decimal_comma(value: Any) -> bool:
    return isinstance(value, str) and bool(_DECIMAL_COMMA.fullmatch(value)) and not _THOUSANDS.fullmatch(value)


def number_in(value: Any, decimal_commas: bool) -> float:
    """NaN for anything else."""
    if isinstance(value, str) and "," in value:
        if not decimal_commas and _THOUSANDS.fullmatch(value):
            raise AmbiguousNumberError(value)
        value = (
            value.replace(".", "").replace(",", ".") if value.rfind(",") > value.rfind(".") else value.replace(",", "")
        )
    return to_number(value)


def unpacked(value: Any) -> Any:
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


def coordinates_in(value: Any) -> list[Any]:
    """Of a list, or of text such as `[1 2 3 4]` or `1;2;3;4`."""
    if isinstance(value, str):
        return re.split(r"\s*;\s*" if ";" in value else r"[\s,]+", value.strip("[]() "))
    return as_list(value)


def class_names_in(value: Any) -> list[str]:
    stated = as_list(unpacked(value) if isinstance(value, str) and value.startswith("[") else value)
    return [name for item in stated if item is not None and item == item and (name := _class_name(str(item)))]


@functools.lru_cache(maxsize=1 << 15)
def _class_name(text: str) -> str:
    name = to_name(text)
    return whole[1] if (whole := _WHOLE.fullmatch(name)) else name


def captions_in(value: Any) -> list[str]:
    """Text that merely starts with a bracket is one caption."""
    listed = unpacked(value) if isinstance(value, str) and value.startswith(("['", '["')) else value
    return [
        str(item.get("raw", item) if isinstance(item, dict) else item) for item in as_list(listed) if item is not None
    ]
