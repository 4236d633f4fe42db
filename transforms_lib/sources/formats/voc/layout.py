"""How a folder's XML files fall into years and into the splits of ImageSets, and what their ids are."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from transforms_lib.sources.files.finding import base_name, name_key
from transforms_lib.sources.files.folders import id_of_path, is_general
from transforms_lib.sources.files.listing import Part, extension, is_image, without_extension
from transforms_lib.sources.splits import is_training, is_usual_split, meaning_of, safe_split, split_named_in
from transforms_lib.sources.values import to_name

OTHER_SPLITS = "ImageSets/splits.txt"  # where `export` names the lists of its splits that have no usual name
_LIST = re.compile(r"ImageSets/(?:(Main/)|([^/]+/))?([^/]+)\.txt", re.IGNORECASE)
_WITH_COLUMN = re.compile(r"(.+?)\s+([+-]?\d+)")
_ANNOTATION_FOLDERS = frozenset(("annotations", "annotation", "annots", "xml", "xmls"))

_LABELS = re.compile(r"^labels?/", re.IGNORECASE)
Xmls = dict[tuple[str | None, str], str]  # (split folder, id): path


def is_list(name: str) -> bool:
    return extension(name) == ".txt" and "imagesets/" in name.lower()


def find_lists(files: Iterable[Part], prefix: str) -> dict[str, Part]:
    """By split name: `val` for Main/val.txt, and `Segmentation_val` for the list in another folder."""
    matches = ((_LIST.fullmatch(file.name, len(prefix)), file) for file in files if file.name.startswith(prefix))
    named = (file._replace(split=safe_split((match[2] or "") + match[3])) for match, file in matches if match)
    return {file.split: file for file in named}


def default_lists(lists: dict[str, Part]) -> dict[str, Part]:
    """Those of `find_lists` that divide the images between them, by split. Others are read only with --split."""
    chosen: dict[str, Part] = {name: lists[name] for name in ("train", "val", "test") if name in lists}
    others = [name for name in sorted(lists) if is_usual_split(name) and name.isalpha() and name != "trainval"]
    for name in others:
        if all(lists[name].peek() != part.peek() for part in chosen.values()):  # else it is a second name for one
            chosen[name] = lists[name]
    if "trainval" in lists and not any(map(is_training, chosen)):
        chosen["train"] = lists["trainval"]
    if "splits" in lists and lists["splits"].name.endswith(OTHER_SPLITS):
        chosen |= {name: lists[name] for name in lists["splits"].text().split() if name in lists}
    return chosen


def line_key(name: str) -> str:
    """As `name_key`, and the same for a line with a second column and for its id."""
    key = name_key(name)
    while columns := _WITH_COLUMN.fullmatch(key):
        key = name_key(columns[1])
    return key


def ids_in(lines: Iterable[str], known_ids: Collection[str]) -> list[str]:
    """The ids, each once. A second column is a per-class list's, where -1 means that the class is absent."""
    ids = []
    for line in lines:
        columns = _WITH_COLUMN.fullmatch(line)
        if columns and _as_id(line, known_ids) not in known_ids:  # an id may itself end in a space and a number
            image_id = _as_id(columns[1], known_ids)
            if columns[2] == "-1":
                continue
            if columns[2] in ("0", "1", "+1") or image_id in known_ids:
                line = image_id
        ids.append(_as_id(line, known_ids))
    return list(dict.fromkeys(ids))


def _as_id(entry: str, known_ids: Collection[str]) -> str:
    if entry in known_ids:
        return entry
    entry = entry.replace("\\", "/")
    if is_image(entry) or extension(entry) == ".xml":
        entry = without_extension(entry)
    return base_name(entry) if entry not in known_ids and base_name(entry) in known_ids else entry


class _Place(NamedTuple):
    folder: str  # the collection's, below the source: empty, or ending in a slash
    split: str | None  # the split folder's name
    marked: str  # the path through the split folder and the annotation folder
    inside: bool  # an annotation folder


@dataclasses.dataclass
class Year:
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
            folder: Year(folder, prefixes[folder], splits[folder], find_lists(lists, folder))
            for folder in sorted(splits)
        }
        self._by_prefix = {collection.id_prefix: collection for collection in self.collections.values()}

    def holds(self, xml: str) -> bool:
        """False for one that is passed over for lying outside the annotation folders."""
        return _place(xml.rpartition("/")[0]) in self._places

    def place_of(self, xml: str) -> tuple[Year, str | None]:
        """Its collection and its split folder."""
        place = _place(xml.rpartition("/")[0])
        return self.collections[place.folder], place.split

    def parse_id(self, sample_id: str) -> tuple[Year, str]:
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
