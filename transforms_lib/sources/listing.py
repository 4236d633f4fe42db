"""The files of a source, less the litter that operating systems and tools leave among them."""

import posixpath
import re

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.storage import File

# With some that Pillow can't read, so that they reach the ledger instead of being passed over.
IMAGE_EXTENSIONS = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_OUR_STATE = "/.shardwright/"

Listing = dict[str, File]  # by path below the root, in order


def list_files(root: str) -> Listing:
    files = storage.listing(root)
    converted = tuple({file.path.partition(_OUR_STATE)[0] + "/" for file in files.values() if _OUR_STATE in file.path})
    listing = {}
    for name, file in files.items():
        if "/." in "/" + name or storage.is_system_file(name) or file.path.startswith(converted):
            continue
        if name.isascii() or not _UNDECODABLE.search(name):
            listing[name] = file
        elif extension(name) in {*IMAGE_EXTENSIONS, ".xml", ".json"}:
            raise InputError(f"The name {file.path!a} is not UTF-8, so no record could state it. Rename it.")
    return listing


def extension(name: str) -> str:
    _, dot, tail = name.rpartition(".")
    return "" if not dot or "/" in tail else dot + tail.lower()


def is_image(name: str) -> bool:
    return extension(name) in IMAGE_EXTENSIONS


def without_extension(name: str) -> str:
    return posixpath.splitext(name)[0]


def peek(file: File, length: int = 1 << 16) -> bytes:
    """The start and end of a text file, to look for ASCII in, whatever its Unicode encoding."""
    ends = {0, max(0, file.size - length)} if file.size else set()
    return b"".join(storage.read(file.path, start, length) for start in sorted(ends)).replace(b"\0", b"")
