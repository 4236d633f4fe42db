"""Values as annotation tools really write them, read in one way for every source."""

import math
import re
import unicodedata
from typing import Any

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+(?:[eE][+-]?[0-9]{1,2})?)?")


def to_number(value: Any) -> float:
    """NaN for anything that is not a number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_side(value: object) -> int:
    """A stated width or height, or 0 for none."""
    number = to_number(value)
    return round(number) if 0 < number < 1 << 31 else 0


def to_flag(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("true", "yes") or to_number(value) > 0
    return value > 0 if isinstance(value, int | float) else bool(value)  # Open Images has -1 for "unknown"


def to_id(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def to_name(value: object) -> str:
    """Without the spaces round it, and in one spelling of accents and spaces that look alike."""
    return unicodedata.normalize("NFC", str(value).replace("\N{NO-BREAK SPACE}", " ").strip())


def to_value(text: str) -> bool | int | float | str | None:
    """A user's own field, from a format that has only text. What would not read back the same, as 007, stays text."""
    if _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    return {"": None, "true": True, "false": False}.get(text.lower(), text)


def is_url(value: str) -> bool:
    return value.lstrip()[:8].lower().startswith(("http://", "https://"))
