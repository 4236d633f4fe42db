"""The files that come with a table: lists of each split's images, and Open Images' names of its classes."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from transforms_lib.records import Sample
from transforms_lib.sources.files.listing import extension, is_image
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.parsers.values import to_name
from transforms_lib.sources.splits import split_named_in

_MACHINE_ID = re.compile(rb'^\W*/[mg]/\w+"?\s*[,;\t]', re.MULTILINE)
_BARE_ID = re.compile(r"[\w/-]+")


def split_lists(parts: Iterable[Part]) -> list[Part]:
    return [part._replace(split=split) for part in parts if (split := _listed_split(part))]


def _listed_split(part: Part) -> str | None:
    """That of a file such as `Flickr_8k.devImages.txt`, which has one image on each line."""
    split = split_named_in(posixpath.basename(part.name))
    if extension(part.name) != ".txt" or not split:
        return None
    lines = list(filter(None, map(str.strip, part.peek().decode(errors="replace").splitlines()[:20])))
    return split if lines and all(is_image(line) or _BARE_ID.fullmatch(line) for line in lines) else None


def read_list(part: Part) -> Iterator[Sample]:
    names = dict.fromkeys(filter(None, map(str.strip, delimited.lines_of(part))))
    return (Sample(part.split, "", name, None) for name in names)


def describes_classes(part: Part) -> bool:
    return "class" in posixpath.basename(part.name).lower() and bool(_MACHINE_ID.search(part.peek()))


def read_class_names(parts: Iterable[Part]) -> dict[str, str]:
    """By machine id, such as /m/01g317."""
    names = {}
    for part in parts:
        match = _MACHINE_ID.search(part.peek())
        header = delimited.Header(match[0][-1:].decode() if match else ",", ("id", "name"), 0)
        for _, values, _ in delimited.entries(delimited.lines_of(part), header, ends_in_prose=True):
            names[values["id"]] = to_name(values.get("name") or values["id"])
    return names
