"""Read a converted dataset, in order or at random, from either format."""

import bisect
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import overload

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.shards.format import Span
from transforms_lib.shards.formats import FORMATS
from transforms_lib.shards.manifest import VOCABULARY, ShardIds, load_manifest
from transforms_lib.shards.record import Record
from transforms_lib.text.vocabulary import Vocabulary

_LONGEST_READ = 16 << 20


def open_dataset(path: storage.PathLike, split: str | None = None, *, format: str | None = None) -> "Dataset":
    """One split of the dataset at `path`. `split` may be left out if there is only one."""
    return Dataset(storage.absolute(path), split, format)


class Dataset(Sequence[Record]):
    """Holds no open file, so it can be pickled and forked freely."""

    def __init__(self, path: str, split: str | None, format: str | None) -> None:
        self.path = path
        self.manifest = load_manifest(path)
        self.split = _choose("split", split, list(self.manifest.splits), path)
        stored = [name for name in FORMATS if name in self.manifest.settings["format"]]
        self.format = _choose("format", format or stored[0], stored, path)
        self.shards = [shard for shard in self.manifest.splits[self.split].shards if shard.format == self.format]
        self.starts = [0, *itertools.accumulate(shard.records for shard in self.shards)]  # and the end
        self._indexes: dict[int, list[Span]] = {}

    def __repr__(self) -> str:
        return f"Dataset({self.path!r}, {self.split!r}, {len(self)} records)"

    def __len__(self) -> int:
        return self.starts[-1]

    @overload
    def __getitem__(self, position: int) -> Record: ...
    @overload
    def __getitem__(self, position: slice) -> list[Record]: ...
    def __getitem__(self, position: int | slice) -> Record | list[Record]:
        if isinstance(position, slice):
            return list(self.read(range(len(self))[position]))
        return next(self.read([position]))

    def __iter__(self) -> Iterator[Record]:
        return self.read(range(len(self)))

    @cached_property
    def ids(self) -> ShardIds:
        """Every record's id, number of captions and image digest, in order, without opening a shard."""
        joined = ShardIds()
        for shard in self.shards:
            joined.extend(msgspec.json.decode(self._read_file(shard.ids), type=ShardIds))
        return joined

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        return Vocabulary.load(storage.join(self.path, VOCABULARY)) if self.manifest.contents.captions else None

    def read(self, positions: Iterable[int]) -> Iterator[Record]:
        """The records at these positions, in this order. Neighbours are fetched in one request."""
        run: list[Span] = []
        run_shard = run_last = 0
        for position in positions:
            shard, number = self.locate(position)
            span = self.spans(shard)[number]
            if run and ((shard, number) != (run_shard, run_last + 1) or span[0] - run[0][0] > _LONGEST_READ):
                yield from self._read_run(run_shard, run)
                run = []
            run.append(span)
            run_shard, run_last = shard, number
        if run:
            yield from self._read_run(run_shard, run)

    def locate(self, position: int) -> tuple[int, int]:
        """The number of a record's shard, and its number within that shard."""
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"There is no record {position}: split {self.split!r} has {len(self)}.")
        position %= len(self)
        shard = bisect.bisect_right(self.starts, position) - 1
        return shard, position - self.starts[shard]

    def spans(self, shard: int) -> list[Span]:
        """Where each record of a shard lies in its file."""
        if shard not in self._indexes:
            entry = self.shards[shard]
            try:
                spans = FORMATS[self.format].read_index(self._read_file(entry.index))
            except InputError:
                raise
            except (ValueError, IndexError):
                spans = []
            if len(spans) != entry.records:
                raise self._damaged(entry.index, f"it does not list {entry.records} records")
            self._indexes[shard] = spans
        return self._indexes[shard]

    def _read_run(self, shard: int, spans: list[Span]) -> Iterator[Record]:
        name, start = self.shards[shard].path, spans[0][0]
        length = sum(spans[-1]) - start
        data = self._read_file(name, start, length)
        if len(data) < length:
            raise self._damaged(name, "it is cut short")
        for offset, size in spans:
            try:
                encoded = FORMATS[self.format].decode(data[offset - start : offset - start + size])
            except ValueError as error:
                raise self._damaged(name, str(error)) from error
            yield Record(encoded, self.manifest.contents)

    def _read_file(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        try:
            return storage.read(storage.join(self.path, name), start, length)
        except FileNotFoundError:
            raise self._damaged(name, "it is missing") from None

    def _damaged(self, name: str, cause: str) -> InputError:
        return InputError(f"{storage.join(self.path, name)} can't be read: {cause}. Run `shardwright verify`.")


def _choose(what: str, wanted: str | None, present: list[str], path: str) -> str:
    if wanted is None and len(present) == 1:
        return present[0]
    if wanted is None or wanted not in present:
        problem = f"has several {what}s" if wanted is None else f"has no {what} {wanted!r}"
        raise InputError(f"{path} {problem}. Choose one of: {', '.join(present)}.")
    return wanted
