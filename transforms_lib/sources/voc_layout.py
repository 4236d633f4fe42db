"""How a folder's XML files fall into years and splits, and what their ids are."""

import collections
import dataclasses
import functools
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.sources.listing import Listing, extension, without_extension
from transforms_lib.sources.splits import is_usual_split
from transforms_lib.sources.values import to_name
from transforms_lib.sources.voc_lists import DEFAULT_LISTS, find_lists

_ANNOTATION_FOLDERS = frozenset(("annotations", "annotation", "annots", "xml", "xmls"))

Xmls = dict[tuple[str | None, str], str]  # (split folder, id): path


class Place(NamedTuple):
    folder: str  # the collection's, below the source: empty, or ending in a slash
    split: str | None  # the split folder's name
    marked: str  # the path through the split folder and the annotation folder
    inside: bool  # an annotation folder


class Holder(NamedTuple):
    """The innermost folder that holds all of a place's XML files, or all those in one share."""

    place: Place
    folder: str


@dataclasses.dataclass
class Collection:
    """A VOC root, such as one year, or a plain folder of XML files."""

    folder: str
    id_prefix: str
    split_folders: set[str]  # with `train` for XML files that lie in none
    lists: Listing  # by split

    @property
    def uses_lists(self) -> bool:
        return any(name in self.lists for name in DEFAULT_LISTS)

    def splits(self, any_list: bool) -> set[str]:
        default = self.lists.keys() & set(DEFAULT_LISTS) if self.uses_lists else self.split_folders
        return default | self.lists.keys() if any_list else default


class Layout:
    def __init__(self, holders: Iterable[Holder], lists: Listing) -> None:
        every = _innermost(holders)
        inside = {holder.place: holder.place.marked for holder in every if holder.place.inside}
        # Where no folder is named for annotations, ids start below the one that holds them all.
        self._id_bases = inside or {holder.place: posixpath.join(holder.folder, "") for holder in every}
        splits = collections.defaultdict(set)
        for place in self._id_bases:
            splits[place.folder].add(place.split or "train")
        shared = posixpath.join(posixpath.commonpath(list(splits)), "") if splits else ""
        self.collections = {
            folder: Collection(folder, folder[len(shared) :], splits[folder], find_lists(lists, folder))
            for folder in sorted(splits)
        }

    def xmls(self, listing: Listing) -> tuple[dict[str, Xmls], list[str]]:
        """By collection, and those that are passed over for lying outside the annotation folders."""
        found: dict[str, Xmls] = {folder: {} for folder in self.collections}
        strays = []
        for name in _xml_files(listing):
            place = _place(name.rpartition("/")[0])
            if place not in self._id_bases:
                strays.append(name)
                continue
            image_id = to_name(without_extension(name[len(self._id_bases[place]) :]))
            taken = (place.split, image_id) in found[place.folder]
            found[place.folder][place.split, name if taken else image_id] = name
        return found, strays


def holders_in(listing: Listing) -> set[Holder]:
    folders = {name.rpartition("/")[0] for name in _xml_files(listing)}
    return _innermost(Holder(_place(folder), folder) for folder in folders)


def _innermost(holders: Iterable[Holder]) -> set[Holder]:
    folders = collections.defaultdict(list)
    for place, folder in holders:
        folders[place].append(folder)
    return {Holder(place, posixpath.commonpath(several)) for place, several in folders.items()}


def _xml_files(listing: Listing) -> list[str]:
    return [name for name in listing if extension(name) == ".xml"]


@functools.lru_cache(maxsize=1024)
def _place(xml_folder: str) -> Place:
    folders = xml_folder.split("/")
    splits = [depth for depth, folder in enumerate(folders) if is_usual_split(folder)][:1]
    annotations = [depth for depth, folder in enumerate(folders) if folder.lower() in _ANNOTATION_FOLDERS][:1]
    marks = splits + annotations
    if not marks:
        return Place("", None, "", False)
    above, through = folders[: min(marks)], folders[: max(marks) + 1]
    split = folders[splits[0]].lower() if splits else None
    folder = posixpath.join(*above, "") if annotations else ""
    return Place(folder, split, posixpath.join(*through, ""), bool(annotations))
