"""How a folder's XML files fall into years and splits, and what their ids are."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.sources.files.folders import id_of_path, is_general
from transforms_lib.sources.files.listing import without_extension
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.voc.lists import default_lists, find_lists
from transforms_lib.sources.parsers.values import to_name
from transforms_lib.sources.splits import meaning_of, split_named_in

_ANNOTATION_FOLDERS = frozenset(("annotations", "annotation", "annots", "xml", "xmls"))

_LABELS = re.compile(r"^labels?/", re.IGNORECASE)
Xmls = dict[tuple[str | None, str], str]  # (split folder, id): path


class _Place(NamedTuple):
    folder: str  # the collection's, below the source: empty, or ending in a slash
    split: str | None  # the split folder's name
    marked: str  # the path through the split folder and the annotation folder
    inside: bool  # an annotation folder


@dataclasses.dataclass
class Collection:
    """A VOC root, such as one year, or a plain folder of XML files."""

    folder: str
    id_prefix: str
    split_folders: set[str]  # with `train` for XML files that lie in none
    lists: dict[str, Part]  # by split

    def __post_init__(self) -> None:
        self._defaults = default_lists(self.lists)
        self.lists |= self._defaults

    @property
    def uses_lists(self) -> bool:
        return bool(self._defaults)

    def splits(self, any_list: bool) -> set[str]:
        default = set(self._defaults) or self.split_folders
        return default | self.lists.keys() if any_list else default

    def lists_within(self, split: str) -> list[Part]:
        """Those whose images a split's list has too, as `trainval` has those of `val`, where it stands for `train`."""
        is_union = split in self._defaults and self._defaults[split].split != split
        return [part for name, part in self._defaults.items() if is_union and meaning_of(name) == "val"]


class Layout:
    def __init__(self, xml_folders: Iterable[str], lists: list[Part]) -> None:
        places = set(map(_place, xml_folders))
        self._places = {place for place in places if place.inside} or places
        splits = collections.defaultdict(set)
        for place in self._places:
            splits[place.folder].add(place.split or "train")
        prefixes = {folder: id_of_path("", folder) for folder in splits}
        if len(set(prefixes.values())) < len(prefixes):
            prefixes = {folder: folder for folder in splits}
        self.collections = {
            folder: Collection(folder, prefixes[folder], splits[folder], find_lists(lists, folder))
            for folder in sorted(splits)
        }
        self._by_prefix = {collection.id_prefix: collection for collection in self.collections.values()}

    def holds(self, xml: str) -> bool:
        """False for one that is passed over for lying outside the annotation folders."""
        return _place(xml.rpartition("/")[0]) in self._places

    def place_of(self, xml: str) -> tuple[Collection, str | None]:
        """Its collection and its split folder."""
        place = _place(xml.rpartition("/")[0])
        return self.collections[place.folder], place.split

    def parse_id(self, sample_id: str) -> tuple[Collection, str]:
        """The collection, and the id within it."""
        prefix = sample_id
        while prefix not in self._by_prefix and prefix:
            prefix = posixpath.join(posixpath.dirname(prefix.rstrip("/")), "")
        return self._by_prefix.get(prefix) or next(iter(self.collections.values())), sample_id[len(prefix) :]

    def xmls(self, names: Iterable[str]) -> dict[str, Xmls]:
        """By collection."""
        found: dict[str, Xmls] = {folder: {} for folder in self.collections}
        for name in names:
            place = _place(name.rpartition("/")[0])
            below = name.removeprefix(place.marked)
            below = below if place.inside else id_of_path("", _LABELS.sub("", below))
            image_id = to_name(without_extension(below))
            taken = (place.split, image_id) in found[place.folder]
            found[place.folder][place.split, name if taken else image_id] = name
        return found


@functools.lru_cache(maxsize=1024)
def _place(xml_folder: str) -> _Place:
    folders = xml_folder.split("/")
    splits = [depth for depth, folder in enumerate(folders) if _names_split(folder)][:1]
    annotations = [depth for depth, folder in enumerate(folders) if folder.lower() in _ANNOTATION_FOLDERS][:1]
    marks = splits + annotations
    if not marks:
        return _Place("", None, "", False)
    above, through = folders[: min(marks)], folders[: max(marks) + 1]
    split = split_named_in(folders[splits[0]]) if splits else None
    folder = posixpath.join(*above, "") if annotations else ""
    return _Place(folder, split, posixpath.join(*through, ""), bool(annotations))


def _names_split(folder: str) -> bool:
    return bool(split_named_in(folder)) and is_general(folder)
