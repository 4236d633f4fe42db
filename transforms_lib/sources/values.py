"""Values as annotation tools really write them, read in one way for every source."""

import math
import unicodedata
from typing import Any


def to_number(value: Any) -> float:
    """NaN for anything that is not a number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_side(value: Any) -> int:
    """A stated width or height, or 0 for none."""
    number = to_number(value)
    return round(number) if 0 < number < 1 << 31 else 0


def to_flag(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("true", "yes") or to_number(value) > 0
    return bool(value)


def to_id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def to_name(value: Any) -> str:
    """Without the spaces round it, and in one spelling of accents and spaces that look alike."""
    return unicodedata.normalize("NFC", str(value).replace("\N{NO-BREAK SPACE}", " ").strip())
