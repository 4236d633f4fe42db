"""From the name that an annotation gives an image to the file.

Only listed files can be found, so no name leads outside the source, and no URL is fetched.
"""

import collections
import itertools
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from transforms_lib.errors import some_of
from transforms_lib.iterables import grouped
from transforms_lib.records import Note, Sample
from transforms_lib.sources.files.folders import is_general, is_named_for_images
from transforms_lib.sources.files.listing import extension, is_image, stem_of
from transforms_lib.sources.splits import split_named_in, stated_split, words_in
from transforms_lib.sources.values import to_name
from transforms_lib.storage.base import File

_URL = re.compile(r"https?://", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"(?:[^?#]*/)?([\w-]+)(?:\.jpg|\.png)?", re.ASCII)


EXACT = 1 << 20  # the closeness of a file that is at its stated path


class Match(NamedTuple):
    files: list[File]  # one, none, or several that fit equally well
    closeness: int = 0


class FolderNames(NamedTuple):
    """Of a whole source, folded."""

    present: Collection[str] = ()  # of those that hold images
    stated: Collection[str] = ()  # and of those among them that are in the path of some label


class ImageFinder:
    def __init__(self, files: Iterable[File], roots: Sequence[str], folder_names: FolderNames | None = None) -> None:
        self._by_path = {file.path: file for file in files}
        self._roots, self._folder_names = roots, folder_names or FolderNames()

    def find(
        self, stated: str, folders: Sequence[str], split: str = "", fits: Callable[[File], bool] = bool, below: str = ""
    ) -> Match:
        """The file at this path below one of the folders; or else the namesake with the longest matching end of it.

        A namesake must lie `below`, by default the first folder, unless the two paths end in the same folder.
        """
        if not self._by_path:  # as when annotations are planned or scored without their images
            return Match([])
        for name in _readings(stated):
            for folder in folders:
                if file := self._by_path.get(_resolve(folder, name)):
                    return Match([file], EXACT)
        wanted, near = folders_in(stated), self.by_name(stated, below or folders[0])
        others = [file for root in self._roots for file in self.by_name(stated, root)] if wanted else []
        closeness = {}
        for file in filter(fits, dict.fromkeys(near + others)):
            shown = self.shown(file.path)
            real = folders_in(shown)
            shared = _shared_end(wanted, real)
            is_near = file in near or not all(map(is_named_for_images, shared))
            if is_near and not self._lies_elsewhere(wanted, real, len(shared)):
                closeness[file] = 4 * len(shared) + 2 * _lies_in_split(shown, split) + (file in near)
        closest = max(closeness.values(), default=0)
        return Match([file for file, own in closeness.items() if own == closest], closest)

    def _lies_elsewhere(self, wanted: Sequence[str], real: Sequence[str], shared: int) -> bool:
        """Whether the paths part at two folders that the source tells apart, as it may `camA` and `camB`."""
        if shared in (len(wanted), len(real)):
            return False
        ours, theirs = wanted[-1 - shared], real[-1 - shared]
        if ours in real or theirs in wanted or words_in(theirs) == ["images"]:
            return False
        return theirs in self._folder_names.stated or (ours in self._folder_names.present and ours != "images")

    def by_name(self, stated: str, folder: str) -> list[File]:
        """The files below a folder that have this base name, or failing that the same in another case."""
        return next(filter(None, (self._named(posixpath.basename(name), folder) for name in _readings(stated))), [])

    def _named(self, name: str, folder: str) -> list[File]:
        found = _below(folder, self._by_name.get(fold(name), []))
        if not is_image(name):
            return found or self._with_any_extension(name, folder)
        return [file for file in found if posixpath.basename(file.path) == name] or found

    def _with_any_extension(self, stem: str, folder: str) -> list[File]:
        found = _below(folder, self._by_stem.get(fold(stem), []))
        return [file for file in found if stem_of(file.path) == stem] or found

    def settle(self, sample: Sample, found: Sequence[File], tried: str) -> None:
        """Give the sample the one file found, or the note that drops it."""
        if len(found) == 1:
            sample.image = found[0]
        elif found:
            detail = f"it could be {some_of(self.shown(file.path) for file in found)}"
            sample.notes = [*sample.notes, Note("dropped_image", "ambiguous_image", detail)]
        else:
            sample.notes = [*sample.notes, Note("dropped_image", "missing_image", f"there is no {self.shown(tried)}")]

    def shown(self, path: str) -> str:
        """Relative, so that the ledger is the same wherever the source lies."""
        return next((path[len(root) + 1 :] for root in self._roots if path.startswith(root + "/")), path)

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        return grouped((fold(path.rpartition("/")[2]), file) for path, file in self._by_path.items())

    @cached_property
    def _by_stem(self) -> dict[str, list[File]]:
        index: dict[str, list[File]] = collections.defaultdict(list)
        for name, files in self._by_name.items():
            if is_image(name):
                index[name.rpartition(".")[0]] += files
        return index


def folders_in(stated: str) -> list[str]:
    """The names of those in a path, folded."""
    if "/" not in stated and "\\" not in stated and "%" not in stated:
        return []
    return [fold(name) for name in _readings(stated)[-1].split("/")[:-1] if name.strip(". ")]


def _shared_end(one: Sequence[str], other: Sequence[str]) -> list[str]:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return [name for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _lies_in_split(name: str, split: str) -> bool:
    return any(split in (stated_split(folder), split_named_in(folder)) for folder in name.split("/")[:-1])


def may_be_one_file(one: str, other: str, in_one_table: bool) -> bool:
    """Of two stated paths. One table that has both `1.jpg` and `camA/1.jpg` means two files by them."""
    ours, theirs = ([name for name in folders_in(path) if not is_general(name)] for path in (one, other))
    if name_key(one) != name_key(other) or (in_one_table and bool(ours) != bool(theirs)):
        return False
    return len(_shared_end(ours, theirs)) == min(len(ours), len(theirs))


def base_name(stated: str) -> str:
    return _as_path(stated).rpartition("/")[2]


def name_key(stated: str) -> str:
    """The same for a stated name, its XML file, and every file that a finder could give for it."""
    if plain := _PLAIN_NAME.fullmatch(stated):  # as nearly all are
        return plain[1].lower()
    name = posixpath.basename(posixpath.normpath(_readings(stated)[-1]))
    while (unescaped := posixpath.basename(_readings(name)[-1])) != name:
        name = unescaped
    key = fold(name)
    while is_image(key) or extension(key) == ".xml":
        key = key.rpartition(".")[0].rstrip()
    return key


def _as_path(stated: str) -> str:
    if _URL.match(stated):
        stated = urllib.parse.unquote(re.split("[?#]", stated)[0])
    return stated.strip().replace("\\", "/")


def _readings(stated: str) -> list[str]:
    """As it stands; and then, if it differs, as a URL means it, whose query may hold the path."""
    literal = _as_path(stated)
    if "%" not in stated and "?" not in stated:
        return [literal]
    path, _, query = stated.strip().partition("?")
    values = (value for _, value in urllib.parse.parse_qsl(query.replace("+", "%2B")) if is_image(value))
    meant = urllib.parse.unquote(path) if is_image(path) else next(values, urllib.parse.unquote(stated))
    return list(dict.fromkeys([literal, _as_path(meant)]))


def _resolve(folder: str, name: str) -> str:
    if "/" not in name:
        return f"{folder}/{name}"
    store, separator, path = folder.rpartition("://")
    return store + separator + posixpath.normpath(posixpath.join(path, name))


def _below(folder: str, files: list[File]) -> list[File]:
    return [file for file in files if file.path.startswith(folder + "/")]


def fold(name: str) -> str:
    return to_name(name).casefold()
