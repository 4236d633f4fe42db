"""The steps in which any source is read. No step needs more than a share of the files.

    look ▸ learn      what the files' names tell, gathered from every share
    parts ▸ read      each annotation file or list, by one worker, gives clues
    join ▸ find       clues meet each other and the files that have the same key

The results are the same however the keys are shared out, so a local run makes one share of everything.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.finding import name_key
from transforms_lib.sources.listing import Listings

T = TypeVar("T")


class Clue(NamedTuple, Generic[T]):
    """Something on its way to the next step, where it meets what has a like name."""

    name: str
    content: T


Found: TypeAlias = Sample | Catalog | Clue[Any]


class Reader(ABC):
    joins_files = finds_files = True  # whether `join` and `find` need the files

    @abstractmethod
    def look(self, listings: Listings) -> set[Any]:
        """What `learn` needs to know of a share. It must not grow with the number of images."""

    @abstractmethod
    def learn(self, seen: set[Any]) -> Catalog:
        """Take in what all shares showed, and name the splits."""

    def parts(self) -> Sequence[Any]:
        return ()

    def read(self, part: Any) -> Iterator[Catalog | Clue[Any]]:
        yield from ()

    def key(self, name: str) -> str:
        """Of a clue's name or a file's path."""
        return name_key(name)

    @abstractmethod
    def join(self, listings: Listings, clues: Sequence[Clue[Any]]) -> Iterator[Found]:
        """The clues come in any order."""

    def find(self, listings: Listings, clues: Sequence[Clue[Any]]) -> Iterator[Sample | Catalog]:
        yield from ()
