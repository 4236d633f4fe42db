"""What a shard format provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from transforms_lib.records import EncodedRecord
from transforms_lib.shards.manifest import Contents, Manifest

Span = tuple[int, int]  # offset, length


class Framed(NamedTuple):
    """A record ready to be appended to a shard."""

    pieces: list[bytes]
    members: list[tuple[str, int, int]]  # name, offset within the record and length, where the index wants them


class Placed(NamedTuple):
    offset: int
    length: int
    members: list[tuple[str, int, int]]


class Format(ABC):
    name: str
    trailer = b""
    metadata_names: tuple[str, ...]

    @abstractmethod
    def file_name(self, split: str, number: int, total: int) -> str: ...

    def shard_path(self, split: str, number: int, total: int) -> str:
        return f"{self.name}/{self.file_name(split, number, total)}"

    def index_path(self, split: str, number: int, total: int) -> str:
        """In a folder of its own, so that a pattern such as `train-*` matches only shards."""
        return f"{self.name}/index/{self.file_name(split, number, total).rpartition('.')[0]}.idx"

    @abstractmethod
    def encode(self, record: EncodedRecord, split: str, contents: Contents) -> Framed: ...

    @abstractmethod
    def decode(self, data: bytes) -> EncodedRecord:
        """From the bytes of one span. Raises ValueError if they are damaged."""

    @abstractmethod
    def write_index(self, records: Sequence[Placed]) -> bytes:
        """In the form that NVIDIA DALI reads."""

    @abstractmethod
    def read_index(self, index: bytes) -> list[Span]: ...

    @abstractmethod
    def metadata(self, manifest: Manifest) -> list[bytes]:
        """The files that stock readers want beside the shards, in the order of `metadata_names`."""
