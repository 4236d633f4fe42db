"""Every image of a dataset under one numbering, and the columns by which the viewer filters them.

Only the ids are read before the viewer opens. The labels and the ledger follow in the background, and a filter
answers for what has been read. A large dataset's columns are cached by the checksum of each shard.
"""

import bisect
import contextlib
import contextvars
import functools
import hashlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms_lib import storage
from transforms_lib.dataset.manifest import ShardEntry
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.schema import item_type
from transforms_lib.dataset.snapshot import Snapshot
from transforms_lib.errors import InputError, ShardwrightError
from transforms_lib.images.tiles import TILE_SUFFIX
from transforms_lib.parallel import workers
from transforms_lib.reports.ledger import Ledger, keys_of
from transforms_lib.reports.viewer.columns import CACHED_AS, Work, columns_of, packed_columns
from transforms_lib.storage.cache import Cache

COMPARISONS = {"=": "equal", "≠": "not_equal", "<": "less", "≤": "less_equal", ">": "greater", "≥": "greater_equal"}
CONTAINS, IS_MISSING = "contains", "is missing"
_QUICKEST_FIRST = ("webdataset", "parquet", "tfrecord")
_LARGE = 100_000_000  # bytes of shards, from which worker processes and the cache are worth their cost
_CACHE_SIZE, _CACHED_BYTES_A_RECORD = "1GB", 64
_MOST_WORKERS, _NICENESS = 8, 3
_SUGGESTED = 50


class _Ids(msgspec.Struct):
    id: list[str]


class Index:
    def __init__(self, path: str) -> None:
        self.path, self.snapshot = path, Snapshot(path)
        self.manifest = manifest = self.snapshot.manifest
        stored = manifest.made_with.format
        format = next((name for name in _QUICKEST_FIRST if name in stored), None)
        self.datasets = {split: Dataset(self.snapshot.folder, split, format) for split in manifest.splits}
        self.columns, self.ledger = columns_of(manifest.contents), Ledger(self.snapshot)
        self._shards = [(dataset, entry) for dataset in self.datasets.values() for entry in dataset.shards]
        self._starts = [0, *itertools.accumulate(entry.records for _, entry in self._shards)]
        ends = itertools.accumulate(map(len, self.datasets.values()))
        self.splits = {
            name: range(end - len(self.datasets[name]), end) for name, end in zip(self.datasets, ends, strict=True)
        }
        self.faults: list[str] = []  # why some part can't be read
        self.urgent = ""  # the split whose shards are read first
        self.has_labels, self.has_ledger = threading.Event(), threading.Event()
        self._tables: dict[int, pa.RecordBatch] = {}
        self._with_reason: dict[str, np.ndarray] = {}
        self._closing = threading.Event()

    @functools.cached_property
    def keys(self) -> pa.Array:
        """SPLIT/ID of each image."""
        return pa.concat_arrays(
            [pa.array([], pa.string()), *storage.in_threads(self._read_keys, range(len(self._shards)))]
        )

    @functools.cached_property
    def source_keys(self) -> pa.Array:
        """The same, but for a tile that of its whole image."""
        if not self.manifest.made_with.tile:
            return self.keys
        return pc.replace_substring_regex(self.keys, f"{TILE_SUFFIX}$", "")

    def _read_keys(self, shard: int) -> pa.Array:
        dataset, entry = self._shards[shard]
        ids = msgspec.json.decode(self.snapshot.read_whole(entry.ids), type=_Ids).id
        return keys_of(dataset.split, pa.array(ids, pa.string()))

    def locate(self, number: int) -> tuple[Dataset, int]:
        """An image's split, and its position in that."""
        if not 0 <= number < len(self.keys):
            raise InputError(f"There is no image {number}: the dataset has {len(self.keys):,}.")
        dataset = self._shards[bisect.bisect_right(self._starts, number) - 1][0]
        return dataset, number - self.splits[dataset.split].start

    # Reading in the background

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        is_large = sum(entry.bytes for _, entry in self._shards) >= _LARGE or self.manifest.contents.class_masks
        count = min(workers.cpu_count(), _MOST_WORKERS, len(self._shards)) if is_large else 1
        cache = _open_cache(self.snapshot.folder, [entry.sha256 for _, entry in self._shards] if is_large else [])
        # In a context of its own, so that a run which this process starts meanwhile does not take these workers.
        context, stack = contextvars.Context(), contextlib.ExitStack()
        pool, lock = context.run(stack.enter_context, workers.running(count)), threading.Lock()
        for _ in range(count if count > 1 else 0):
            pool.submit(os.nice, _NICENESS)  # so that answers go first
        waiting = list(range(len(self._shards)))

        def read(dataset: Dataset, entry: ShardEntry) -> pa.RecordBatch:
            def make() -> bytes:
                return pool.submit(packed_columns, Work(dataset.path, dataset.split, dataset.format, entry)).result()

            size = _CACHED_BYTES_A_RECORD * entry.records
            packed = cache.whole(entry.sha256, CACHED_AS, size, make) if cache else make()
            return pa.ipc.open_stream(packed).read_next_batch()

        def read_shards() -> None:
            while not self._closing.is_set():
                with lock:
                    if not waiting:
                        return
                    waiting.remove(shard := min(waiting, key=lambda at: self._shards[at][0].split != self.urgent))
                with self._noting_faults():
                    self._tables[shard] = read(*self._shards[shard])

        def read_labels() -> None:
            try:
                for thread in [_started(read_shards) for _ in range(count)]:
                    thread.join()
            finally:
                pool.stop()
                self.has_labels.set()
            self._open_shards()

        _started(read_labels)
        _started(self._read_ledger)
        try:
            yield
        finally:
            self._closing.set()
            context.run(stack.close)

    def _open_shards(self) -> None:
        """A page may have an image of every shard, and should not wait for the index of each."""
        for dataset in self.datasets.values():
            for shard in itertools.takewhile(lambda _: not self._closing.is_set(), range(len(dataset.shards))):
                with contextlib.suppress(ShardwrightError):  # which its pictures will show
                    dataset.reader(shard)

    def _read_ledger(self) -> None:
        with self._noting_faults():
            while self.ledger.bytes_read < self.ledger.size and not self._closing.is_set():
                self.ledger.read_block()
            for item in itertools.takewhile(lambda _: not self._closing.is_set(), self.manifest.ledger):
                self.with_reason(item.reason)
        self.has_ledger.set()

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the page says so, since no one waits for this thread
            self.faults.append(str(error) if isinstance(error, ShardwrightError) else repr(error))

    def share_read(self, split: str = "") -> float:
        """Of the labels."""
        shards = [at for at, (dataset, _) in enumerate(self._shards) if split in ("", dataset.split)]
        return sum(at in self._tables for at in shards) / len(shards) if shards else 1

    # Filters, each of which gives a flag for every image

    def among(self, keys: pa.Array, by_source: bool = False) -> np.ndarray:
        return np.asarray(pc.is_in(self.source_keys if by_source else self.keys, keys))

    def with_reason(self, reason: str) -> np.ndarray:
        """Joining a long ledger to the ids takes most of a second, so it is done once."""
        if reason not in self._with_reason:
            is_whole = self.ledger.bytes_read >= self.ledger.size
            flags = self.among(self.ledger.keys_with(reason), by_source=True)
            if not (is_whole and flags.any()):
                return flags
            self._with_reason[reason] = flags
        return self._with_reason[reason]

    def named(self, text: str) -> np.ndarray:
        """Those of whose SPLIT/ID it is a part."""
        return np.asarray(pc.match_substring(self.keys, text, ignore_case=True))

    def having(self, column: str, test: Callable[[pa.Array], pa.Array]) -> np.ndarray:
        """Those with a value that passes, or with such an item in a list."""
        chosen = np.zeros(len(self.keys), bool)
        for shard, table in list(self._tables.items()):
            passing = np.flatnonzero(test(_items(table[column])).fill_null(False))
            if pa.types.is_list(table[column].type):
                passing = table[column].offsets.to_numpy().searchsorted(passing, "right") - 1
            chosen[self._starts[shard] + passing] = True
        return chosen

    def compared(self, column: str, comparison: str, text: str) -> np.ndarray:
        if column not in self.columns or comparison not in (*COMPARISONS, CONTAINS, IS_MISSING):
            raise InputError(f"There is no filter {column!r} {comparison!r}.")
        if comparison == IS_MISSING:
            return self.having("objects", pc.is_valid) & ~self.having(column, pc.is_valid)
        if comparison == CONTAINS:
            return self.having(
                column, lambda values: pc.match_substring(values.cast(pa.string()), text, ignore_case=True)
            )
        value, function = _parsed(text, *self.columns[column]), COMPARISONS[comparison]

        def test(values: pa.Array) -> pa.Array:
            return pc.call_function(function, [values.cast(value.type, safe=False), value])

        return self.having(column, test)

    def values(self, column: str) -> list[str]:
        """The commonest in a few shards, to suggest."""
        if column not in self.columns:
            raise InputError(f"There is no field {column!r}.")
        self.has_labels.wait(0.5)
        if not (parts := [_items(table[column]).drop_null() for table in list(self._tables.values())[:4]]):
            return []
        counts = pc.value_counts(pa.concat_arrays(parts)).sort("descending", by="counts")
        return counts.field("values")[:_SUGGESTED].cast(pa.string()).to_pylist()


def _open_cache(dataset: str, digests: list[str]) -> Cache | None:
    """For the shards with these checksums, if it can be written.

    What it has of the shards that the dataset had when it was last opened goes now, since `remove` can't reach it.
    """
    with contextlib.suppress(OSError, RuntimeError, InputError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardwright-view")
        listing = folder / hashlib.sha256(os.fsencode(dataset)).hexdigest()
        if digests or listing.exists():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            cache = Cache(folder, _CACHE_SIZE, digests)
            for stale in set(re.findall("[0-9a-f]{64}", listing.read_text() if listing.exists() else "")) - {*digests}:
                cache.forget(stale)
            listing.write_text("\n".join(digests))
            return cache if digests else None
    return None


def _started(function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def _items(values: pa.Array) -> pa.Array:
    return values.values if pa.types.is_list(values.type) else values


def _parsed(text: str, title: str, kind: str) -> pa.Scalar:
    types = {"bool": [pa.bool_()], "int": [pa.int64(), pa.float64()], "float": [pa.float64()]}.get(item_type(kind))
    for each in types or ():
        with contextlib.suppress(pa.ArrowInvalid):
            return pa.scalar(text.strip()).cast(each)
    if types:
        raise InputError(f"{title} is compared with {'true or false' if 'bool' in kind else 'a number'}, not {text!r}.")
    return pa.scalar(text)
