"""What a shard format provides: a writer, a reader, and the files that stock readers want beside the shards."""

import dataclasses
import functools
import itertools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from transforms_lib import storage
from transforms_lib.dataset.manifest import Contents, Manifest, ShardEntry
from transforms_lib.errors import InputError
from transforms_lib.records import EncodedRecord
from transforms_lib.settings.conversion import FORMATS

if TYPE_CHECKING:
    import pyarrow as pa

Span = tuple[int, int]  # offset, length
Sink = Callable[[bytes], object]

_LONGEST_READ = 16 << 20


@functools.cache
def format_class(name: str) -> type["Format"]:
    return pkgutil.resolve_name(FORMATS[name].location)


@dataclasses.dataclass(frozen=True)
class Format(ABC):
    """One format, for a dataset of these contents."""

    contents: Contents
    encoding: str
    clashing_ids: frozenset[str] = frozenset()  # of a split being written: see `webdataset.record_key`

    name: ClassVar[str]
    metadata_paths: ClassVar[tuple[str, ...]]
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions decide its bytes

    @staticmethod
    def of(name: str, manifest: Manifest) -> "Format":
        return format_class(name)(manifest.contents, manifest.made_with.encoding)

    @staticmethod
    @abstractmethod
    def file_name(split: str, number: int, total: int) -> str: ...

    @classmethod
    def shard_path(cls, split: str, number: int, total: int) -> str:
        return f"{cls.name}/{cls.file_name(split, number, total)}"

    @classmethod
    def index_path(cls, split: str, number: int, total: int) -> str:
        """In a folder of its own, so that a pattern such as `train-*` matches only shards."""
        return f"{cls.name}/index/{cls.file_name(split, number, total).rpartition('.')[0]}.idx"

    @abstractmethod
    def encode(self, records: Sequence[EncodedRecord], split: str) -> Any:
        """A batch for `Writer.add`. This runs in a worker process, so it does all the work that it can."""

    @abstractmethod
    def writer(self, sink: Sink) -> "Writer": ...

    @abstractmethod
    def reader(self, shard: "Shard") -> "Reader": ...

    @abstractmethod
    def metadata(self, manifest: Manifest) -> list[bytes]:
        """The files of `metadata_paths`, in that order."""


class Writer(ABC):
    """Writes one shard, whose bytes do not depend on how its records were cut into batches."""

    @abstractmethod
    def add(self, batch: Any) -> None: ...

    @abstractmethod
    def close(self) -> bytes:
        """End the shard, and give its index."""


@dataclasses.dataclass
class Shard:
    """A stored shard and its index, taken on trust. A dataset's reader has a CheckedShard."""

    folder: str
    entry: ShardEntry

    def index(self) -> bytes:
        return read_file(self.folder, self.entry.index)

    def read(self, start: int, length: int) -> bytes:
        data = self._fetch(start, length)
        if len(data) < length:
            raise self.damaged("it is cut short")
        return data

    def _fetch(self, start: int, length: int) -> bytes:
        return read_file(self.folder, self.entry.path, start, length)

    def read_all(self, spans: Sequence[Span]) -> Iterator[bytes]:
        """Spans that hold all the records between them, in order."""
        return itertools.starmap(self.read, spans)

    def check(self, number: int, record: EncodedRecord) -> None:
        """Raise if this is not the record that was written."""

    def damaged(self, cause: object) -> InputError:
        return damaged(self.folder, self.entry.path, cause)


class Reader(ABC):
    """Reads one shard by ranges of bytes. It holds no open file, so it can be pickled and forked freely."""

    def __init__(self, format: Format, shard: Shard) -> None:
        self.format, self.shard = format, shard
        index = shard.index()
        try:
            self.spans = self.parse_index(index)
        except (ValueError, IndexError):
            self.spans = []

    def __len__(self) -> int:
        return len(self.spans)

    def parse_index(self, index: bytes) -> list[Span]:
        """What to fetch for each record. By default, the index is that of `span_index`."""
        numbers = list(map(int, index.split()))
        return list(zip(numbers[0::2], numbers[1::2], strict=True))

    @abstractmethod
    def decode(self, number: int, data: bytes) -> EncodedRecord:
        """A record, given the bytes of its span. Raises ValueError if they are damaged."""

    def read(self, numbers: range) -> Iterator[EncodedRecord]:
        """Neighbouring records, in few requests."""
        runs = list(self._runs(numbers))
        spans = [(self.spans[run[0]][0], sum(self.spans[run[-1]]) - self.spans[run[0]][0]) for run in runs]
        pieces = self.shard.read_all(spans) if len(numbers) == len(self) else itertools.starmap(self.shard.read, spans)
        for run, data in zip(runs, pieces, strict=True):
            yield from self._decode_run(run, data)

    def _runs(self, numbers: range) -> Iterator[range]:
        first = numbers.start
        for number in numbers:
            if number + 1 == numbers.stop or self.spans[number + 1][0] - self.spans[first][0] > _LONGEST_READ:
                yield range(first, number + 1)
                first = number + 1

    def _decode_run(self, numbers: range, data: bytes) -> Iterator[EncodedRecord]:
        start = self.spans[numbers[0]][0]
        for number in numbers:
            offset, size = self.spans[number]
            try:
                record = self.decode(number, data[offset - start : offset - start + size])
            except InputError:
                raise
            except ValueError as error:
                raise self.shard.damaged(error) from error
            self.shard.check(number, record)
            yield record

    def to_arrow(self) -> "pa.Table":
        """All but the pixels."""
        from transforms_lib.dataset.formats.arrow import annotation_table

        return annotation_table(self.read(range(len(self))), self.format.contents)


def span_index(spans: Sequence[Span]) -> bytes:
    return "".join(f"{offset} {length}\n" for offset, length in spans).encode()


def read_file(folder: str, name: str, start: int = 0, length: int | None = None) -> bytes:
    try:
        return storage.read(storage.join(folder, name), start, length)
    except FileNotFoundError:
        raise damaged(folder, name, "it is missing") from None


def damaged(folder: str, name: str, cause: object) -> InputError:
    return InputError(f"{storage.join(folder, name)} can't be read: {cause}. Run `shardwright verify`.")
