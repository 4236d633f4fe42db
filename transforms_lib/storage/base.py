"""What every store offers."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec


class File(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: str
    size: int
    stamp: str  # changes whenever the content does


class Store(ABC):
    """A place for files. One that is absent raises FileNotFoundError on every store."""

    @abstractmethod
    def read(self, path: str, start: int, length: int | None) -> bytes: ...

    @abstractmethod
    def stat(self, path: str) -> File: ...

    @abstractmethod
    def walk(self, folder: str) -> list[File]: ...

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

    @contextmanager
    def draft(self, path: str, scratch: str | None) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
