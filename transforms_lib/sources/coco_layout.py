"""Which of a folder's JSON files are COCO annotations, of which split, and where that split's images lie."""

import dataclasses
import operator
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from transforms_lib.sources.catalog import Examples
from transforms_lib.sources.listing import Listing, extension, peek, without_extension
from transforms_lib.sources.splits import is_usual_split, safe_split, split_named_in

_OFFICIAL = re.compile(r"(?:instances|captions|person_keypoints)_(.+)\.json", re.IGNORECASE)
_IMAGE_INFO = re.compile(r"image_info_(.+)\.json", re.IGNORECASE)
_COCO_KEY = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[')
_ANNOTATIONS = "annotations"


class JsonFiles(NamedTuple):
    """Those at the top, in `annotations/` and in split folders."""

    official: tuple[str, ...] = ()
    image_info: tuple[str, ...] = ()
    like_coco: tuple[str, ...] = ()  # by content, which is not asked beside official ones
    others: Examples = Examples()
    size: int = 0  # in bytes

    @classmethod
    def of(cls, listing: Listing) -> "JsonFiles":
        names = [name for name in listing if extension(name) == ".json" and _may_hold_annotations(name)]
        official = tuple(name for name in names if _OFFICIAL.fullmatch(posixpath.basename(name)))
        image_info = tuple(name for name in names if _IMAGE_INFO.fullmatch(posixpath.basename(name)))
        like_coco = () if official else tuple(name for name in names if _COCO_KEY.search(peek(listing[name])))
        others = Examples.of(set(names).difference(official, image_info, like_coco))
        return cls(official, image_info, like_coco, others, sum(listing[name].size for name in names))

    def merged(self, other: "JsonFiles") -> "JsonFiles":
        return JsonFiles(*map(operator.add, self, other))

    def annotation_files(self, wanted_splits: Sequence[str]) -> list[str]:
        """Where none looks like COCO, the first, whose reader then says what it is."""
        if not self.official:
            return sorted(self.like_coco) or sorted(self.image_info + self.others.first)[:1]
        unlabelled = set(wanted_splits) - {split_of(name, "") for name in self.official}
        matches = {name: _IMAGE_INFO.fullmatch(posixpath.basename(name)) for name in self.image_info}
        return sorted([*self.official, *(name for name, match in matches.items() if match and match[1] in unlabelled)])

    def skipped(self, chosen: Collection[str]) -> Examples:
        every = self.others + Examples.of({*self.image_info, *self.like_coco}.difference(chosen))
        shown = tuple(name for name in every.first if name not in chosen)
        return Examples(every.count - len(every.first) + len(shown), shown)


def _may_hold_annotations(name: str) -> bool:
    return all(part.lower() == _ANNOTATIONS or split_named_in(part) for part in name.split("/")[:-1])


def root_of(json_path: str) -> str:
    """The folder below which the images of a lone JSON file lie."""
    folder = posixpath.dirname(json_path)
    return posixpath.dirname(folder) if posixpath.basename(folder).lower() == _ANNOTATIONS else folder


def split_of(name: str, root: str) -> str:
    *folders, file_name = name.split("/")
    match = _OFFICIAL.fullmatch(file_name) or _IMAGE_INFO.fullmatch(file_name)
    from_folder = next(filter(None, map(split_named_in, reversed(folders))), None)
    if match and not (from_folder and match[1] == "default"):  # CVAT calls every export's one split `default`
        return safe_split(match[1])
    own_folder = posixpath.basename(root).lower()
    from_root = own_folder if is_usual_split(own_folder) else None
    return split_named_in(without_extension(file_name)) or from_folder or from_root or "train"


@dataclasses.dataclass(frozen=True)
class ImagePlaces:
    """Where a split's images may lie."""

    split: str
    near: str
    root: str

    def among(self, folders: Collection[str]) -> set[str]:
        """Those that these folders lie in, as they are spelt there."""
        named = {found for place in self._named() for found in _spellings(place, folders)}
        return named | ({self.near} & _spellings(self.near, folders))

    def narrowest(self, present: Collection[str]) -> str:
        """Since another split may have a different image of the same name."""
        for place in self._named():
            if found := _spellings(place, present):
                return min(found)
        return self.near if self.near in present else self.root

    def _named(self) -> Iterator[str]:
        for base in (self.near, self.root):
            yield from (f"{base}/{self.split}", f"{base}/images/{self.split}")


def _spellings(place: str, folders: Collection[str]) -> set[str]:
    prefix = f"{place}/".lower()
    return {folder[: len(place)] for folder in folders if f"{folder}/".lower().startswith(prefix)}
