"""How a folder's XML files fall into years and splits, and what their ids are."""

import collections
import dataclasses
import functools
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.sources.files.folders import common_folder
from transforms_lib.sources.files.listing import without_extension
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.voc.lists import DEFAULT_LISTS, find_lists
from transforms_lib.sources.parsers.values import to_name
from transforms_lib.sources.splits import is_usual_split

_ANNOTATION_FOLDERS = frozenset(("annotations", "annotation", "annots", "xml", "xmls"))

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

    @property
    def uses_lists(self) -> bool:
        return any(name in self.lists for name in DEFAULT_LISTS)

    def splits(self, any_list: bool) -> set[str]:
        default = self.lists.keys() & set(DEFAULT_LISTS) if self.uses_lists else self.split_folders
        return default | self.lists.keys() if any_list else default


class Layout:
    def __init__(self, xml_folders: Iterable[str], lists: list[Part]) -> None:
        folders = collections.defaultdict(list)
        for folder in xml_folders:
            folders[_place(folder)].append(folder)
        inside = {place: place.marked for place in folders if place.inside}
        # Where no folder is named for annotations, ids start below the one that holds them all.
        self._id_bases = inside or {place: common_folder(several) for place, several in folders.items()}
        splits = collections.defaultdict(set)
        for place in self._id_bases:
            splits[place.folder].add(place.split or "train")
        shared = common_folder(splits)
        self.collections = {
            folder: Collection(folder, folder[len(shared) :], splits[folder], find_lists(lists, folder))
            for folder in sorted(splits)
        }
        self._by_prefix = {collection.id_prefix: collection for collection in self.collections.values()}

    def holds(self, xml: str) -> bool:
        """False for one that is passed over for lying outside the annotation folders."""
        return _place(xml.rpartition("/")[0]) in self._id_bases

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
            image_id = to_name(without_extension(name[len(self._id_bases[place]) :]))
            taken = (place.split, image_id) in found[place.folder]
            found[place.folder][place.split, name if taken else image_id] = name
        return found


@functools.lru_cache(maxsize=1024)
def _place(xml_folder: str) -> _Place:
    folders = xml_folder.split("/")
    splits = [depth for depth, folder in enumerate(folders) if is_usual_split(folder)][:1]
    annotations = [depth for depth, folder in enumerate(folders) if folder.lower() in _ANNOTATION_FOLDERS][:1]
    marks = splits + annotations
    if not marks:
        return _Place("", None, "", False)
    above, through = folders[: min(marks)], folders[: max(marks) + 1]
    split = folders[splits[0]].lower() if splits else None
    folder = posixpath.join(*above, "") if annotations else ""
    return _Place(folder, split, posixpath.join(*through, ""), bool(annotations))
