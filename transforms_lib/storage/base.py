"""What every store offers."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, TypeVar

import msgspec
import tenacity

from transforms_lib.errors import InputError

T = TypeVar("T")

ATTEMPTS = 7  # with the waits below, about 13 seconds in all
_WAIT = tenacity.wait_exponential_jitter(initial=0.2, jitter=0.1)


class DamagedError(InputError):
    """A member of a zip file does not unpack to what the zip says it holds."""


class File(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file, or with an `offset` the range of `size` bytes that starts there, such as an image in a tar file."""

    path: str
    size: int
    stamp: str  # changes whenever the content does
    offset: int | None = None
    json_key: str | None = None  # where the content is the base64 value of this key of a JSON file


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

    def retried(self, action: Callable[..., T], *arguments: Any) -> T:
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
