"""Declare a setting once: its flag, TOML key, Python argument and manifest entry all follow.

This module imports nothing heavy, so that `--help` is quick.
"""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json

S = TypeVar("S")
Parser = Callable[[Any], Any]

# What a change of the setting changes: the bytes of a record, which records go where, only the
# name of an input whose content is fingerprinted, or nothing that is stored.
Effect = Literal["records", "plan", "path", "run"]


@dataclasses.dataclass(frozen=True)
class Option:
    parse: Parser  # takes the flag's text or a Python value; raises ValueError with what it expected
    help: str
    metavar: str | None
    effect: Effect
    repeatable: bool


def option(
    default: object,
    parse: Parser,
    help: str,
    metavar: str | None = None,
    *,
    effect: Effect = "records",
    repeatable: bool = False,
) -> Any:
    """A dataclass field that is a setting. One with no `metavar` is a switch."""
    declared = Option(parse, help, metavar, effect, repeatable)
    return dataclasses.field(default=default, metadata={"option": declared})


def one_of(default: str | None, names: tuple[str, ...], help: str) -> Any:
    return option(default, choice(*names), help, "|".join(names))


def options_of(settings_class: Any) -> dict[str, Option]:
    return {field.name: field.metadata["option"] for field in dataclasses.fields(settings_class)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def opposite(name: str) -> str:
    """The name that turns a switch off."""
    return name.removeprefix("no_") if name.startswith("no_") else f"no_{name}"


def parse_values(settings_class: type[S], given: Mapping[str, object]) -> Json:
    """Check and convert settings by name. None means that one was not given."""
    options = options_of(settings_class)
    values = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        if name not in options:
            close = difflib.get_close_matches(name, options, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else "See --help for the names."
            raise InputError(f"There is no setting {key!r}. {remedy}")
        if value is not None:
            values[name] = _parse(name, options[name], value)
    return values


def _parse(name: str, declared: Option, value: object) -> object:
    try:
        if not declared.repeatable:
            return declared.parse(value)
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(dict.fromkeys(declared.parse(item) for item in items))
    except (ValueError, TypeError) as error:
        raise InputError(f"{flag(name)} can't be {value!r}: {error}.") from None


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def text(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("expected a name")
    return os.fspath(value)


def path(value: object) -> str:
    from transforms_lib import storage

    return storage.absolute(text(value))


def choice(*names: str) -> Parser:
    def parse(value: object) -> str:
        if value not in names:
            raise ValueError(f"expected one of {', '.join(names)}")
        return value

    return parse


def integer(low: float = -math.inf, high: float = math.inf) -> Parser:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"[+-]?\d+", str(value).strip()) or not low <= int(value) <= high:
            raise ValueError(f"expected a whole number{_bounds(low, high)}")
        return int(value)

    return parse


def number(low: float = -math.inf, high: float = math.inf) -> Parser:
    def parse(value: Any) -> float:
        try:
            parsed = float(value)
        except ValueError:
            parsed = math.nan
        if isinstance(value, bool) or not (math.isfinite(parsed) and low <= parsed <= high):
            raise ValueError(f"expected a number{_bounds(low, high)}")
        return parsed

    return parse


def _bounds(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low} to {high}"
    return f" of {low} or more" if low > -math.inf else ""


MAX_SIDE = 16_384


def size(value: object) -> tuple[int, int]:
    """Width and height, from N, "WxH" or a pair."""
    sides = value if isinstance(value, list | tuple) else re.split("[xX×]", str(value))
    try:
        width, height = map(integer(1, MAX_SIDE), sides * 2 if len(sides) == 1 else sides)
    except ValueError:
        raise ValueError(f"expected N or WxH, with sides from 1 to {MAX_SIDE}") from None
    return width, height
