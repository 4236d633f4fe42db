"""What the folders that hold images say of their splits and ids."""

import collections
import functools
import posixpath
import re
from collections.abc import Collection, Iterable

from transforms_lib.sources.splits import is_usual_split, meaning_of, split_named_in, split_of, words_in
from transforms_lib.sources.values import to_name

MASK_ENDING = re.compile(r"[_.-](?:mask|segmentation|seg|gt|label|labelids|L)$", re.IGNORECASE)  # of a stem
IMAGE_ENDING = re.compile(r"[_.-](?:img|image|rgb|sat)$", re.IGNORECASE)  # where its mask has one of those
_FOR_IMAGES = frozenset(("images", "image", "imgs", "img", "jpegimages", "photos", "rgb"))
_GENERAL = _FOR_IMAGES | {"data", "dataset", "datasets", "set", "obj", "annotated", "vocdevkit"}
_FOR_MASKS = re.compile(
    r"masks?|labels?|ann|annotations?|(?:train|val|test)?annot|seg|segmentation\w*|gts?|groundtruths?|trimaps"
)


def is_named_for_images(folder: str) -> bool:
    return not _FOR_IMAGES.isdisjoint(words_in(folder))


def is_named_for_masks(folder: str) -> bool:
    return any(map(_FOR_MASKS.fullmatch, words_in(folder))) and not is_named_for_images(folder)


def common_folder(folders: Iterable[str]) -> str:
    """The innermost that holds them all: empty, or ending in a slash."""
    return posixpath.join(posixpath.commonpath(list(folders) or [""]), "")


@functools.lru_cache(maxsize=4096)
def is_general(folder: str) -> bool:
    """Whether a name says only that there are images, or of which split: `images`, `val2017`, `obj_train_data`."""
    return all(word in _GENERAL or is_usual_split(word) for word in words_in(folder))


def id_of_path(split: str, name: str) -> str:
    """A file's path, less the general folders that it starts with. No other file has a bearing on it."""
    folder, slash, rest = name.partition("/")
    return id_of_path(split, rest) if slash and (folder == split or is_general(folder)) else name


class ImageFolders:
    def __init__(self, folders: Collection[str]) -> None:
        self.names = {to_name(name).casefold() for folder in folders for name in folder.split("/")} - {""}
        self.children: dict[str, set[str]] = collections.defaultdict(set)  # the names in each folder, by its path
        for names in (folder.split("/") for folder in folders if folder):
            for depth, name in enumerate(names):
                self.children["/".join(names[:depth])].add(name)
        self.no_splits = {
            posixpath.join(parent, name) for parent, names in self.children.items() for name in _by_chance(names)
        }
        shared = common_folder(folders).split("/")
        self._ignored = self.no_splits.union("/".join(shared[:depth]) for depth in range(len(shared)))
        self._splits: dict[str, str] = {}
        self.splits = {self.split_of(f"{folder}/") or "train" for folder in folders}

    def split_of(self, name: str) -> str:
        """That which the folders above a file name, as `val` and `obj_val_data` do. Empty where they name none."""
        folder = name[: name.rfind("/") + 1]
        if folder not in self._splits:
            self._splits[folder] = split_of(folder, self._ignored)
        return self._splits[folder]


def _by_chance(siblings: Collection[str]) -> list[str]:
    """Those that have a split's word as `test_tube` does, among `flask` and `beaker`."""
    worded = {name: split for name in siblings if (split := split_named_in(name))}
    others = [name for name in siblings if name not in worded and not is_general(name)]
    is_division = len(set(map(meaning_of, worded.values()))) > 1 and len(others) <= len(worded)
    return [] if is_division or len(others) < 2 else [name for name in worded if not is_general(name)]
