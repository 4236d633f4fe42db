"""Images in class folders, which may lie in split folders."""

import collections
import posixpath
from collections.abc import Iterator, Sequence

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Evidence, Source, Strength
from transforms_lib.sources.catalog import Catalog, Category, Examples
from transforms_lib.sources.files.folders import ImageFolders, is_general
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listing, Listings, Part, is_documentation, is_image
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.splits import is_usual_split, meaning_of, split_named_in, stated_split
from transforms_lib.sources.values import to_name

_NOT_CLASSES = frozenset(("images", "jpegimages", "imgs", "img", "annotations", "labels"))


class _Layout:
    """The folders whose subfolders are classes, each with its split."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._children = ImageFolders(folders).children
        top = ""  # past each folder that holds nothing but the real ones, as after unpacking an archive
        while (inner := self._only_child(top)) and top not in folders and not self._splits_in(top):
            top = inner
        self._parents = {self._unwrapped(folder): split for folder, split in self._splits_in(top).items()} or {
            top: "train"
        }

    def _only_child(self, folder: str) -> str | None:
        """If that has subfolders of its own."""
        paths = [posixpath.join(folder, name) for name in self._children.get(folder, ())]
        return paths[0] if len(paths) == 1 and paths[0] in self._children else None

    def _splits_in(self, folder: str) -> dict[str, str]:
        """A split's word within a name, as in `seg_train`, counts where the siblings have one too."""
        names = self._children.get(folder, set())
        words = {name: split_named_in(name) for name in names}
        if not all(words.values()) or len({meaning_of(word or "") for word in words.values()}) < 2:
            words = {name: word for name, word in words.items() if posixpath.join(folder, name) in self._children}
        named = [word for word in words.values() if word]
        is_divided = len(set(map(meaning_of, named))) > 1 and 2 * len(named) >= len(words)
        if not (is_divided or any(word and is_general(name) for name, word in words.items())):
            return {}
        own = {name: word for name, word in words.items() if word and named.count(word) == 1}
        return {posixpath.join(folder, name): own.get(name) or stated_split(name) for name in names}

    def _unwrapped(self, folder: str) -> str:
        """Past the likes of `train/images` and `seg_train/seg_train`."""
        inner = self._only_child(folder)
        if inner and (is_general(name := posixpath.basename(inner)) or name == posixpath.basename(folder)):
            return self._unwrapped(inner)
        return folder

    def place_of(self, name: str) -> tuple[str, str, str] | None:
        """An image's split, its class and its path below the class folder, if it has a class."""
        for parent, split in self._parents.items():
            if not parent or name.startswith(f"{parent}/"):
                class_name, slash, below = name.removeprefix(f"{parent}/").partition("/")
                return (split, to_name(class_name), below) if slash else None
        return None


class ClassFolders(Source):
    title = "class folders"

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        if overview.origin.only:
            return None
        folders = overview.folders(*IMAGE_EXTENSIONS)
        layout = _Layout(folders)
        for folder in folders:
            place = layout.place_of(f"{folder}/".lstrip("/"))
            if place and place[1].lower() not in _NOT_CLASSES and not is_usual_split(place[1]):
                return Evidence(folder, Strength.LAYOUT)
        return None

    @staticmethod
    def count_classes(overview: Overview) -> int:
        folders = overview.folders(*IMAGE_EXTENSIONS)
        places = map(_Layout(folders).place_of, (f"{folder}/".lstrip("/") for folder in folders))
        return len({place[1] for place in places if place})

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        folders = overview.folders(*IMAGE_EXTENSIONS)
        self._layout = _Layout(folders)
        classes: dict[str, set[str]] = collections.defaultdict(set)
        for split, name, _ in filter(None, (self._layout.place_of(f"{folder}/".lstrip("/")) for folder in folders)):
            classes[split].add(name)
        if not classes:
            raise InputError(
                f"{self.origin.root} has no images in class folders. Put each class's images in a folder of its own."
            )
        known = set().union(*(names for names in classes.values() if len(names) > 1))
        # As in Tiny ImageNet's val/images, where a file has the labels.
        classes = {split: names for split, names in classes.items() if names & known or not known}
        self.catalog.splits = sorted(classes)
        self.catalog.categories = [Category(name) for name in set().union(*classes.values())]
        self.catalog.numbered_from_zero = True

    def would_read(self, part: Part) -> bool:
        return is_image(part.name) and self._layout.place_of(part.name) is not None

    def key(self, name: str) -> str:
        return name  # no file needs another

    def images_in(self, listings: Listings) -> Listing:
        return {name: file for name, file in listings.source.items() if is_image(name)}

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        classless = []
        for name, file in images.items():
            place = self._layout.place_of(name)
            if place and place[0] in self.catalog.splits:
                split, class_name, below = place
                yield Sample(split, f"{class_name}/{below}", posixpath.basename(name), file, class_name=class_name)
            else:
                classless.append(name)
        others = [name for name in listings.source if not is_image(name) and not is_documentation(name)]
        skipped = {"images that are in no class folder": classless, "files that are not named as images": others}
        yield Catalog(skipped={what: Examples.of(names) for what, names in skipped.items()})
