"""At which depth a folder's splits and classes are, and whether its images have labels of another kind."""

import collections
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.sources.catalog import Examples
from transforms_lib.sources.listing import Listing, drawn_from, extension, is_image, stem_of
from transforms_lib.sources.splits import is_usual_split, safe_split
from transforms_lib.sources.values import to_name

_NOT_CLASSES = frozenset(("images", "jpegimages", "annotations", "labels"))
_STEMS_SAMPLED = 1000


class Tree(NamedTuple):
    """The shape of the folders that hold images."""

    shared: str  # the innermost folder that holds every image
    shallowest: int  # the fewest folders above an image
    split_depths: frozenset[int]  # at which some folder is named as a split, and has folders in it
    class_depths: frozenset[int]  # at which some folder could be named after a class

    @classmethod
    def of(cls, listing: Listing) -> "Tree | None":
        folders = {name.rpartition("/")[0] for name in listing if is_image(name)}
        return cls.merged(map(cls._of_one, folders))

    @classmethod
    def _of_one(cls, path: str) -> "Tree":
        folders = _folders(path)
        splits = frozenset(depth for depth, name in enumerate(folders[:-1]) if is_usual_split(name))
        names = (to_name(name).lower() for name in folders)
        classes = (depth for depth, name in enumerate(names) if name not in _NOT_CLASSES and not is_usual_split(name))
        return cls(path, len(folders), splits, frozenset(classes))

    @classmethod
    def merged(cls, trees: Iterable["Tree | None"]) -> "Tree | None":
        if not (present := [tree for tree in trees if tree]):
            return None
        shared, shallowest, splits, classes = zip(*present, strict=True)
        common = posixpath.commonpath(shared)
        return cls(common, min(shallowest), frozenset().union(*splits), frozenset().union(*classes))

    def depths(self) -> tuple[int | None, int]:
        """That of the split folders, if there are any, and that of the class folders."""
        top = 0  # past each folder that holds nothing but the real ones, as after unpacking an archive
        shared = _folders(self.shared)
        while top < min(len(shared), self.shallowest - 1) and not is_usual_split(shared[top]):
            top += 1
        return (top, top + 1) if top in self.split_depths else (None, top)

    def has_classes(self) -> bool:
        return self.depths()[1] in self.class_depths


def _folders(path: str) -> list[str]:
    return path.split("/") if path else []


def place_of(name: str, split_depth: int | None, class_depth: int) -> tuple[str, str, str] | None:
    """An image's split, its class and its path below the class folder, if it has a class."""
    parts = name.split("/", class_depth + 1)
    if len(parts) < class_depth + 2:
        return None
    folder = "train" if split_depth is None else parts[split_depth]
    return folder.lower() if is_usual_split(folder) else safe_split(folder), to_name(parts[class_depth]), parts[-1]


class Stems(NamedTuple):
    """A sample of the files' stems."""

    images: frozenset[str]
    texts: dict[str, Examples]  # the .txt and .json files of each

    @classmethod
    def of(cls, listing: Listing) -> "Stems":
        images = {stem_of(name) for name in listing if is_image(name)}
        texts = collections.defaultdict(list)
        for name in listing:
            if extension(name) in (".txt", ".json"):
                texts[stem_of(name)].append(name)
        drawn = set(drawn_from(images | texts.keys(), _STEMS_SAMPLED))
        return cls(frozenset(images & drawn), {stem: Examples.of(texts[stem]) for stem in drawn & texts.keys()})

    def merged(self, other: "Stems") -> "Stems":
        images, texts = self.images | other.images, self.texts.keys() | other.texts.keys()
        drawn, none = set(drawn_from(images | texts, _STEMS_SAMPLED)), Examples()
        both = {stem: self.texts.get(stem, none) + other.texts.get(stem, none) for stem in drawn & texts}
        return Stems(images & drawn, both)

    def label_file(self) -> str | None:
        """One of the files named after most of the images, which are labels of a kind that we do not read."""
        named = sum((self.texts[stem] for stem in self.images & self.texts.keys()), Examples())
        return named.first[0] if 2 * named.count > len(self.images) else None
