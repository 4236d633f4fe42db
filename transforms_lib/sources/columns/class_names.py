"""The names of classes that records give by number."""

import collections
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any

from transforms_lib import storage
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.files.listing import Origin
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.parsers.class_names import names_given, read_class_names
from transforms_lib.sources.parsers.values import to_name

Declared = Mapping[str, Mapping[int, str]]  # by the name of a value, such as `objects.label`, or ANY
ANY = "*"
_LISTS = ("classnames.txt", "classes.txt", "labels.txt")
_TFDS_LIST = ".labels.txt"
_NUMBERED_LINE = re.compile(r"(\d{1,9}):(.+)")  # as TF-Slim writes them
_MACHINE_ID = "/m/"  # as in Open Images, whose label map has the names that people use
_LARGEST_LABEL = 1 << 62


class ClassNames:
    def __init__(self, declared: Declared) -> None:
        self.declared = {column: _distinct(names) for column, names in declared.items()}
        self._columns: set[str] = set()
        self._of_images: set[tuple[str, int]] = set()

    def of(
        self, column: str, stated: Any, text: Any = None, *, of_image: bool = False
    ) -> tuple[str | None, int | None]:
        """A class's name and number. `text` is the name that stands beside a number. A negative one is no class."""
        text = to_name(text) if isinstance(text, str) else ""
        if isinstance(stated, str):
            return to_name(stated) or None, None
        if not isinstance(stated, int | float) or not 0 <= stated < _LARGEST_LABEL or stated != int(stated):
            return text or None, None
        number, column = int(stated), column if column in self.declared else ANY
        declared = self.declared.get(column, {}).get(number)
        name = text if text and not (declared and text.startswith(_MACHINE_ID)) else declared or str(number)
        if name == declared:  # else the file that declares it is about other numbers
            self._columns.add(column)
        if of_image:
            self._of_images.add((name, number))
        return name, number

    def catalog(self) -> Catalog:
        declared = {(name, number) for each in self._columns for number, name in self.declared.get(each, {}).items()}
        categories = [Category(name, number) for name, number in declared | self._of_images]
        return Catalog(categories=categories, numbered_from_zero=bool(self._columns - {ANY}))


def _distinct(names: Mapping[int, str]) -> dict[int, str]:
    """An image's class is known by its name alone, and ImageNet has two that are called `crane`."""
    counts = collections.Counter(names.values())
    return {number: name if counts[name] == 1 else f"{name} ({number})" for number, name in names.items()}


def is_names_file(name: str) -> bool:
    return posixpath.basename(name).lower() in _LISTS or name.lower().endswith((".pbtxt", _TFDS_LIST))


class NameFiles:
    """The files of class names that lie beside shards or above them: plain lists, label maps, and those of TFDS."""

    def __init__(self, origin: Origin, indexes: Iterable[Part], settings: Settings) -> None:
        self._files = [part for part in indexes if is_names_file(part.name)]
        if origin.only:  # its neighbours are not listed
            stem = origin.only.name.rpartition(".")[0]
            names = [
                *_LISTS,
                "label_map.pbtxt",
                f"{stem}_label_map.pbtxt",
                "label.labels.txt",
                "objects-label.labels.txt",
            ]
            self._files = [
                Part(name, file) for name in names if (file := storage.stat(storage.join(origin.root, name)))
            ]
        self._files = [file for file in self._files if not file.name.endswith(".pbtxt") or b"item" in file.peek()]
        chosen = names_given(settings.classes)
        self._chosen = {} if all(map(str.isdigit, chosen.values())) else chosen  # numbers only choose among numbers

    def declared_for(self, shard: Part) -> Declared:
        """The nearest file counts, and a label map before a list. Without any, --classes names the numbers."""
        folder, declared = posixpath.dirname(shard.name) + "/", dict[str, Mapping[int, str]]()
        for file in sorted(
            self._files, key=lambda file: (-_nearness(file.name, folder), not file.name.endswith(".pbtxt"))
        ):
            own_folder, name = posixpath.split(file.name)
            if not name.endswith(_TFDS_LIST):
                declared[ANY] = declared.get(ANY) or _names_in(file)
            elif own_folder + "/" == folder:
                declared[name.removesuffix(_TFDS_LIST).replace("-", ".")] = _names_in(file)
        return declared if declared or not self._chosen else {ANY: self._chosen}


def _nearness(name: str, folder: str) -> int:
    own = posixpath.join(posixpath.dirname(name), "")
    return len(own) if folder.startswith(own) else -1


def _names_in(file: Part) -> dict[int, str]:
    names, _ = read_class_names(file)
    lines = [_NUMBERED_LINE.fullmatch(name) for name in names.values()]
    return {int(line[1]): to_name(line[2]) for line in lines if line} if all(lines) else names
