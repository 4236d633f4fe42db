"""Find the image that an output is named after."""

import posixpath
from collections.abc import Callable, Collection, Sequence

from transforms_lib.records import source_id

AMBIGUOUS = -1


def _stem(file_name: str) -> str:
    return posixpath.splitext(file_name)[0]


_SPELLINGS: tuple[Callable[[str, str], tuple[str, ...]], ...] = (  # of an id and a file name, surest first
    lambda image_id, file_name: (image_id,),
    lambda image_id, file_name: (file_name, _stem(file_name)),
    lambda image_id, file_name: (posixpath.basename(file_name), _stem(posixpath.basename(file_name))),
    lambda image_id, file_name: (posixpath.basename(image_id), str(source_id(image_id))),
)


class ImageNames:
    """An image answers to its id, its file's name or stem, and the loaders' numeric `image_id`."""

    def __init__(self, ids: Sequence[str], file_names: Sequence[str]) -> None:
        self._tables: list[dict[str, int]] = [{} for _ in _SPELLINGS]
        for table, spell in zip(self._tables, _SPELLINGS, strict=True):
            for position, (image_id, file_name) in enumerate(zip(ids, file_names, strict=True)):
                for name in spell(image_id, file_name.replace("\\", "/")):
                    table[name] = position if table.get(name, position) == position else AMBIGUOUS

    def readings(self, name: str) -> list[int | None]:
        """The image's position, AMBIGUOUS or None: under each kind of name, and last under the surest that fits."""
        surest = (table[spelling] for spelling in _tried(name) for table in self._tables if spelling in table)
        return [*(table.get(name) for table in self._tables), next(surest, None)]

    def find_all(self, names: Sequence[str]) -> list[int | None]:
        readings = list(map(self.readings, names))
        kind = kind_of_names(set().union(*map(kinds_ruled_out, readings)))
        return [each[kind] for each in readings]


def kinds_ruled_out(readings: Sequence[int | None]) -> set[int]:
    """A name that fits no image rules out none, so that it is the one that is reported."""
    if readings[-1] is None:
        return set()
    return {kind for kind, found in enumerate(readings) if found is None or (kind and found == AMBIGUOUS)}


def kind_of_names(ruled_out: Collection[int]) -> int:
    """The first kind that all outputs' names are of, since the stem `2` may well belong to the image of id 1."""
    return next((kind for kind in range(len(_SPELLINGS)) if kind not in ruled_out), len(_SPELLINGS))


def name_key(name: str) -> str:
    """The same for all the spellings that are tried for a name."""
    return posixpath.basename(name).lstrip("0")


def image_keys(image_id: str, file_name: str) -> set[str]:
    """Those of every name that an image answers to."""
    return {name_key(name) for spell in _SPELLINGS for name in spell(image_id, file_name.replace("\\", "/"))}


def _tried(name: str) -> tuple[str, ...]:
    last = posixpath.basename(name)
    return name, last, last.lstrip("0") if last.isdigit() else last
