"""The files of a source, less the litter that operating systems and tools leave among them."""

import operator
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.sources.files.part import Part
from transforms_lib.storage import File

# With some that Pillow can't read, so that they reach the ledger instead of being passed over.
IMAGE_EXTENSIONS = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
TEXT_EXTENSIONS = frozenset((".json", ".jsonl", ".xml", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".md"))
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_DOCUMENTATION = re.compile(r"(?:^|/)(?:readme|licen[cs]e|copying|citation|notice)[^/]*$|\.(?:md|pdf)$", re.IGNORECASE)
_OUR_STATE = "/.shardwright/"
UNFINISHED_EXPORT = ".shardwright/unfinished-export.json"

Listing = dict[str, File]  # by path below the root, in order


class Listings(NamedTuple):
    """All of a source's files, or any share of them."""

    source: Listing
    images: Listing  # those of --images
    undecodable: Listing = {}  # noqa: RUF012  (those of either whose names are not UTF-8, which no record could state)

    def files(self) -> list[File]:
        """One that lies in both folders comes twice."""
        return [*self.source.values(), *self.images.values()]


class Origin(NamedTuple):
    """Where a source's files lie."""

    root: str
    images: str | None = None
    only: Part | None = None  # the file that was given as the source

    @property
    def path(self) -> str:
        return self.only.file.path if self.only else self.root

    @property
    def image_root(self) -> str:
        return self.images or self.root

    def folders(self) -> list[str]:
        """Those to list, so that no file is listed twice."""
        if not self.images or storage.is_below(self.images, self.root):
            return [self.root]
        return [self.images] if storage.is_below(self.root, self.images) else [self.root, self.images]

    def listings(self, files: Iterable[File], converted: Iterable[str] = ()) -> Listings:
        """Those of `files` that count. `converted` is what `converted_folders` finds among all of them.

        A converted dataset is left out, unless it is the source itself.
        """
        left_out = tuple(folder for folder in converted if folder != storage.join(self.root, ""))
        kept = sorted((file for file in files if not file.path.startswith(left_out)), key=operator.attrgetter("path"))
        source, images = _listing(self.root, kept), _listing(self.images, kept) if self.images else {}
        return Listings(source, images, _take_undecodable(source) | _take_undecodable(images))


def converted_folders(files: Iterable[File]) -> set[str]:
    return {file.path.partition(_OUR_STATE)[0] + "/" for file in files if _OUR_STATE in file.path}


def _listing(root: str, files: Iterable[File]) -> Listing:
    prefix, listing = storage.join(root, ""), {}
    for file in files:
        name = file.path[len(prefix) :]
        if file.path.startswith(prefix) and "/." not in "/" + name and not storage.is_system_file(name):
            listing[name] = file
    return listing


def _take_undecodable(listing: Listing) -> Listing:
    names = [name for name in listing if not name.isascii() and _UNDECODABLE.search(name)]
    return {name: listing.pop(name) for name in names}


def undecodable_name(part: Part) -> InputError:
    return InputError(f"The name {part.file.path!a} is not UTF-8, so no record could state it. Rename it.")


def extension(name: str) -> str:
    _, dot, tail = name.rpartition(".")
    return "" if not dot or "/" in tail else dot + tail.lower()


def folder_of(name: str) -> str:
    """Empty, or ending in a slash."""
    return name[: name.rfind("/") + 1]


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_EXTENSIONS


def is_documentation(name: str) -> bool:
    return bool(_DOCUMENTATION.search(name))


def without_extension(name: str) -> str:
    return posixpath.splitext(name)[0]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def folder_of_images(labels: str) -> str:
    """That below which the images of a file of labels lie, as a rule."""
    folder = posixpath.dirname(labels)
    return posixpath.dirname(folder) if posixpath.basename(folder).lower() == "annotations" else folder
