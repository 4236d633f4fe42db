"""Panoptic segments, whose masks are in a PNG for each image: a segment's id is R + 256 G + 65536 B."""

import dataclasses
import posixpath
from collections.abc import Sequence
from typing import Any

from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.records import Object
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.files.finding import ImageFinder, base_name
from transforms_lib.sources.files.listing import Part, stem_of
from transforms_lib.sources.splits import split_named_in
from transforms_lib.sources.values import to_number


def is_named_so(name: str) -> bool:
    return "panoptic" in posixpath.basename(name).lower()


def folder_of_maps(table: Part, folders: Sequence[str]) -> str | None:
    """Of these that hold PNGs: the one with the JSON's own name, or else one that is named for the task and split."""
    above = (folder.rsplit("/", depth)[0] for folder in folders for depth in (1, 2))  # as where each city has its own
    inner, folders = folders, list(dict.fromkeys([*folders, *above]))
    stem, split = stem_of(table.name), split_named_in(stem_of(table.name))
    beside = table.file.path.rpartition(".")[0]
    named = [folder for folder in folders if posixpath.basename(folder) == stem]
    if is_named_so(table.name):
        tails = ((folder, "/".join(folder.split("/")[-2:])) for folder in folders)
        alike = [
            folder for folder, tail in tails if is_named_so(tail.replace("/", "_")) and split_named_in(tail) == split
        ]
        alike = [folder for folder in alike if folder in inner] if len(alike) > 1 else alike
        return beside if beside in named else next(iter(named or (alike if len(alike) == 1 else ())), None)
    return beside if beside in named and b'"segments_info"' in table.peek() else None


@dataclasses.dataclass
class SegmentMaps:
    folder: str | None
    settings: Settings
    png_folders: Sequence[str]  # all of the source's
    _has_segments: bool = False
    _unusable: list[str] = dataclasses.field(default_factory=list)

    def add_masks(self, name: object, ids: list[object], objects: list[Object]) -> None:
        """Without --masks, only to the objects that lack a box."""
        from transforms_lib.sources.parsers.shapes import painted

        self._has_segments = True
        wanted = [pair for pair in zip(ids, objects, strict=True) if self.settings.masks or pair[1].box is None]
        if wanted and (numbers := self._read(str(name))) is not None:
            for number, item in wanted:
                item.segmentation = painted(None, numbers == to_number(number), numbers.shape[::-1]).segmentation

    def _read(self, name: str) -> Any:
        import numpy as np

        from transforms_lib.images.decoding import SourceImage

        try:
            if name.isprintable() and name.lower().endswith(".png") and (path := self._path(name)):
                colours = np.asarray(SourceImage(storage.read(path), self.settings.max_pixels).decode(turn=False))
                return colours.astype(np.int32) @ np.array([1, 256, 65536], np.int32)
        except UnusableImageError:
            pass
        self._unusable.append(name)
        return None

    def _path(self, name: str) -> str | None:
        """In the folder of the maps or below it, with the longest matching end."""
        base = base_name(name)
        folders = [folder for folder in self.png_folders if self.folder and f"{folder}/".startswith(f"{self.folder}/")]
        stated = [folder for folder in folders if f"{folder}/{base}".endswith("/" + name.replace("\\", "/"))]
        files = (storage.stat(storage.join(folder, base)) for folder in stated or folders)
        found = ImageFinder(filter(None, files), [self.folder or ""]).find(name, [self.folder or ""]).files
        return found[0].path if len(found) == 1 else None

    def catalog(self) -> Catalog:
        what = "panoptic PNGs that are missing or damaged"
        return Catalog(
            has_masks=self._has_segments, skipped={what: Examples.of(self._unusable)} if self._unusable else {}
        )
