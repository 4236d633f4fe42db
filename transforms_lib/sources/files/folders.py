"""What the folders that hold images say of their splits and ids."""

import collections
import functools
import posixpath
import re
from collections.abc import Collection, Iterable

from transforms_lib.sources.splits import is_usual_split, split_named_in

MASK_ENDING = re.compile(r"[_.-](?:mask|segmentation|seg|gt|label|labelids|L)$", re.IGNORECASE)  # of a stem
_FOR_IMAGES = frozenset(("images", "image", "imgs", "img", "jpegimages", "photos", "rgb"))
_FOR_MASKS = re.compile(
    r"masks?|labels?|ann|annotations?|(?:train|val|test)?annot|seg|segmentation\w*|gt|groundtruth|trimaps"
)


def words_in(name: str) -> list[str]:
    return re.split(r"[\W_]+", name.lower())


def is_named_for_images(folder: str) -> bool:
    return not _FOR_IMAGES.isdisjoint(words_in(folder))


def is_named_for_masks(folder: str) -> bool:
    return any(map(_FOR_MASKS.fullmatch, words_in(folder))) and not is_named_for_images(folder)


def common_folder(folders: Iterable[str]) -> str:
    """The innermost that holds them all: empty, or ending in a slash."""
    return posixpath.join(posixpath.commonpath(list(folders) or [""]), "")


class ImageFolders:
    def __init__(self, folders: Collection[str]) -> None:
        self._shared = common_folder(folders)
        by_split = collections.defaultdict(list)
        for folder in folders:
            by_split[self.split_of(f"{folder}/")].append(folder)
        self.splits = {split or "train" for split in by_split}
        self._bases = {split: _base(own) for split, own in by_split.items()}

    def split_of(self, name: str) -> str:
        """That which the folders above a file name, as `val` and `obj_val_data` do. Empty where they name none."""
        return _split_of(name.rpartition("/")[0], self._shared)

    def id_of(self, split: str, name: str) -> str:
        """An image's path below the folder of its split's images."""
        return name.removeprefix(self._bases.get(split, self._bases.get("", self._shared)))


@functools.lru_cache(maxsize=1024)
def _split_of(folder: str, shared: str) -> str:
    exact = (name.lower() for name in reversed(folder.split("/")) if is_usual_split(name))
    among_words = map(split_named_in, reversed(f"{folder}/".removeprefix(shared).split("/")))
    return next(exact, None) or next(filter(None, among_words), "")


def _base(folders: list[str]) -> str:
    """A stray picture, such as a chart at the top, must not change every id."""
    return common_folder(list(filter(is_named_for_images, folders)) or folders)
