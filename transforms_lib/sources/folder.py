"""Images in class folders, which may lie in split folders."""

import dataclasses
import posixpath
from collections.abc import Iterator

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Category, Part, some_of
from transforms_lib.sources.listing import Listing, extension, is_image, without_extension
from transforms_lib.sources.splits import choose_splits, is_usual_split, safe_split
from transforms_lib.sources.values import to_name

_PART_SIZE = 4000
_NOT_CLASSES = frozenset(("images", "jpegimages", "annotations", "labels"))


@dataclasses.dataclass
class FolderPart:
    samples: list[Sample]

    def read(self) -> Iterator[Sample | Catalog]:
        yield from self.samples


def recognises(listing: Listing) -> bool:
    classes = {place[1].lower() for place in _places(listing).values()}
    return any(name not in _NOT_CLASSES and not is_usual_split(name) for name in classes)


def label_files(listing: Listing) -> list[str]:
    """Files named after most of the images, which are labels of a kind that we do not read."""
    stems = {posixpath.basename(without_extension(name)) for name in listing if is_image(name)}
    others = (name for name in listing if extension(name) in (".txt", ".json"))
    named = [name for name in others if posixpath.basename(without_extension(name)) in stems]
    return named if 2 * len(named) > len(stems) else []


def discover(root: str, listing: Listing, settings: Settings) -> Iterator[Part | Catalog]:
    places = _places(listing)
    if not places:
        raise InputError(f"{root} has no images in class folders. Put each class's images in a folder of its own.")
    splits = choose_splits(settings.split, {split for split, _, _ in places.values()}, root)
    classless = [name for name in listing if is_image(name) and name not in places]
    others = [name for name in listing if not is_image(name) and "/" in name]
    notices = {"images that are in no class folder": classless, "files that are not named as images": others}
    yield Catalog(
        "folder",
        splits,
        [Category(name) for name in {name for _, name, _ in places.values()}],
        notices=[f"Skipped {len(names):,} {what}: {some_of(names)}." for what, names in notices.items() if names],
    )
    samples = [
        Sample(split, f"{name}/{below}", posixpath.basename(path), listing[path], class_name=name)
        for path, (split, name, below) in places.items()
        if split in splits
    ]
    for start in range(0, len(samples), _PART_SIZE):
        yield FolderPart(samples[start : start + _PART_SIZE])


def _places(listing: Listing) -> dict[str, tuple[str, str, str]]:
    """The split, the class and the path below the class folder of each image that has a class."""
    paths = {name: name.split("/") for name in listing if is_image(name)}
    while _is_wrapped(list(paths.values())):
        paths = {name: parts[1:] for name, parts in paths.items()}
    if any(len(parts) > 2 and is_usual_split(parts[0]) for parts in paths.values()):
        paths = {name: [_split(parts[0]), *parts[1:]] for name, parts in paths.items()}
    else:
        paths = {name: ["train", *parts] for name, parts in paths.items()}
    return {name: (parts[0], to_name(parts[1]), "/".join(parts[2:])) for name, parts in paths.items() if len(parts) > 2}


def _split(folder: str) -> str:
    return folder.lower() if is_usual_split(folder) else safe_split(folder)


def _is_wrapped(paths: list[list[str]]) -> bool:
    """Whether one folder holds nothing but the real ones, as after unpacking an archive."""
    tops = {parts[0] for parts in paths}
    return len(tops) == 1 and not is_usual_split(paths[0][0]) and all(len(parts) > 2 for parts in paths)
