"""Tables of text, as people and spreadsheets save them: any delimiter, a title, empty rows, or no header."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.json_values import Fields
from transforms_lib.sources.files.listing import Part, is_image
from transforms_lib.sources.parsers.documents import refuse_if_larger

LONGEST_LINE = 16 << 20
_MOST_LINES_A_ROW = 1000
DELIMITERS = ",\t;|"
_LINES_SEARCHED = 30  # for the header


class Entry(NamedTuple):
    """A row of a table, or an item of a JSON list."""

    place: str  # for messages, as in "line 7"
    values: Fields  # by column
    fault: str = ""


class Header(NamedTuple):
    delimiter: str
    names: tuple[str, ...]  # 1, 2, 3 and so on where the table has none
    line: int  # 0 where it has none
    spans_lines: bool = True  # whether a quoted cell may


def plain(name: str) -> str:
    """One spelling of `File Name`, `file_name` and `fileName`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def lines_of(part: Part) -> Iterator[str]:
    refuse_if_larger(part)
    text = storage.open_text(part.read())
    try:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE:
                raise InputError(
                    f"{part.file.path}, line {number}, reaches the limit of {LONGEST_LINE:,} characters. Shorten it."
                )
            yield line
    except UnicodeError as error:
        raise InputError(f"{part.file.path} is not Unicode text ({error}). Save it as UTF-8.") from None


def find_header(lines: Iterable[str], is_known: Callable[[str], bool]) -> Header | None:
    """The row above the data with the most known names, under the delimiter that gives the most."""
    first = list(itertools.islice(((n, line) for n, line in enumerate(lines, 1) if line.strip()), _LINES_SEARCHED))
    found = [scored for delimiter in DELIMITERS if (scored := _scored_header(first, delimiter, is_known))]
    return max(found, key=lambda scored: scored[0])[1] if found else None


def _scored_header(
    lines: list[tuple[int, str]], delimiter: str, is_known: Callable[[str], bool]
) -> tuple[tuple[int, bool, int], Header] | None:
    rows = [(number, cells) for number, cells, _ in _rows(lines, delimiter) if sum(map(bool, cells)) > 1]
    data = next((at for at, (_, cells) in enumerate(rows) if any(map(is_image, cells))), None)
    if not rows:
        return None
    above = rows if data is None else rows[:data][::-1]
    number, cells = max(above, key=lambda row: sum(map(is_known, row[1])), default=(0, []))
    known, width = sum(map(is_known, cells)), len(rows[data or 0][1])
    if not known and (len(cells) != width or any(map(str.isdigit, cells))):
        number, cells = 0, [""] * width
    names = [name or str(at) for at, name in enumerate(cells, 1)]
    names = [f"{name} ({at + 1})" if names.index(name) < at else name for at, name in enumerate(names[:10_000])]
    return (known, data is not None, -DELIMITERS.index(delimiter)), Header(delimiter, tuple(names), number)


def entries(lines: Iterable[str], header: Header, ends_in_prose: bool = False) -> Iterator[Entry]:
    """With `ends_in_prose`, the last column may hold the delimiter without quotes."""
    names, width = header.names, len(header.names)
    below = itertools.islice(enumerate(lines, 1), header.line, None)
    for number, cells, fault in _rows(below, header.delimiter, width, ends_in_prose, header.spans_lines):
        if any(cells) and tuple(cells) != names:  # as where files were concatenated
            if any(cells[width:]):
                fault = fault or f"has {len(cells)} cells, and the table {width} columns"
            yield Entry(f"line {number}", dict(zip(names, cells, strict=False)), fault)


def _rows(
    lines: Iterable[tuple[int, str]],
    delimiter: str,
    width: int = 0,
    ends_in_prose: bool = False,
    spans_lines: bool = True,
) -> Iterator[tuple[int, list[str], str]]:
    """A stray quote costs at most its own line: the lines that it swallowed are read again."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    again: collections.deque[tuple[int, str]] = collections.deque()
    unread = iter(lines)

    def coming() -> Iterator[tuple[int, str]]:
        return iter(lambda: again.popleft() if again else next(unread, None), None)

    for number, line in coming():
        cells, fault = line.split(delimiter), ""
        if '"' in line:
            taken: list[tuple[int, str]] = []
            quoted = _quoted_row(itertools.chain([line], _noting(coming(), taken) if spans_lines else ()), delimiter)
            if quoted is None or (taken and len(quoted) < width):
                again.extendleft(reversed(taken))
                is_open = line.count('"') % 2 and any(cell.lstrip().startswith('"') for cell in cells)
                fault = "has a quote that is never closed" if is_open and delimiter in ",;" else ""
                quoted = [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in cells]
            cells = quoted
        if ends_in_prose and len(cells) > width:
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :]).strip().rstrip(delimiter)]
        yield number, [cell.strip() for cell in cells], fault


def _noting(lines: Iterator[tuple[int, str]], taken: list[tuple[int, str]]) -> Iterator[str]:
    for numbered in itertools.islice(lines, _MOST_LINES_A_ROW):
        taken.append(numbered)
        yield numbered[1]


def _quoted_row(lines: Iterable[str], delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;"))
    except csv.Error:
        return None
