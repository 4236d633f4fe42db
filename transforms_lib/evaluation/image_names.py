"""Which of the truth's images a name stands for: an id, a file's name or its stem."""

import posixpath
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Size
from transforms_lib.records import Sample, source_id

AMBIGUOUS = -1


def _stem(file_name: str) -> str:
    return posixpath.splitext(file_name)[0]


def _composed(name: str) -> str:
    """macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def _as_number(stem: str) -> str:
    return stem.lstrip("0") or "0" if stem.isdigit() else stem


_SPELLINGS: tuple[Callable[[str, str], tuple[str, ...]], ...] = (  # of an id and a file name, surest first
    lambda image_id, file_name: (image_id,),
    lambda image_id, file_name: (file_name, _stem(file_name)),
    lambda image_id, file_name: (posixpath.basename(file_name), _stem(posixpath.basename(file_name))),
    lambda image_id, file_name: (posixpath.basename(image_id), str(source_id(image_id))),
    lambda image_id, file_name: (_as_number(_stem(posixpath.basename(file_name))),),  # as Ultralytics writes a stem
)

Readings = Sequence[int | None]  # an image's position, AMBIGUOUS or None, for each way to read a name


class ImageNames:
    """An image answers to its id, its file's name or stem, and the loaders' numeric `image_id`."""

    def __init__(self, ids_and_file_names: Iterable[tuple[str, str]]) -> None:
        self._tables: list[dict[str, int]] = [{} for _ in _SPELLINGS]
        for position, (image_id, file_name) in enumerate(ids_and_file_names):
            for table, spell in zip(self._tables, _SPELLINGS, strict=True):
                for name in map(_composed, spell(image_id, file_name.replace("\\", "/"))):
                    table[name] = position if table.get(name, position) == position else AMBIGUOUS

    @property
    def keys(self) -> set[str]:
        """Those of every name that the images answer to."""
        return {name_key(name) for table in self._tables for name in table}

    def readings(self, name: str) -> Readings:
        """As each kind of name, and last as the surest kind that fits."""
        last = posixpath.basename(name := _composed(name))
        tried = name, last, last.lstrip("0") if last.isdigit() else last
        surest = (table[spelling] for spelling in tried for table in self._tables if spelling in table)
        return [*(table.get(name) for table in self._tables), next(surest, None)]

    def find_all(self, names: Sequence[str]) -> list[int | None]:
        readings = list(map(self.readings, names))
        kind = kind_of_names(set().union(*map(_kinds_ruled_out, readings)))
        return [each[kind] for each in readings]


def find_images(known: Sequence[Sample], paths: Sequence[str], names: Sequence[str]) -> list[int]:
    """The position of the image that each name, which is found at that path, stands for."""
    images = []
    found = ImageNames((image.id, image.file_name) for image in known).find_all(names)
    for path, name, image in zip(paths, names, found, strict=True):
        if image is None or image == AMBIGUOUS:
            raise InputError(f"{path} {_unknown_image(name, image)}")
        images.append(image)
    return images


def name_key(name: str) -> str:
    """The same for all the spellings that are tried for a name, so that a join can bring it to its image."""
    return ascii(posixpath.basename(_composed(name)).lstrip("0"))


def _kinds_ruled_out(readings: Readings) -> set[int]:
    """A name that fits no image rules out none, so that it is the one that is reported."""
    if readings[-1] is None:
        return set()
    return {kind for kind, found in enumerate(readings) if found is None or (kind and found == AMBIGUOUS)}


def kind_of_names(ruled_out: Collection[int]) -> int:
    """The first kind that all outputs' names are of, since the stem `2` may well belong to the image of id 1."""
    return next((kind for kind in range(len(_SPELLINGS)) if kind not in ruled_out), len(_SPELLINGS))


def _unknown_image(name: str, position: int | None) -> str:
    """To follow the path of the output."""
    if position == AMBIGUOUS:
        return f"is for {name!r}, which fits several images. Name outputs by image id."
    return (
        f"is for image {name!r}, which the truth does not have. "
        "Check --truth and --split, and name outputs by image id or file stem."
    )


class InputSizes(NamedTuple):
    """What an output's input size may be, until it is known which kind of name all the outputs have."""

    name: str
    by_kind: list[Size | str]  # or why there is none
    ruled_out: set[int]

    @classmethod
    def of(cls, name: str, readings: Readings, sizes: Sequence[Size | None]) -> "InputSizes":
        unsized = f"is for image {name!r}, whose size is unknown or which was dropped. State its size, or remove it."
        found = [_unknown_image(name, at) if at is None or at == AMBIGUOUS else sizes[at] or unsized for at in readings]
        return cls(name, found, _kinds_ruled_out(readings))
