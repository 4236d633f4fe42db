"""The split lists of Pascal VOC, in ImageSets."""

import re
from collections.abc import Collection, Iterable

from transforms_lib.sources.files.finding import base_name, name_key
from transforms_lib.sources.files.listing import extension, is_image, without_extension
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.splits import is_training, is_usual_split, safe_split

OTHER_SPLITS = "ImageSets/splits.txt"  # where `export` names the lists of its splits that have no usual name
_LIST = re.compile(r"ImageSets/(?:(Main/)|([^/]+/))?([^/]+)\.txt", re.IGNORECASE)
_WITH_COLUMN = re.compile(r"(.+?)\s+([+-]?\d+)")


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
