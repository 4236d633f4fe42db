"""What a source says of itself as a whole, and the unit in which it is read."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import msgspec

from transforms_lib.records import Sample


class Category(msgspec.Struct, frozen=True):
    name: str
    label: int | None = None  # None where the source does not number it
    parent: str = ""
    keypoints: tuple[str, ...] = ()


class Catalog(msgspec.Struct):
    format: str | None = None
    splits: list[str] = []
    categories: list[Category] = []  # those that the source declares, used or not
    named_as_voc: bool = False  # its folder is VOC<year>
    has_masks: bool = False
    notices: list[str] = []


def merge_catalogs(catalogs: Iterable[Catalog]) -> Catalog:
    """The same whatever the order."""
    parts = list(catalogs)
    return Catalog(
        format=next((part.format for part in parts if part.format), None),
        splits=sorted({split for part in parts for split in part.splits}),
        categories=sorted({category for part in parts for category in part.categories}, key=repr),
        named_as_voc=any(part.named_as_voc for part in parts),
        has_masks=any(part.has_masks for part in parts),
        notices=sorted({notice for part in parts for notice in part.notices}),
    )


class Part(Protocol):
    """A share of a source that one worker reads."""

    def read(self) -> Iterator[Sample | Catalog]: ...


def some_of(names: Iterable[str], shown: int = 3) -> str:
    """For a message: the first few, and how many more there are."""
    listed = list(names)
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown:,} more" if len(listed) > shown else "")
