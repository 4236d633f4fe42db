"""The files of a source, less the litter that systems and tools leave, and the part of one that a worker reads."""

import functools
import itertools
import operator
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.storage.base import File

PIECE_BYTES = 4 << 20
_LINES_SEARCHED_BYTES = 1 << 15
PEEK_BYTES = 1 << 16
# With some that Pillow can't read, so that they reach the ledger instead of being passed over.
IMAGE_EXTENSIONS = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
TEXT_EXTENSIONS = frozenset((".json", ".jsonl", ".xml", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".md"))
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_DOCUMENTATION = re.compile(r"(?:^|/)(?:readme|licen[cs]e|copying|citation|notice)[^/]*$|\.(?:md|pdf)$", re.IGNORECASE)
_OUR_STATE = "/.shardwright/"
UNFINISHED_EXPORT = ".shardwright/unfinished-export.json"
RUN_OF_PREDICT = ".shardwright-results/run.json"  # says which dataset a model ran on

Listing = dict[str, File]  # by path below the root, in order


class Part(NamedTuple):
    name: str  # the file's path below the source
    file: File
    split: str = ""  # where the file's name or place tells it
    start: int = 0
    length: int | None = None

    @classmethod
    def at(cls, path: str) -> "Part | None":
        """A file that the user named."""
        file = storage.stat(path)
        return cls(path, file) if file else None

    def read(self) -> bytes:
        return storage.read(self.file.path, self.start, self.length)

    def text(self) -> str:
        try:
            return storage.as_text(self.read())
        except UnicodeDecodeError as error:
            raise InputError(f"{self.name} is not Unicode text ({error}). Save it as UTF-8.") from None

    def peek(self) -> bytes:
        """The start and end of a text file, to look for ASCII in, whatever its Unicode encoding."""
        return _peek(self.file)

    def pieces(self, size: int | None = None, starts_row: Callable[[bytes], bool] = bool) -> list["Part"]:
        """Of a few MB each, in whole lines. Each starts with a line that `starts_row`."""
        cuts, start = [0], (size := size or PIECE_BYTES)
        while start < self.file.size:
            near = storage.read(self.file.path, start, _LINES_SEARCHED_BYTES)
            if b"\0" in near:  # in UTF-16 and UTF-32 the byte of a line's end need not be one
                break
            lines = (line for line in re.finditer(rb"(?<=\n).*\n", near) if starts_row(line[0]))
            cuts += [start + line.start() for line in itertools.islice(lines, 1)]
            start = max(start, cuts[-1]) + size
        spans = itertools.pairwise([*cuts, self.file.size])
        return [self._replace(start=start, length=end - start) for start, end in spans if end > start]


@functools.lru_cache(maxsize=128)  # since every source asks about the same few files
def _peek(file: File) -> bytes:
    ends = {0, max(PEEK_BYTES, file.size - PEEK_BYTES)}
    data = b"".join(storage.read(file.path, start, PEEK_BYTES) for start in sorted(ends) if start < file.size)
    return data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")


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
    unchosen: str = ""  # a pattern for the paths of other configurations' files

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
        if self.unchosen:
            source = {name: file for name, file in source.items() if not re.fullmatch(self.unchosen, name)}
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
