"""What a source says of itself as a whole."""

import heapq
from collections.abc import Collection, Iterable
from typing import TypeVar

import msgspec

from transforms_lib.dataset.manifest import Decisions
from transforms_lib.errors import some_of
from transforms_lib.sources.survey import Survey

T = TypeVar("T")
OF_IMAGES = ("of images",)  # as the setting `fields`, where those of objects are not worth their time
OF_OBJECTS = "of objects"  # the field of a true image that has those on which all its objects agree
MASK_SUM = "sum of mask"  # the field of a true image that has the checksum of its record's class mask
# By which an image of LVIS names the classes that it is known to lack, and those that are only partly labelled.
FEDERATED_FIELDS = ("neg_category_ids", "not_exhaustive_category_ids")
IGNORED_REGION = "DontCare"  # KITTI's name for a place where nothing is labelled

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
        return some_of(self.first, most, self.count)


class Category(msgspec.Struct, frozen=True):
    name: str
    label: int | None = None  # None where the source does not number it
    parent: str = ""
    keypoints: tuple[str, ...] = ()
    frequency: str = ""  # in LVIS: r, c or f, for rare, common and frequent
    origin: str = ""  # the file or the split that declares it
    display_name: str = ""
    is_region: bool = False  # whether it marks places that a score ignores, and is no class


class Catalog(msgspec.Struct):
    format: str | None = None
    splits: list[str] = []
    categories: list[Category] = []  # those that the source declares, used or not
    named_as_voc: bool = False  # its folder is VOC<year>
    numbered_from_zero: bool = False  # with no background class, as for class folders
    has_masks: bool = False  # that are stored only with --masks
    is_federated: bool = False  # whether its images have the FEDERATED_FIELDS
    is_nameless: bool = False  # whether numbers stand in for the names of its classes
    renumbered: list[str] = []  # the classes to which its files give different numbers
    unread_files: list[str] = []  # that may hold labels
    unread_columns: dict[str, bool] = {}  # with whether each looks like labels
    lost_records: dict[str, tuple[str, int | None]] = {}  # by shard that is cut: its split, and how many if known
    survey: Survey = msgspec.field(default_factory=Survey)  # until the decisions are made
    kept_ids: dict[str, str] = {}  # as in `conversion.reuse.kept_ids`
    downloads: dict[str, int] = {}  # the sizes of the packs that `--fetch` uses, by name
    decisions: dict[str, Decisions] = {}  # by source, as in the manifest
    notices: list[str] = []
    skipped: dict[str, Examples] = {}  # by what they are
    formats: dict[str, str] = {}  # in a merge: by the name of each source
    joined: dict[str, list[str]] = {}  # the classes that each one was made of, where there were several
    mask_classes: dict[str, dict[int, str]] = {}  # by source: the class of each index of its masks, where that is known

    def warnings(self) -> list[str]:
        counted = (f"Skipped {names.count:,} {what}: {names.shown()}." for what, names in self.skipped.items() if names)
        if not (labels := sorted(name for name, is_label in self.unread_columns.items() if is_label)):
            return sorted([*self.notices, *counted])
        unread = (
            f"These columns look like labels, and were not read: {some_of(labels, 12)}. Read one with --columns "
            f"ROLE={labels[0]}, where the role is class, caption, objects, bbox or mask, or carry them with --fields."
        )
        return sorted([*self.notices, *counted, unread])


def merge_catalogs(catalogs: Iterable[Catalog]) -> Catalog:
    """The same whatever the order."""
    parts = list(catalogs)
    return Catalog(
        format=min((part.format for part in parts if part.format), default=None),
        splits=sorted({split for part in parts for split in part.splits}),
        categories=sorted({category for part in parts for category in part.categories}, key=repr),
        named_as_voc=any(part.named_as_voc for part in parts),
        numbered_from_zero=any(part.numbered_from_zero for part in parts),
        has_masks=any(part.has_masks for part in parts),
        is_federated=any(part.is_federated for part in parts),
        is_nameless=any(part.is_nameless for part in parts),
        renumbered=sorted({name for part in parts for name in part.renumbered}),
        unread_files=sorted({name for part in parts for name in part.unread_files}),
        unread_columns=dict(sorted(item for part in parts for item in part.unread_columns.items())),
        lost_records=_by_name(part.lost_records for part in parts),
        survey=Survey.merged(part.survey for part in parts),
        kept_ids=_by_name(part.kept_ids for part in parts),
        downloads=_by_name(part.downloads for part in parts),
        decisions=_by_name(part.decisions for part in parts),
        notices=sorted({notice for part in parts for notice in part.notices}),
        skipped={
            what: sum((part.skipped.get(what, Examples()) for part in parts), Examples())
            for what in sorted({what for part in parts for what in part.skipped})
        },
        formats=_by_name(part.formats for part in parts),
        joined={name: members for part in parts for name, members in part.joined.items()},
        mask_classes=_by_name(part.mask_classes for part in parts),
    )


def _by_name(parts: Iterable[dict[str, T]]) -> dict[str, T]:
    return dict(sorted((item for part in parts for item in part.items()), key=lambda item: item[0]))
