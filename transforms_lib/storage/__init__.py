"""All file access. A path is local, `s3://` or `gs://`, and never a pattern.

A missing file raises FileNotFoundError. Any other failure is retried if it may pass, and then
raises StorageError. No file appears under its name before it is whole.
"""

import base64
import functools
import importlib
import json
import operator
import os
import posixpath
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

from transforms_lib.errors import InputError, StorageError
from transforms_lib.storage.base import Branch, File, Store

__all__ = ["Branch", "File", "PathLike"]

PathLike = str | os.PathLike[str]
T = TypeVar("T")

_SYSTEM_FILE = re.compile(r"(?:^|/)(?:(?:__MACOSX|@eaDir)/|\._|(?:\.DS_Store|Thumbs\.db|desktop\.ini)$)")
_STORES = {  # scheme: module, class, extra
    "": ("local", "LocalStore", ""),
    "s3": ("s3", "S3Store", "aws"),
    "gs": ("gcs", "GcsStore", "gcp"),
}
_connecting: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


def scheme(path: str) -> str:
    head, separator, _ = path.partition("://")
    return head if separator and "/" not in head else ""


def absolute(path: PathLike) -> str:
    """The one spelling of a path, which means the same in every process."""
    path = os.fspath(path)
    return path.rstrip("/") if scheme(path) else os.path.abspath(os.path.expanduser(path))


def lies_in(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or is below it, even by way of a link."""
    return is_below(*(name if scheme(name) else os.path.realpath(name) for name in (path, folder)))


def is_below(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or is below it, as the two are spelt."""
    return join(path, "").startswith(join(folder, ""))


def is_system_file(name: str) -> bool:
    """Whether an operating system leaves this in any folder that is looked at."""
    return bool(_SYSTEM_FILE.search(name))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    """The file's bytes, or a span of them, which is shorter where the file ends early."""
    return _call("read", path, lambda store: store.read(path, start, length))


def content(file: File) -> bytes:
    if file.json_key:
        return _embedded(read(file.path), file.json_key)
    return read(file.path) if file.offset is None else read(file.path, file.offset, file.size)


def _embedded(document: bytes, key: str) -> bytes:
    """Empty where it is damaged, which whoever reads it will then say."""
    try:
        return base64.b64decode(json.loads(document)[key].rpartition(",")[2])  # past a data URL's head
    except (ValueError, LookupError, AttributeError):
        return b""


def read_text(path: str, start: int = 0, length: int | None = None) -> str:
    """A text file that the user named, in any Unicode encoding."""
    try:
        data = read(path, start, length)
        return data.decode(json.detect_encoding(data))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text ({error}). Save it as UTF-8.") from None


def stat(path: str) -> File | None:
    """None where there is no file, or there is a folder."""
    try:
        return _call("look up", path, lambda store: store.stat(path))
    except FileNotFoundError:
        return None


def walk(folder: str) -> list[File]:
    """Every file below a folder, sorted by path; none if there is no such folder."""
    files = (found for found in explore(Branch(folder), sys.maxsize, wholly=True) if isinstance(found, File))
    return sorted(files, key=operator.attrgetter("path"))


def explore(branch: Branch, most: int, *, wholly: bool) -> Iterator[File | Branch]:
    """List a branch, `most` files at a time, until what is left can be shared out as other branches, or `wholly`."""
    pending = [branch]
    while len(pending) == 1 or (pending and wholly):
        with _failures("list", branch.folder):
            files, rest = _store(branch.folder).explore(pending.pop(), most)
        yield from files
        pending += rest
    yield from pending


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
    with _failures("write", path), _store(path).draft(path, scratch) as draft:
        yield draft
        _call("write", path, lambda store: store.publish(draft, path, exclusive))


def write(path: str, data: bytes, *, scratch: str | None = None, exclusive: bool = False) -> None:
    with writing(path, scratch=scratch, exclusive=exclusive) as file:
        file.write(data)


def copy(origin: str, path: str) -> None:
    """Within one store the bytes do not pass through this process."""
    if scheme(origin) == scheme(path):
        _call("copy to", path, lambda store: store.copy(origin, path))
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
    _call("delete", path, lambda store: store.delete(path))


def prune(folder: str) -> None:
    """Remove the empty folders at and below `folder`. Object stores have none."""
    for path, _, _ in () if scheme(folder) else os.walk(folder, topdown=False):
        if not os.listdir(path) and not os.path.islink(path):
            os.rmdir(path)


def _store(path: str) -> Store:
    process = os.getpid()  # neither a client's connections nor a held lock survive a fork
    with _connecting[process]:  # or each thread would build a client of its own
        return _connect(scheme(path), process)


@functools.cache
def _connect(name: str, process: int) -> Store:
    if name not in _STORES:
        raise InputError(f"{name}:// is not a store that shardwright knows. Use a local path, s3:// or gs://.")
    module_name, class_name, extra = _STORES[name]
    try:
        module = importlib.import_module(f"{__name__}.{module_name}")
    except ImportError as error:
        raise InputError(f"{name}:// needs shardwright's `{extra}` extra ({error}). Install it.") from error
    try:
        return getattr(module, class_name)()
    except Exception as error:  # each client has its own errors for missing credentials
        raise StorageError(f"Could not connect to {name}://: {error}") from error


def _call(verb: str, path: str, action: Callable[[Store], T]) -> T:
    store = _store(path)
    with _failures(verb, path):
        return store.retried(action, store)


@contextmanager
def _failures(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except Exception as error:
        if _store(path).is_failure(error):
            raise StorageError(f"Could not {verb} {path}: {error}") from error
        raise
