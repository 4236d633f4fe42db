"""Dicts whose keys and types are known only as the program runs."""

from collections.abc import Iterator, Mapping
from typing import Any

Json = dict[str, Any]  # an object of a document that we read or write, such as the one that `--json` prints
Fields = dict[str, Any]  # the user's own values for an image or an object, by name


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With `inner` within `outer` named `outer.inner`."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
