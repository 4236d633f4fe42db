"""The split lists of Pascal VOC, in ImageSets."""

import itertools
import re
from collections.abc import Collection, Iterable

from transforms_lib import storage
from transforms_lib.sources.finding import base_name, name_key
from transforms_lib.sources.listing import Listing, extension, is_image, without_extension
from transforms_lib.sources.splits import safe_split
from transforms_lib.sources.values import to_name
from transforms_lib.storage import File

DEFAULT_LISTS = ("train", "val", "test")
PIECE_BYTES = 4 << 20
_LONGEST_LINE = 4096
_LIST = re.compile(r"ImageSets/(?:(Main/)|([^/]+/))?([^/]+)\.txt", re.IGNORECASE)
_WITH_COLUMN = re.compile(r"(.+?)\s+([+-]?\d+)")


def find_lists(listing: Listing, prefix: str) -> dict[str, File]:
    """By split name: `val` for Main/val.txt, and `Segmentation_val` for the list in another folder."""
    matches = ((_LIST.fullmatch(name, len(prefix)), file) for name, file in listing.items() if name.startswith(prefix))
    return {safe_split((match[2] or "") + match[3]): file for match, file in matches if match}


def list_files(listing: Listing) -> Listing:
    """Those that may be lists, of whichever collection."""
    return {name: file for name, file in listing.items() if extension(name) == ".txt" and "imagesets/" in name.lower()}


def spans_of(file: File) -> list[tuple[int, int]]:
    """The start and length of each piece of a list, in whole lines."""
    cuts = [0]
    while cuts[-1] + PIECE_BYTES < file.size:
        start = cuts[-1] + PIECE_BYTES
        near = storage.read(file.path, start, _LONGEST_LINE)
        if b"\n" not in near or b"\0" in near:  # in UTF-16 and UTF-32 that byte need not end a line
            break
        cuts.append(start + near.index(b"\n") + 1)
    return [(start, end - start) for start, end in itertools.pairwise([*cuts, file.size]) if end > start]


def read_lines(file: File, start: int, length: int) -> list[str]:
    return list(filter(None, map(to_name, storage.read_text(file.path, start, length).splitlines())))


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
