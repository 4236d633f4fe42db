"""The split lists of Pascal VOC, in ImageSets."""

import re
from collections.abc import Collection, Iterable

from transforms_lib.sources.files.finding import base_name, name_key
from transforms_lib.sources.files.listing import extension, is_image, without_extension
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.splits import safe_split

DEFAULT_LISTS = ("train", "val", "test")
_LIST = re.compile(r"ImageSets/(?:(Main/)|([^/]+/))?([^/]+)\.txt", re.IGNORECASE)
_WITH_COLUMN = re.compile(r"(.+?)\s+([+-]?\d+)")


def is_list(name: str) -> bool:
    return extension(name) == ".txt" and "imagesets/" in name.lower()


def find_lists(files: Iterable[Part], prefix: str) -> dict[str, Part]:
    """By split name: `val` for Main/val.txt, and `Segmentation_val` for the list in another folder."""
    matches = ((_LIST.fullmatch(file.name, len(prefix)), file) for file in files if file.name.startswith(prefix))
    named = (file._replace(split=safe_split((match[2] or "") + match[3])) for match, file in matches if match)
    return {file.split: file for file in named}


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
