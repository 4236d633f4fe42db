"""The forms of value that only a conversion's settings have. Each takes a flag's text or a Python value."""

import os
import re
import unicodedata
from typing import Any

from transforms_lib.settings.options import Parser, integer, number, path, text

NLTK = "nltk"


def holdout(value: object) -> tuple[str, float]:
    name, _, fraction = str(value).partition("=")
    if not re.fullmatch(r"[\w-]{1,64}", name) or not 0 < number()(fraction or 0) < 1:
        raise ValueError("expected NAME=FRACTION, such as val=0.1, with a name of letters, digits, - and _")
    return name, float(fraction)


def channels(value: Any) -> tuple[float, ...]:
    parts = re.split(r"[,\s]+", value.strip()) if isinstance(value, str) else value
    parts = [parts] if isinstance(parts, int | float) else list(parts)
    if len(parts) not in (1, 3):
        raise ValueError("expected one number or three, such as 0.485,0.456,0.406")
    return tuple(map(number(0, 1), parts * 3 if len(parts) == 1 else parts))


def pixel_range(value: Any) -> tuple[float, ...]:
    ends = tuple(map(number(-1e30, 1e30), value.split(",") if isinstance(value, str) else value))
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("expected the values of black and of white, in rising order, such as 0,4095")
    return ends


def background(value: object) -> int | str:
    try:
        return "none" if value == "none" else integer(0, 255)(value)
    except ValueError:
        raise ValueError("expected a grey level from 0 to 255, or none") from None


def group_by(value: Any) -> str:
    try:
        if "(" in text(value) and not re.compile(value).groups:
            raise re.error("it has no group")
    except re.error as error:
        raise ValueError(f"expected a field, or a regular expression such as '^(.+)_frame', and {error}") from None
    return text(value)


def count_or_share(least: int) -> Parser:
    def parse(value: object) -> str:
        if not str(value).endswith("%"):
            return str(integer(least)(value))
        if not (share := number(0, 100)(str(value)[:-1])) and least:
            raise ValueError("expected a share above 0%")
        return f"{share}%"

    return parse


def rename(value: Any) -> tuple[str, str]:
    """Accents are spelt as the sources spell them."""
    pair = value.partition("=")[::2] if isinstance(value, str) else value
    both = [unicodedata.normalize("NFC", str(name).strip()) for name in pair]
    if len(both) != 2 or not all(both):
        raise ValueError("expected OLD=NEW, such as aeroplane=airplane")
    return both[0], both[1]


def names(value: Any) -> tuple[str, ...]:
    names = {text(name).strip() for name in (value.split(",") if isinstance(value, str) else value)}
    return ("all",) if "all" in names else tuple(sorted(names))


def columns(value: Any) -> tuple[tuple[str, str], ...]:
    items = value.split(",") if isinstance(value, str) else value.items() if isinstance(value, dict) else value
    pairs = [item.partition("=")[::2] if isinstance(item, str) else item for item in items]
    if not all(role.strip() and name.strip() for role, name in pairs):
        raise ValueError("expected ROLE=NAME, such as image=path,caption=text")
    return tuple(sorted((role.strip().lower(), name.strip()) for role, name in pairs))


def classes(value: object) -> str:
    return "voc" if value == "voc" else path(value)


def tokenizer(value: object) -> str:
    return path(value) if value != NLTK and os.path.exists(text(value)) else text(value)


def device(value: object) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(value)):
        raise ValueError("expected cpu, cuda or cuda:N")
    return str(value)
