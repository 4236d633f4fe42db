"""The names of classes that rows give by number."""

import collections
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping

from transforms_lib import storage
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.columns.cells import class_name
from transforms_lib.sources.files.listing import Origin, Part
from transforms_lib.sources.parsers.class_names import load_yaml, names_given, names_in_yaml, read_class_names
from transforms_lib.sources.parsers.documents import as_dict, as_list
from transforms_lib.sources.values import to_name

Declared = Mapping[str, Mapping[int, str]]  # by the name of a value, such as `objects.label`, or ANY
ANY = "*"
_LISTS = ("classnames.txt", "classes.txt", "labels.txt")
_TFDS_LIST = ".labels.txt"
_NUMBERED_LINE = re.compile(r"(\d{1,9}):(.+)")  # as TF-Slim writes them
_MACHINE_ID = "/m/"  # as in Open Images, whose label map has the names that people use
_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_CARD = "README.md"


class ClassNames:
    def __init__(self, declared: Declared, aliases: Mapping[str, str] | None = None) -> None:
        """`aliases` has the names for Open Images' ids."""
        self.declared = {column: _distinct(names) for column, names in declared.items()}
        self._aliases = aliases or {}
        self._columns, self._seen, self._is_nameless = set[str](), set[tuple[str, int]](), False

    def of(self, column: str, stated: object, text: str = "") -> tuple[str | None, int | None]:
        """A class's name and number. `text` is the name that stands beside a number. A negative one is no class."""
        own, text = "" if stated is None else class_name(str(stated)), self._aliases.get(text, text)
        if not _NUMBER.fullmatch(own):
            is_negative = isinstance(stated, int | float) and stated < 0
            return text or (None if is_negative else self._aliases.get(own, own)) or None, None
        number, column = int(own), column if column in self.declared else ANY
        declared = self.declared.get(column, {}).get(number)
        name = text if text and not (declared and text.startswith(_MACHINE_ID)) else declared or own
        if name == declared:  # else the file that declares it is about other numbers
            self._columns.add(column)
        self._is_nameless |= not (text or declared)
        self._seen.add((name, number))
        return name, number

    def catalog(self) -> Catalog:
        declared = {(name, number) for each in self._columns for number, name in self.declared.get(each, {}).items()}
        categories = [Category(name, number) for name, number in declared | self._seen]
        from_zero = bool(self._columns - {ANY})
        return Catalog(categories=categories, numbered_from_zero=from_zero, is_nameless=self._is_nameless)


def _distinct(names: Mapping[int, str]) -> dict[int, str]:
    """An image's class is known by its name alone, and ImageNet has two that are called `crane`."""
    counts = collections.Counter(names.values())
    return {number: name if counts[name] == 1 else f"{name} ({number})" for number, name in names.items()}


def is_names_file(name: str) -> bool:
    return posixpath.basename(name).lower() in _LISTS or name.lower().endswith((".pbtxt", _TFDS_LIST)) or name == _CARD


class NameFiles:
    """The files of class names that lie beside the rows or above them: lists, label maps, a card, and those of TFDS."""

    def __init__(self, origin: Origin, indexes: Iterable[Part], settings: Settings) -> None:
        self._files = [part for part in indexes if is_names_file(part.name)]
        if origin.only:  # its neighbours are not listed
            stem = origin.only.name.rpartition(".")[0]
            names = [
                *_LISTS,
                _CARD,
                "label_map.pbtxt",
                f"{stem}_label_map.pbtxt",
                "label.labels.txt",
                "objects-label.labels.txt",
            ]
            self._files = [
                Part(name, file) for name in names if (file := storage.stat(storage.join(origin.root, name)))
            ]
        self.in_card = dict(item for file in self._files if file.name == _CARD for item in _class_labels_in(file))
        self._files = [file for file in self._files if file.name != _CARD]
        self._files = [file for file in self._files if not file.name.endswith(".pbtxt") or b"item" in file.peek()]
        chosen = names_given(settings.classes)
        self._chosen = {} if all(map(str.isdigit, chosen.values())) else chosen  # numbers only choose among numbers

    def declared_for(self, shard: Part) -> Declared:
        """The nearest file counts, and a label map before a list. Without any, --classes names the numbers."""
        folder, declared = posixpath.dirname(shard.name) + "/", dict[str, Mapping[int, str]](self.in_card)
        for file in sorted(
            self._files, key=lambda file: (-_nearness(file.name, folder), not file.name.endswith(".pbtxt"))
        ):
            own_folder, name = posixpath.split(file.name)
            if not name.endswith(_TFDS_LIST):
                declared[ANY] = declared.get(ANY) or _names_in(file)
            elif own_folder + "/" == folder:
                declared[name.removesuffix(_TFDS_LIST).replace("-", ".")] = _names_in(file)
        return declared if declared or not self._chosen else {ANY: self._chosen}


def _class_labels_in(card: Part) -> Iterator[tuple[str, dict[int, str]]]:
    """The names of each `class_label` among the features of a Hugging Face dataset's card, by its column."""
    header = re.match(r"---\s*\n(.*?)\n---", card.text(), re.DOTALL) if b"class_label" in card.peek() else None
    configs = as_list(load_yaml(card, header[1]).get("dataset_info")) if header else []
    found = [item for config in configs for item in _class_labels(as_dict(config).get("features"), "", card.name)]
    if len(dict(found)) < len({(column, tuple(names.items())) for column, names in found}):
        return  # its configurations differ, and nothing says which these rows are of
    yield from found


def _class_labels(feature: object, column: str, shown: str) -> Iterator[tuple[str, dict[int, str]]]:
    for each in map(as_dict, as_list(feature)):
        own = f"{column}.{each['name']}".lstrip(".") if "name" in each else column
        if "class_label" in each:
            yield own, names_in_yaml(as_dict(each["class_label"]), shown)
        for key in each.keys() & {"dtype", "sequence", "list", "large_list", "struct"}:
            yield from _class_labels(each[key], own, shown)


def _nearness(name: str, folder: str) -> int:
    own = posixpath.join(posixpath.dirname(name), "")
    return len(own) if folder.startswith(own) else -1


def _names_in(file: Part) -> dict[int, str]:
    names, _ = read_class_names(file)
    lines = [_NUMBERED_LINE.fullmatch(name) for name in names.values()]
    return {int(line[1]): to_name(line[2]) for line in lines if line} if all(lines) else names
