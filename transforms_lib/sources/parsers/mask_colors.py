"""Which class each colour of a source's masks stands for, from its table of colours and a look at a few masks."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from transforms_lib import storage
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.class_names import read_class_names
from transforms_lib.sources.parsers.delimited import entries, find_header, lines_of, plain
from transforms_lib.sources.values import to_name, to_number

if TYPE_CHECKING:
    from transforms_lib.images.class_masks import ClassMask

_TABLES = ("labelmap.txt", "class_dict.csv", "label_class_dict.csv", "label_colors.txt", "colors.txt")
_COLOR = re.compile(r"(?<![^\s,;:(\[\"])(\d{1,3})[\s,;\"]+(\d{1,3})[\s,;\"]+(\d{1,3})(?![\s,;\"]*\d)")
_INDEX_COLUMNS, _NAME_COLUMNS = ("pixelvalue", "value", "index", "id"), ("class", "name", "classname", "label")
ADE20K_NAMES = "objectInfo150.txt"
_MASKS_OPENED = 12
_MOST_CLASSES = 255  # the next index is the void


def is_table(name: str) -> bool:
    return posixpath.basename(name).lower() in _TABLES


def looks_like_mask(part: Part) -> bool:
    return any(mask.is_flat for mask in _opened([part]))


def read_names(file: Part) -> dict[int, str]:
    """By index, from a list, or from Roboflow's table of `Pixel Value, Class`."""
    if posixpath.basename(file.name) == ADE20K_NAMES:
        rows = (line.split("\t") for line in file.text().splitlines())
        return {0: "unlabelled"} | {int(row[0]): to_name(row[-1]) for row in rows if row[0].strip().isdecimal()}
    if not file.name.lower().endswith(".csv"):
        return read_class_names(file)[0]
    lines = list(lines_of(file))
    header = find_header(lines, lambda name: plain(name) in _INDEX_COLUMNS + _NAME_COLUMNS)
    if not header:
        return {}
    columns = {plain(name): name for name in header.names}
    index, name = (
        next((columns[each] for each in usual if each in columns), header.names[place])
        for place, usual in enumerate((_INDEX_COLUMNS, _NAME_COLUMNS))
    )
    cells = ((to_number(row.values.get(index)), row.values.get(name)) for row in entries(lines, header))
    return {int(number): to_name(text) for number, text in cells if text and number in range(1 << 16)}


def indices_in(mask: Part, colors: bytes) -> set[int]:
    """But for the background and the void. Empty for a mask that can't be read."""
    with contextlib.suppress(UnusableImageError):
        pixels = (each.indices(colors)[0].tobytes() for each in _opened([mask]) if not each.is_wide)
        return set().union(*pixels) - {0, _MOST_CLASSES}
    return set()


def classes_of(masks: Sequence[Part], indexes: Sequence[Part], names: dict[int, str]) -> tuple[dict[int, str], bytes]:
    """The classes' names, and their colours as R, G, B in turn, which are none where pixels are indices."""
    table = next((_read_table(part) for part in indexes if is_table(part.name)), {})
    names, opened = dict(enumerate(table.values())) or names, _opened(masks[:_MASKS_OPENED])
    is_binary = bool(opened) and all(mask.is_black_and_white for mask in opened)
    if table and (any(mask.is_colored for mask in opened) or (is_binary and b"\xff\xff\xff" in table)):
        return names, b"".join(table)
    if is_binary and len(names) <= 2 and any(mask.has_white for mask in opened):
        return names if len(names) == 2 else {0: "0", 1: names.get(0, "1")}, bytes([0, 0, 0, 255, 255, 255])
    return names, b""


def are_wide(masks: Sequence[Part], names: dict[int, str]) -> bool:
    """Whether they have more classes than 8 bits hold. A few names may go with sparse numbers, such as 255."""
    is_many = len(names) > _MOST_CLASSES + 1 or max(names, default=0) > _MOST_CLASSES
    return is_many or any(mask.is_wide for mask in _opened(masks[:_MASKS_OPENED]))


def _read_table(file: Part) -> dict[bytes, str]:
    """A line has a name and a colour, in either order, as CVAT, CamVid and many a CSV write them."""
    table: dict[bytes, str] = {}
    for line in file.text().splitlines():
        if not line.lstrip().startswith("#") and (found := _COLOR.search(line)):
            name = to_name(line[: found.start()].strip(' \t,;:(["') or line[found.end() :].strip(' \t,;:)]"'))
            color = [int(value) for value in found.groups()]
            if max(color) > 255 or bytes(color) in table or len(table) == _MOST_CLASSES:
                raise InputError(
                    f"In {file.name}, {name!r} has no colour of its own, or is past the limit of {_MOST_CLASSES} "
                    "classes. Correct it there."
                )
            table[bytes(color)] = name
    return table


def _opened(parts: Sequence[Part]) -> list["ClassMask"]:
    from transforms_lib.images.class_masks import ClassMask  # here, since every source is loaded to tell the format

    opened = []
    for part in parts:
        try:
            opened.append(ClassMask(storage.content(part.file), Settings.max_pixels))
        except (UnusableImageError, FileNotFoundError):  # which the ledger will say
            continue
    return opened
