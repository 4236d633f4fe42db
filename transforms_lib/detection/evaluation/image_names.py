"""Find the image that an output is named after."""

import posixpath
from collections.abc import Callable, Sequence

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

    def find(self, name: str) -> int | None:
        """The image's position, AMBIGUOUS, or None."""
        last = posixpath.basename(name)
        for spelling in (name, last, last.lstrip("0") if last.isdigit() else last):
            for table in self._tables:
                if spelling in table:
                    return table[spelling]
        return None

    def find_all(self, names: Sequence[str]) -> list[int | None]:
        """By file stem if all names are stems, since the stem `2` may well belong to the image of id 1."""
        by_id = [self._tables[0].get(name) for name in names]
        if None in by_id:
            for table in self._tables[1:]:
                found = [table.get(name) for name in names]
                if None not in found and AMBIGUOUS not in found:
                    return found
        return [self.find(name) for name in names]
