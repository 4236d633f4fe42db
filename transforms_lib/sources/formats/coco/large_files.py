"""Cuts a large COCO file into pieces of whole images or annotations, which many workers read at once.

Only its quotes and braces are looked at here. The JSON is checked where the pieces are decoded.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.formats.coco.document import HAS_MASKS

PIECE_BYTES = 8 << 20
LONGEST_ENTRY = 256 << 20
_QUOTE, _OPEN, _CLOSE = b'"{}'
_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?!\0)')  # of an object, in UTF-8
_LIST_KEY = re.compile(rb'"(images|annotations)"\s*:\s*\[\s*\Z')
_COMMA = re.compile(rb"\s*,\s*")
_HAS_BOX = re.compile(rb'"bbox"\s*:\s*\[\s*[^\s\]]')


class Pieces(NamedTuple):
    """The last two make each piece give the segmentations that the whole file would, which enter fingerprints."""

    spans: dict[int, tuple[bytes, int]]  # by where each starts: the key of its list, and its length
    rest: bytes  # the file without them
    needs_masks: bool  # because an annotation has no box
    is_lenient: bool  # because it has a byte-order mark or a NaN

    def parts(self, table: Part) -> list[Part]:
        return [table._replace(start=start, length=length) for start, (_, length) in self.spans.items()]

    def as_document(self, piece: Part) -> bytes:
        key = self.spans[piece.start][0]
        images = b"" if key == b"images" else b'"images":[],'
        return b"".join((codecs.BOM_UTF8 * self.is_lenient, b'{%s"%s":[' % (images, key), piece.read(), b"]}"))


def cut(table: Part, masks: bool) -> Pieces | None:
    """None for a file that is better read whole, or that is not UTF-8. `masks` is whether they are wanted."""
    if table.file.size <= PIECE_BYTES or not _START.match(storage.read(table.file.path, 0, 4096)):
        return None
    spans, rest, key = {}, [], None
    has_masks = lacks_a_box = False
    for start, text, entries in _stretches(table):
        if key and _COMMA.fullmatch(text):  # the list goes on from the last block
            continue
        if not entries:
            key = match[1] if (match := _LIST_KEY.search(text)) else None
        if not (entries and key):
            rest.append(bytes(text))
            continue
        spans[start] = key, len(text)
        if key == b"annotations":
            has_masks = has_masks or bool(HAS_MASKS.search(text))
            lacks_a_box = lacks_a_box or len(_HAS_BOX.findall(text)) < entries
    pieces = Pieces(spans, b"".join(rest), has_masks and lacks_a_box, False)
    if masks or pieces.needs_masks:
        has_nan = any(_has_nan(piece.read()) for piece in pieces.parts(table))
        pieces = pieces._replace(is_lenient=has_nan or not _is_json(pieces.rest))
    return pieces if spans else None


def _has_nan(entries: bytes) -> bool:
    return (b"NaN" in entries or b"Infinity" in entries) and not _is_json(b"[%s]" % entries)


def _is_json(text: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(text, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return False


def _stretches(table: Part) -> Iterator[tuple[int, memoryview, int]]:
    """The whole file, as runs of the top object's objects and what lies between: start, text and how many objects."""
    position, length = 0, PIECE_BYTES
    while position < table.file.size:
        block = storage.read(table.file.path, position, length)
        runs, is_closed = _runs(block, depth=int(position > 0))
        is_last = len(block) < length or position + length == table.file.size
        if is_last and not is_closed:
            raise InputError(f"{table.file.path} looks cut short: its JSON does not end. Export or download it again.")
        if not (runs or is_last):
            length = _longer(length, table, position)
            continue
        done, view = 0, memoryview(block)
        for start, end, entries in runs:
            yield position + done, view[done:start], 0
            yield position + start, view[start:end], entries
            done = end
        if is_last:
            yield position + done, view[done:], 0
            return
        position, length = position + done, PIECE_BYTES


def _longer(length: int, table: Part, position: int) -> int:
    if length >= LONGEST_ENTRY:
        raise InputError(
            f"{table.file.path} has a value of over {LONGEST_ENTRY >> 20} MB after byte {position:,}, which is the "
            "limit for one image or annotation. Check that `images` and `annotations` are at the top of the file."
        )
    return 2 * length


def _runs(block: bytes, depth: int) -> tuple[list[tuple[int, int, int]], bool]:
    """The start, end and count of each run of whole objects with no key between them; and whether the JSON ends."""
    import numpy as np  # here, since every source is loaded to tell the format

    unescaped = block.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in block else block
    codes = np.frombuffer(unescaped, np.uint8)
    marks = np.flatnonzero((codes == _QUOTE) | (codes >= _OPEN))
    kinds = codes[marks]
    places = np.flatnonzero((kinds == _OPEN) | (kinds == _CLOSE))
    braces, quotes_before = marks[places], np.cumsum(kinds == _QUOTE, dtype=np.int32)[places]
    braces, quotes_before = braces[quotes_before % 2 == 0], quotes_before[quotes_before % 2 == 0]  # outside strings
    opens = codes[braces] == _OPEN
    depths = depth + np.cumsum(np.where(opens, 1, -1))
    ends = np.flatnonzero(~opens & (depths == 1))
    starts = np.flatnonzero(opens & (depths == 2))[: len(ends)]
    ends = ends[: len(starts)]
    breaks = np.flatnonzero(quotes_before[starts[1:]] != quotes_before[ends[:-1]]) + 1
    firsts, stops = ([0, *breaks], [*breaks, len(ends)]) if len(ends) else ([], [])
    runs = [
        (int(braces[starts[first]]), int(braces[ends[stop - 1]]) + 1, int(stop - first))
        for first, stop in zip(firsts, stops, strict=True)
    ]
    return runs, bool(len(depths) and depths[-1] <= 0)
