"""What every store offers: paths, files, retries and streams, with the limit on what may be unpacked."""

import io
import os
import posixpath
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, TypeVar

import msgspec
import tenacity

from transforms_lib.errors import InputError, TooLargeError

PathLike = str | os.PathLike[str]

_SYSTEM_FILE = re.compile(r"/(?:(?:__MACOSX|@eaDir)/|\._|(?:\.DS_Store|Thumbs\.db|desktop\.ini)$)")
T = TypeVar("T")

SHA256 = "sha256:"  # starts a stamp that is the hash of the content
ATTEMPTS = 7  # with the waits below, about 13 seconds in all
_WAIT = tenacity.wait_exponential_jitter(initial=0.2, jitter=0.1)
MAX_RATIO = 200  # of unpacked to packed bytes
ANY_RATIO_BYTES = 256 << 20  # up to which any ratio is allowed

Asked = Callable[[], bytes | None]  # waits for a read. None means that it must be done in the usual way
Read = Callable[[str, int, int], bytes]  # path, start, length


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


class DamagedError(InputError):
    """A member of a zip file does not unpack to what the zip says it holds."""


class File(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file, or with an `offset` the range of `size` bytes that starts there, such as an image in a tar file."""

    path: str
    size: int
    stamp: str  # changes whenever the content does
    offset: int | None = None
    json_key: str | None = None  # where the content is the base64 value of this key of a JSON file

    @property
    def sha256(self) -> str | None:
        """In hexadecimal, where that is its stamp, as it is for an image that we put into a pack ourselves."""
        return self.stamp.removeprefix(SHA256) if self.stamp.startswith(SHA256) else None


class Branch(NamedTuple):
    """A share of the files below a folder, still to be listed. With only a folder, it is all of them."""

    folder: str
    after: str = ""  # in an object store: the paths above this, up to and including `until`
    until: str | None = None
    paths: tuple[str, ...] = ()  # in a file system: only these
    parents: tuple[str, ...] = ()  # and the real paths of the folders that led here


class Store(ABC):
    """A place for files. One that is absent raises FileNotFoundError on every store."""

    @abstractmethod
    def read(self, path: str, start: int, length: int | None) -> bytes: ...

    def ask(self, path: str, start: int, length: int | None) -> Asked | None:
        """Start a read and come back at once, where that can be done."""
        return None

    @abstractmethod
    def stat(self, path: str) -> File: ...

    @abstractmethod
    def explore(self, branch: Branch, most: int) -> tuple[list[File], list[Branch]]:
        """Some of a branch's files, as a rule no more than `most`, and branches that hold the rest.

        It does its own retrying, so that a long listing need not start again.
        """

    @abstractmethod
    def publish(self, draft: IO[bytes], path: str, exclusive: bool) -> None:
        """Give a finished draft its name in one step; if `exclusive`, only if the name is free."""

    @abstractmethod
    def copy(self, origin: str, path: str) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...

    @abstractmethod
    def is_passing(self, error: BaseException) -> bool:
        """Whether the same call might succeed in a moment."""

    @abstractmethod
    def is_failure(self, error: BaseException) -> bool:
        """Whether this error is the store's, as opposed to a bug."""

    def retried(self, action: Callable[..., T], *arguments: object) -> T:
        try:
            return action(*arguments)  # most calls succeed, and setting up the retries costs more than a read
        except Exception as error:
            if not self.is_passing(error):
                raise
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self.is_passing),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_WAIT,
            reraise=True,
        )
        return retrying(action, *arguments)

    @contextmanager
    def draft(self, path: str, scratch: str | None) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file


def open_stream(file: File, read: Read, buffer_size: int) -> IO[bytes]:
    return io.BufferedReader(_Ranges(file, read), buffer_size)


def unpacking_limit(packed: int, among: int = 1) -> int:
    """For one of several files that were packed together."""
    return max(ANY_RATIO_BYTES // among, MAX_RATIO * packed)


def refuse_bomb(file: File, unpacked: int, limit: int) -> None:
    if unpacked > limit:
        raise TooLargeError(
            f"{file.path} unpacks to over {MAX_RATIO} times its size, which is the limit. "
            "If it is a real dataset, unpack it yourself."
        )


class _Ranges(io.RawIOBase):
    def __init__(self, file: File, read: Read) -> None:
        self._file, self._read, self._position = file, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("it points before its own start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._file.size - self._position)
        data = self._read(self._file.path, self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
