"""Images in class folders, which may lie in split folders."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Category, Examples
from transforms_lib.sources.folder_layout import place_of
from transforms_lib.sources.listing import Listings, Origin, is_image
from transforms_lib.sources.reader import Clue, Found, Reader
from transforms_lib.sources.splits import choose_splits
from transforms_lib.sources.survey import Survey


class FolderReader(Reader):
    finds_files = False

    def __init__(self, origin: Origin, survey: Survey, settings: Settings) -> None:
        self._root, self._splits = origin.root, list(settings.split)
        self._depths = survey.tree.depths() if survey.tree else (None, 0)

    def look(self, listings: Listings) -> set[tuple[str, str]]:
        one_in_each_folder = {name.rpartition("/")[0]: name for name in listings.source if is_image(name)}
        return {place[:2] for name in one_in_each_folder.values() if (place := place_of(name, *self._depths))}

    def learn(self, seen: set[tuple[str, str]]) -> Catalog:
        if not seen:
            raise InputError(
                f"{self._root} has no images in class folders. Put each class's images in a folder of its own."
            )
        self._splits = choose_splits(self._splits, {split for split, _ in seen}, self._root)
        return Catalog("folder", self._splits, [Category(name) for name in {name for _, name in seen}])

    def key(self, name: str) -> str:
        return name  # no file needs another

    def join(self, listings: Listings, clues: Sequence[Clue[Any]]) -> Iterator[Found]:
        classless = []
        for name, file in listings.source.items():
            if not is_image(name):
                continue
            if (place := place_of(name, *self._depths)) is None:
                classless.append(name)
            elif place[0] in self._splits:
                split, class_name, below = place
                yield Sample(split, f"{class_name}/{below}", posixpath.basename(name), file, class_name=class_name)
        others = [name for name in listings.source if not is_image(name) and "/" in name]
        skipped = {"images that are in no class folder": classless, "files that are not named as images": others}
        yield Catalog(skipped={what: Examples.of(names) for what, names in skipped.items()})
