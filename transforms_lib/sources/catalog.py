"""What a source says of itself as a whole."""

import heapq
from collections.abc import Collection, Iterable

import msgspec

_MOST_EXAMPLES = 12


class Examples(msgspec.Struct, frozen=True):
    """How many names there are, and the first few."""

    count: int = 0
    first: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Collection[str]) -> "Examples":
        return cls(len(names), tuple(heapq.nsmallest(_MOST_EXAMPLES, names)))

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(self.count + other.count, Examples.of(self.first + other.first).first)

    def __bool__(self) -> bool:
        return self.count > 0

    def shown(self, most: int = 3) -> str:
        names = self.first[:most]
        return ", ".join(names) + (f" and {self.count - len(names):,} more" if self.count > len(names) else "")


class Category(msgspec.Struct, frozen=True):
    name: str
    label: int | None = None  # None where the source does not number it
    parent: str = ""
    keypoints: tuple[str, ...] = ()


class Catalog(msgspec.Struct):
    format: str | None = None
    splits: list[str] = []
    held_out: list[str] = []  # those of the splits that --holdout carved
    categories: list[Category] = []  # those that the source declares, used or not
    named_as_voc: bool = False  # its folder is VOC<year>
    numbered_from_zero: bool = False  # with no background class, as for class folders
    has_masks: bool = False
    notices: list[str] = []
    skipped: dict[str, Examples] = {}  # by what they are
    formats: dict[str, str] = {}  # in a merge: by the name of each source
    joined: dict[str, list[str]] = {}  # the classes that each one was made of, where there were several
    mask_classes: dict[str, dict[int, str]] = {}  # by source, once classes are joined: what its masks' indices mean

    def warnings(self) -> list[str]:
        counted = (f"Skipped {names.count:,} {what}: {names.shown()}." for what, names in self.skipped.items() if names)
        return sorted([*self.notices, *counted])


def merge_catalogs(catalogs: Iterable[Catalog]) -> Catalog:
    """The same whatever the order."""
    parts = list(catalogs)
    return Catalog(
        format=min((part.format for part in parts if part.format), default=None),
        splits=sorted({split for part in parts for split in part.splits}),
        held_out=sorted({split for part in parts for split in part.held_out}),
        categories=sorted({category for part in parts for category in part.categories}, key=repr),
        named_as_voc=any(part.named_as_voc for part in parts),
        numbered_from_zero=any(part.numbered_from_zero for part in parts),
        has_masks=any(part.has_masks for part in parts),
        notices=sorted({notice for part in parts for notice in part.notices}),
        skipped={
            what: sum((part.skipped.get(what, Examples()) for part in parts), Examples())
            for what in sorted({what for part in parts for what in part.skipped})
        },
        formats=dict(sorted(item for part in parts for item in part.formats.items())),
        joined={name: members for part in parts for name, members in part.joined.items()},
        mask_classes={name: classes for part in parts for name, classes in part.mask_classes.items()},
    )


def some_of(names: Iterable[str], shown: int = 3) -> str:
    """For a message: the first few, and how many more there are."""
    listed = tuple(names)
    return Examples(len(listed), listed).shown(shown)
