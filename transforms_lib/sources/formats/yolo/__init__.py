"""YOLO: a text file for each image, in the folders or lists that the dataset names for its splits.

Their paths often begin on another machine, or with a `../` or `data/` that is not there, so only their ends count.
"""

import collections
import posixpath
import re
from collections.abc import Iterator

from transforms_lib import storage
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.bases.source import Evidence
from transforms_lib.sources.catalog import Category
from transforms_lib.sources.files.folders import is_named_for_images
from transforms_lib.sources.files.listing import Listing, Listings, Part, extension, is_image, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.yolo import config
from transforms_lib.sources.formats.yolo.config import Config, is_usual_list
from transforms_lib.sources.formats.yolo.lines import read_lines, with_meaning_of_lines
from transforms_lib.sources.parsers.class_names import YAML
from transforms_lib.sources.splits import split_named_in, split_of, words_in

_FRACTION = rb"[+-]?(?:[01](?:[.,]\d*)?|\.\d+|\d[.,]?\d*[eE]-\d+|[01][.,]?\d*[eE]\+0+)"
_LINE = re.compile(rb'(?:^|\r)[ \t"]*\d+(?:[.,]\d+(?:[eE][+-]\d+)?)?(?:[ \t,;"]+%s(?![\d.])){4}' % _FRACTION, re.M)
_FIVE_NUMBERS = re.compile(rb"(?:\d+(?: +\d[\d.]*){4}\s*?(?:\n|\Z))+\s*")
_MASKS = re.compile(r"(?:^|/)masks?/", re.IGNORECASE)
_FILES_PEEKED = 10


class Splits:
    def __init__(self, config: Config, overview: Overview, indexes: list[Part]) -> None:
        self.lists: list[Part] = []
        self.notices: list[str] = []
        self._folders: dict[str, str] = {}  # the split of each, by its path with a final slash
        self._kinds: set[str] = set()
        usual = [part for part in indexes if is_usual_list(part.name) and _lists_images(part)]
        found = {key: self._found(config, key, overview) for key in config.paths}
        if not any(found.values()):
            found = grouped((stem_of(part.name).lower(), part) for part in usual)
        named = collections.Counter(place for places in found.values() for place in places)
        for key, places in found.items():
            self._add(key if any(named[place] > 1 for place in places) else _name(key, places), places)

    def _found(self, config: Config, key: str, overview: Overview) -> list[str | Part]:
        places = {path: _find(path, config, overview) for path in config.paths[key]}
        if lacking := [path for path, place in places.items() if place is None]:
            self.notices.append(f"{config.name} names {lacking[0]} for {key}, which is not among the source's files.")
        return list(dict.fromkeys(place for place in places.values() if place is not None))

    def _add(self, split: str, places: list[str | Part]) -> None:
        for place in places:
            name = place.name if isinstance(place, Part) else place
            earlier = self._folders | {part.name: part.split for part in self.lists}
            if name in earlier:
                self.notices.append(
                    f"{name or 'The source'} is named for {split} too, and is read once, as {earlier[name]}."
                )
            elif isinstance(place, Part):
                self.lists.append(place._replace(split=split))
            else:
                self._folders[place] = split
            self._kinds |= set() if name in earlier else {_kind(split)}

    @property
    def are_declared(self) -> bool:
        return bool(self._kinds)

    def of(self, folder: str, named_by_folder: str) -> str:
        """The split of a file that no list names. A split's folder counts even if the YAML leaves it out."""
        if above := [declared for declared in self._folders if folder.startswith(declared)]:
            return self._folders[max(above, key=len)]
        is_new = named_by_folder and _kind(named_by_folder) not in self._kinds
        return named_by_folder if is_new and not self.lists else ""


def _kind(split: str) -> str:
    return "val" if split.startswith(("val", "dev")) else split[:4]


def _name(key: str, places: list[str | Part]) -> str:
    """That of the folder or list, where it means what the key does: `valid` for `val: valid/images`."""
    paths = [place.name if isinstance(place, Part) else place for place in places]
    names = {split_of(path) or key for path in paths}
    return min(names) if len(names) == 1 and _kind(min(names)) == _kind(key) else key


def _lists_images(part: Part) -> bool:
    return any(is_image(line.strip()) for line in part.peek().decode(errors="replace").splitlines()[:5])


def _find(path: str, config: Config, overview: Overview) -> str | Part | None:
    """A list, or a folder's path with a final slash."""
    near = posixpath.dirname(config.name)
    if extension(path) == ".txt":
        folders = dict.fromkeys([near, *sorted(overview.folders(".txt"), key=lambda name: name.count("/"))[:20]])
        names = (posixpath.join(folder, ending) for ending in _endings(config.base, path) for folder in folders)
        files = ((name, storage.stat(storage.join(overview.origin.root, name))) for name in names)
        return next((Part(name, file) for name, file in files if file), None)
    if not _endings("", path):
        return posixpath.join(near, "")
    for ending in _endings(config.base, path):
        below = (f"/{folder}/" for folder in overview.image_folders())
        found = {
            folder[1 : folder.index(f"/{ending}/") + len(ending) + 2] for folder in below if f"/{ending}/" in folder
        }
        if found:
            return min(found, key=lambda folder: (not folder.startswith(near), folder.count("/"), folder))
    return None


def _endings(base: str, path: str) -> list[str]:
    """From the longest, but none that has lost the name of its split."""
    own = list(_names(path))
    names = own if path.startswith("/") or not own else [*_names(base), *own]
    last = max((place for place, name in enumerate(own) if split_named_in(name)), default=len(own) - 1)
    return ["/".join(names[start:]) for start in range(len(names) - len(own) + last + 1)]


def _names(path: str) -> Iterator[str]:
    return (name for name in path.split("/") if name not in ("", ".", ".."))


class Yolo(Sidecar):
    title = "YOLO labels"
    outlines_are_labels = True
    suffixes = (".txt",)
    unlabelled_are_negatives = True

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_LINE.search(label.peek()))

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """Stray numbers in a text file are no labels, unless it is named after an image or lies among labels."""
        if only := overview.origin.only:
            return Evidence(only.name) if config.describes_dataset(only) else None
        texts = overview.examples(".txt")
        among_labels = [part for part in texts if "labels" in words_in(part.name) or not overview.image_folders()]
        labels = overview.sidecars(".txt")[:_FILES_PEEKED] + among_labels[:_FILES_PEEKED]
        found = next(filter(cls.recognises, labels), None)
        if not found and overview.sidecars(".txt"):  # all empty, or all in need of a ledger line
            found = next(filter(config.describes_dataset, overview.examples(*YAML, ".data")[:_FILES_PEEKED]), None)
        in_pixels = (part for part in overview.sidecars(".txt")[:_FILES_PEEKED] if "labels" in words_in(part.name))
        found = found or next((part for part in in_pixels if _FIVE_NUMBERS.fullmatch(part.peek())), None)
        return Evidence(found.name) if found else None

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return config.is_config(part.name)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        self._config = config.read_config(overview.origin, indexes, settings)
        self._splits = Splits(self._config, overview, indexes)
        super().__init__(overview, indexes + self._splits.lists, settings)
        labels = [part for part in overview.sidecars(".txt") or overview.examples(".txt") if self.is_label(part.name)]
        self._config = with_meaning_of_lines(self._config, labels, settings)
        self.lists = self._splits.lists
        self.catalog.notices = self._splits.notices
        if not self._config.names:
            self.catalog.notices.append("No file names the classes, so their numbers are their names. See --classes.")
        self.catalog.numbered_from_zero, self.catalog.is_nameless = True, not self._config.names
        self.catalog.categories = [
            Category(name, label, keypoints=self._config.keypoint_names.get(label, ()))
            for label, name in self._config.names.items()
        ]
        self._has_masks = any(_MASKS.search(f"{folder}/") for folder in overview.image_folders())
        self._beside = set(overview.folders(".txt")) - {""} if len(overview.image_folders()) > 1 else None

    def read_label(self, label: Part, sample: Sample) -> None:
        read_lines(label, sample, self._config, self.settings)

    def images_in(self, listings: Listings) -> Listing:
        images = super().images_in(listings)
        return {name: file for name, file in images.items() if not _MASKS.search(name)} if self._has_masks else images

    def split_of(self, *folders: str) -> str:
        if not self._splits.are_declared:
            return super().split_of(*folders)
        return self._splits.of(folders[0], next(filter(None, map(self.image_folders.split_of, folders)), ""))

    def negative_split(self, folder: str) -> str:
        """Not every picture that lies about, such as a chart of results, is a background."""
        belongs = self._splits.are_declared or self._beside is None or folder.rstrip("/") in self._beside
        belongs = belongs or is_named_for_images(folder) or bool(self.image_folders.split_of(folder))
        return self.split_of(folder) if belongs else ""
