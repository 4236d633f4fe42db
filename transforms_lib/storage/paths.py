"""The spelling of paths."""

import os
import posixpath
import re

PathLike = str | os.PathLike[str]

_SYSTEM_FILE = re.compile(r"/(?:(?:__MACOSX|@eaDir)/|\._|(?:\.DS_Store|Thumbs\.db|desktop\.ini)$)")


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
    return bool(_SYSTEM_FILE.search("/" + name))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)
