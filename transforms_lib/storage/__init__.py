"""All file access. A path is local, `s3://` or `gs://`, and never a pattern.

A missing file raises FileNotFoundError. Any other failure is retried if it may pass, and then
raises StorageError. No file appears under its name before it is whole.

A zip file is also a folder to read from, as in `data.zip/images/1.jpg`.
"""

import base64
import functools
import io
import itertools
import json
import operator
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, TypeVar

from transforms_lib.errors import InputError, StorageError
from transforms_lib.storage import stores
from transforms_lib.storage.base import (
    Asked,
    Branch,
    DamagedError,
    File,
    PathLike,
    join,
    open_stream,
    scheme,
    unpacking_limit,
)
from transforms_lib.storage.base import absolute as absolute
from transforms_lib.storage.base import is_below as is_below
from transforms_lib.storage.base import is_system_file as is_system_file
from transforms_lib.storage.base import lies_in as lies_in
from transforms_lib.storage.objects import ObjectStore
from transforms_lib.storage.stores import connect, looking_ahead

if TYPE_CHECKING:
    from transforms_lib.storage.zip import Archive

__all__ = ["Branch", "File", "PathLike", "connect", "looking_ahead"]

T = TypeVar("T")

_ZIP = re.compile(r"\.zip(?=/)", re.IGNORECASE)
_opening: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)  # a zip, by process
_zips: dict[str, File | None] = {}  # what each path that ends in .zip was when it was last looked up


def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    """The file's bytes, or a span of them, which is shorter where the file ends early."""
    if zipped := _zipped(path, look_up=not scheme(path)):
        return zipped[0].read(zipped[1], start, length)
    return stores.read(path, start, length)


def content(file: File) -> bytes:
    """Of an image. One that is damaged within a zip file has none, so that it costs only itself."""
    try:
        if file.json_key:
            return _embedded(read(file.path), file.json_key)
        if file.offset is None:
            return read(file.path)
        return read(file.path, file.offset, file.size) if file.size else b""  # which no store has a range for
    except DamagedError:
        return b""
    except FileNotFoundError:
        if file.offset is None or not file.path:
            raise
        raise StorageError(f"{file.path} is gone, or out of a worker's reach. Run the command again.") from None


def ask(file: File) -> Asked | None:
    """Start to read its `content`, where that needs no thread and no waiting."""
    if file.json_key or not file.size or _ZIP.search(file.path):
        return None
    with suppress(Exception):  # reading it in the usual way will retry, or say why
        return stores.store_of(file.path).ask(file.path, file.offset or 0, None if file.offset is None else file.size)
    return None


def stream(file: File, buffer_size: int) -> IO[bytes]:
    """A file to read and seek in, which fetches at least `buffer_size` bytes at a time."""
    return open_stream(file, read, buffer_size)


def has_random_access(path: str) -> bool:
    """Whether a span of this file costs no more than its length."""
    zipped = _zipped(path, look_up=False)
    return not (zipped and zipped[0].is_deflated(zipped[1]))


def limit_of(file: File) -> int:
    """The most bytes that it may unpack to."""
    zipped = _zipped(file.path, look_up=False)
    return zipped[0].unpacking_limit(zipped[1]) if zipped else unpacking_limit(file.size)


def _embedded(document: bytes, key: str) -> bytes:
    """Empty where it is damaged, which whoever reads it will then say."""
    try:
        return base64.b64decode(json.loads(document)[key].rpartition(",")[2])  # past a data URL's head
    except (ValueError, LookupError, AttributeError):
        return b""


def read_text(path: str, start: int = 0, length: int | None = None) -> str:
    """A text file that the user named."""
    try:
        return as_text(read(path, start, length))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text ({error}). Save it as UTF-8.") from None


def open_text(data: bytes, errors: str = "strict", newline: str | None = None) -> IO[str]:
    """In any Unicode encoding, since Excel and PowerShell write UTF-16 and byte order marks."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors, newline)


def as_text(data: bytes, errors: str = "strict") -> str:
    """With its line ends as they are."""
    return open_text(data, errors, "").read()


def in_threads(function: Callable[..., T], *columns: Iterable[object], threads: int = 16) -> list[T]:
    """`map`, for calls that mostly wait for a store or a disk."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, *columns))


def stat(path: str) -> File | None:
    """None where there is no file, or there is a folder."""
    try:
        zipped = _zipped(path)
        return zipped[0].stat(zipped[1]) if zipped else stores.stat(path)
    except FileNotFoundError:
        return None


def walk(folder: str) -> list[File]:
    """Every file below a folder, sorted by path; none if there is no such folder."""
    files = (found for found in explore(Branch(folder), sys.maxsize, wholly=True) if isinstance(found, File))
    return sorted(files, key=operator.attrgetter("path"))


def explore(branch: Branch, most: int, *, wholly: bool) -> Iterator[File | Branch]:
    """List a branch, `most` files at a time, until what is left can be shared out as other branches, or `wholly`."""
    if zipped := _zipped(join(branch.folder, "")):
        yield from zipped[0].files(zipped[1])
        return
    pending = [branch]
    while len(pending) == 1 or (pending and wholly):
        with stores.failures("list", branch.folder):
            files, rest = stores.store_of(branch.folder).explore(pending.pop(), most)
        yield from files
        pending += rest
    yield from pending


def glance(folder: str, most: int) -> list[File]:
    """All the files below a folder, or `most` of them where it has more. It costs an object store one request."""
    store = stores.store_of(folder)
    if isinstance(store, ObjectStore) and not _zipped(join(folder, "")):
        with stores.failures("list", folder):
            return store.retried(store.page, folder, "", most, None)[0]
    found = explore(Branch(folder), most, wholly=True)
    return list(itertools.islice((file for file in found if isinstance(file, File)), most))


def listing(folder: str) -> dict[str, File]:
    """The files of `walk`, by their paths below the folder."""
    start = len(join(folder, ""))
    return {file.path[start:]: file for file in walk(folder)}


@contextmanager
def writing(path: str, *, scratch: str | None = None, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes its name only if the block ends well.

    Local drafts are kept in `scratch`, else beside the file. With `exclusive`, a name that is
    taken raises FileExistsError.
    """
    with stores.failures("write", path), stores.store_of(path).draft(path, scratch) as draft:
        yield draft
        stores.call("write", path, lambda store: store.publish(draft, path, exclusive))


def write(path: str, data: bytes, *, scratch: str | None = None, exclusive: bool = False) -> None:
    with writing(path, scratch=scratch, exclusive=exclusive) as file:
        file.write(data)


def copy(origin: str, path: str) -> None:
    """Within one store the bytes do not pass through this process."""
    if scheme(origin) == scheme(path):
        stores.call("copy to", path, lambda store: store.copy(origin, path))
        return
    with writing(path) as file:
        for block in blocks(origin):
            file.write(block)


def blocks(path: str, size: int = 32 << 20) -> Iterator[bytes]:
    """A file of any length, a block at a time."""
    start = 0
    while block := read(path, start, size):
        yield block
        start += len(block)
        if len(block) < size:
            return


def delete(path: str) -> None:
    """A file that is already gone is no error."""
    stores.call("delete", path, lambda store: store.delete(path))


def clear(folder: str) -> None:
    """Delete a folder of our own, with all that is in it."""
    for file in walk(folder):
        delete(file.path)
    with suppress(FileNotFoundError):  # to another attempt at the same step
        prune(folder)


def prune(folder: str) -> None:
    """Remove the empty folders at and below `folder`. Object stores have none."""
    for path, _, _ in () if scheme(folder) else os.walk(folder, topdown=False):
        with suppress(OSError):  # it is not empty, or someone else has removed it
            os.rmdir(path)


def _zipped(path: str, *, look_up: bool = True) -> "tuple[Archive, str] | None":
    """The zip file that a path leads into, if any, and the rest of the path. A folder may be named .zip too."""
    for match in _ZIP.finditer(path):
        outer = path[: match.end()]
        if look_up or outer not in _zips:
            _zips[outer] = stores.stat(outer)
        if file := _zips[outer]:
            with _opening[os.getpid()]:
                return _archive(file), path[match.end() + 1 :]
    return None


@functools.lru_cache(maxsize=4)
def _archive(file: File) -> "Archive":
    from transforms_lib.storage.zip import Archive

    return Archive(file, stores.read)
