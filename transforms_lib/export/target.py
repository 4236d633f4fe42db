"""What a layout provides: the files of one record, and those that speak of a whole split."""

import collections
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.export.names import Name, split_roles
from transforms_lib.settings.export import ExportSettings

Lines = Callable[[str, str], Iterator[bytes]]  # of one split and list, in the order of the records
Indexes = dict[str, Iterable[bytes]]  # each file's content, in parts, by its path


@dataclasses.dataclass
class Entry:
    """All that is written for one record."""

    files: dict[str, bytes] = dataclasses.field(default_factory=dict)  # by path
    lines: dict[str, list[bytes]] = dataclasses.field(default_factory=dict)  # for the indexes, by list
    losses: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    objects_left_out: int = 0


class Target(ABC):
    title: ClassVar[str]
    holds: frozenset[str]  # kinds of label, as `losses.py` names them
    lists_classes: ClassVar[bool] = True
    numbers_images: ClassVar[bool] = False
    needs_jpeg: ClassVar[bool] = False

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        self.manifest, self.splits, self.roles = manifest, splits, split_roles(splits)

    @abstractmethod
    def image_folder(self, split: str) -> str: ...

    def label_folders(self, split: str) -> dict[str, str]:
        """The extension of the files in each."""
        return {}

    @abstractmethod
    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        """All but the image itself."""

    @abstractmethod
    def indexes(self, lines: Lines) -> Indexes:
        """They are written last, so no tool finds a dataset before it is whole. Call `lines` only as they are read."""

    def warnings(self) -> list[str]:
        return []
