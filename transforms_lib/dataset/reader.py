"""Read a converted dataset, in order or at random, from any format."""

import bisect
import hashlib
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple, overload

from transforms_lib import storage
from transforms_lib.dataset.formats.base import Format, Reader, damaged
from transforms_lib.dataset.manifest import ShardIds
from transforms_lib.dataset.record import Record
from transforms_lib.dataset.schema import restore_fields
from transforms_lib.dataset.snapshot import CheckedShard, Snapshot
from transforms_lib.errors import InputError, TooManyDroppedError, some_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import pyarrow as pa

    from transforms_lib.dataset.record import Record


def open_dataset(
    path: storage.PathLike,
    split: str | None = None,
    *,
    format: str | None = None,
    cache: storage.PathLike | None = None,
    cache_size: float | str | None = None,
) -> "Dataset":
    """One split of the dataset at `path`. `split` may be left out if there is only one.

    `cache` is a local folder that keeps up to `cache_size` bytes of what is read from an object store.
    """
    if cache is None and cache_size is not None:
        raise InputError("cache_size= is given with no cache, so nothing would be kept. Add cache=DIR.")
    dataset = Dataset(storage.absolute(path), split, format)
    if cache is not None and storage.scheme(dataset.path):
        dataset.snapshot.keep_in(cache, cache_size)
    return dataset


class Dataset(Sequence[Record]):
    """Holds no open file, so it can be pickled and forked freely.

    It gives the records of the dataset that was opened, and raises InputError where one is damaged or was replaced.
    """

    def __init__(self, path: str, split: str | None, format: str | None) -> None:
        self.path = path
        self.snapshot = Snapshot(path)
        self.manifest = self.snapshot.manifest
        self.split = _choose("split", split, list(self.manifest.splits), path)
        stored = self.manifest.formats
        self.format = _choose("format", format or stored[0], stored, path)
        self.shards = [shard for shard in self.manifest.splits[self.split].shards if shard.format == self.format]
        self.starts = [0, *itertools.accumulate(shard.records for shard in self.shards)]  # and the end
        self._readers: dict[int, Reader] = {}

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
        self.require_shards()
        return self.read(range(len(self)))

    def __contains__(self, record: object) -> bool:
        """Of a record, or of an id."""
        if isinstance(record, str | Integral):
            return str(record) in self._positions
        return isinstance(record, Record) and record.id in self._positions and self.get(record.id) == record

    def require_shards(self) -> None:
        """Raise InputError if a shard is missing or cut short, without reading any."""
        self.snapshot.require([name for shard in self.shards for name in (shard.path, shard.index)])

    @cached_property
    def ids(self) -> ShardIds:
        """Every record's id, number of captions and image digest, in order, without opening a shard."""
        joined = ShardIds()
        for shard in self.shards:
            joined.extend(self.snapshot.ids(shard.ids))
        return joined

    @property
    def digest(self) -> str:
        """Of the split's ids and images, in order, whatever the format."""
        files = {file.path: file.sha256 for file in self.manifest.files}
        return hashlib.sha256(" ".join(files[shard.ids] for shard in self.shards).encode()).hexdigest()[:16]

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        return self.manifest.vocabulary(self.snapshot.read_whole)

    def get(self, id: str | int) -> Record:
        """The record with this id. Raises KeyError if the split has none."""
        if str(id) not in self._positions:
            raise KeyError(f"Split {self.split!r} of {self.path} has no record with id {id!r}.")
        return self[self._positions[str(id)]]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {image_id: position for position, image_id in enumerate(self.ids.id)}

    def to_arrow(self) -> "pa.Table":
        """A row for each record, in order, with all but its pixels and its class mask."""
        import pyarrow as pa

        from transforms_lib.dataset.formats.arrow import annotation_table

        tables = (self.reader(shard).to_arrow() for shard in range(len(self.shards)))
        return pa.concat_tables([annotation_table([], self.manifest.contents), *tables])

    def read(self, positions: Iterable[int]) -> Iterator[Record]:
        """The records at these positions, in this order. Neighbours are fetched in one request."""
        for shard, numbers in self._runs(positions):
            for encoded in self.reader(shard).read(numbers):
                restore_fields(encoded.annotation, self.manifest.contents)
                yield Record(encoded, self.manifest.contents, self.split)

    def _runs(self, positions: Iterable[int]) -> Iterator[tuple[int, range]]:
        run_shard, run = 0, range(0)
        for shard, number in map(self.locate, positions):
            if run and (shard, number) != (run_shard, run.stop):
                yield run_shard, run
                run = range(0)
            run_shard, run = shard, range(run.start if run else number, number + 1)
        if run:
            yield run_shard, run

    def positions_in(self, shard: int) -> range:
        return range(self.starts[shard], self.starts[shard + 1])

    def locate(self, position: int) -> tuple[int, int]:
        """The number of a record's shard, and its number within that shard."""
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"There is no record {position}: split {self.split!r} has {len(self)}.")
        position %= len(self)
        shard = bisect.bisect_right(self.starts, position) - 1
        return shard, position - self.starts[shard]

    def reader(self, shard: int) -> Reader:
        if shard not in self._readers:
            entry = self.shards[shard]
            reader = Format.of(self.format, self.manifest).reader(
                CheckedShard(self.snapshot.folder, entry, self.snapshot)
            )
            if len(reader) != entry.records:
                raise damaged(self.path, entry.index, f"it does not list {entry.records} records")
            self._readers[shard] = reader
        return self._readers[shard]


def _choose(what: str, wanted: str | None, present: list[str], path: str) -> str:
    if wanted is None and len(present) == 1:
        return present[0]
    if wanted is None or wanted not in present:
        problem = f"has several {what}s" if wanted is None else f"has no {what} {wanted!r}"
        raise InputError(f"{path} {problem}. Choose one of: {', '.join(present)}.")
    return wanted


class Unreadable(NamedTuple):
    id: str
    cause: str


def read_past_damage(dataset: Dataset, positions: range) -> Iterator[Record | Unreadable]:
    done = 0
    try:
        for record in dataset.read(positions):
            done += 1
            yield record
    except InputError as error:
        if len(positions) == 1 and not done:
            yield Unreadable(dataset.ids.id[positions[0]], str(error))
        else:
            yield from (item for at in positions[done:] for item in read_past_damage(dataset, range(at, at + 1)))


def warn_of_unreadable(unreadable: Collection[Unreadable], images: int, max_dropped: str | None) -> list[str]:
    if not unreadable:
        return []
    first, ids = min(unreadable), some_of(sorted(item.id for item in unreadable), 10)
    problem = f"{len(unreadable):,} images can't be read: {ids}. Of {first.id}: {first.cause.rstrip('.')}."
    if len(unreadable) == images or len(unreadable) > Settings(max_dropped=max_dropped).drops_allowed(images):
        raise TooManyDroppedError(f"{problem} Convert the dataset again, or raise --max-dropped.")
    return [f"{problem} They are left out."]
