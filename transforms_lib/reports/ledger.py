"""An index of ledger.jsonl, which finds the lines of any reason or image without holding their text."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from transforms_lib import storage
from transforms_lib.dataset.manifest import LEDGER, LedgerLine
from transforms_lib.dataset.snapshot import Snapshot

_BLOCK = 16 << 20
_WORDS = ("split", "id", "reason")
_PARSING = pyarrow.json.ParseOptions(
    pa.schema([*((name, pa.string()) for name in _WORDS), ("objects", pa.int64())]), unexpected_field_behavior="ignore"
)
_DECODER = msgspec.json.Decoder(LedgerLine)


def keys_of(split: str | pa.Array, ids: pa.Array) -> pa.Array:
    """SPLIT/ID, which names an image in a whole dataset."""
    return pc.binary_join_element_wise(split, ids, "/")


class Ledger:
    """It answers for the part that has been read, so one thread may read while others ask."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._blocks: list[pa.RecordBatch] = []
        self.size = next(file.bytes for file in snapshot.manifest.files if file.path == LEDGER)
        self.bytes_read = 0

    @classmethod
    def whole(cls, snapshot: Snapshot) -> "Ledger":
        ledger = cls(snapshot)
        while ledger.bytes_read < ledger.size:
            ledger.read_block()
        return ledger

    def read_block(self) -> None:
        data = b""
        while b"\n" not in data:
            data += (more := self._snapshot.read(LEDGER, self.bytes_read + len(data), _BLOCK))
            if not more:
                raise self._snapshot.fault(LEDGER, "it is cut short")
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        with self._checked():
            options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data))
            [table] = pyarrow.json.read_json(pa.py_buffer(data)[: ends[-1]], options, _PARSING).to_batches()
            columns = {name: table[name].dictionary_encode() for name in ("split", "reason")}
            columns["key"] = keys_of(table["split"], table["id"]).dictionary_encode()
            places = {"start": np.append(0, ends[:-1]) + self.bytes_read, "end": ends + self.bytes_read}
            self._blocks.append(pa.record_batch(columns | places | {"objects": table["objects"].fill_null(0)}))
        self.bytes_read += int(ends[-1])

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, msgspec.DecodeError) as error:
            raise self._snapshot.fault(LEDGER, error) from None
        if self._snapshot.is_replaced(LEDGER):
            raise self._snapshot.replaced()

    def find(
        self, split: str = "", reason: str = "", text: str = "", keys: Collection[str] | None = None
    ) -> np.ndarray:
        """The start and the end (N, 2) of each line that meets all that is given. `text` is a part of SPLIT/ID."""
        found = [np.zeros((0, 2), int)]
        for block in list(self._blocks):
            names, tests = block["key"].dictionary, []
            if keys is not None:  # to compare with one is far quicker than to look it up
                tests.append(pc.equal(names, *keys) if len(keys) == 1 else pc.is_in(names, pa.array(keys, pa.string())))
            if text:
                tests.append(pc.match_substring(names, text, ignore_case=True))
            if not all(passing.true_count for passing in tests):
                continue
            chosen = _matching(block, split=split, reason=reason)
            for passing in tests:
                chosen &= _of_rows(block["key"], passing)
            found.append(np.column_stack([block[end].to_numpy()[chosen] for end in ("start", "end")]))
        return np.concatenate(found)

    def keys_with(self, reason: str) -> pa.Array:
        """Of the images that have a line of this reason."""
        found = [pa.array([], pa.string())]
        for block in list(self._blocks):
            keys = block["key"]
            found.append(keys.dictionary.filter(np.bincount(keys.indices, _matching(block, reason=reason)) > 0))
        return pa.concat_arrays(found)

    def objects_of_dropped_images(self) -> Counter[str]:
        """By reason. They count as dropped objects, and have no line of their own."""
        counts = Counter[str]()
        for block in self._blocks:
            sums = np.bincount(block["reason"].indices, block["objects"]).astype(int).tolist()
            counts.update(dict(zip(block["reason"].dictionary.to_pylist(), sums, strict=True)))
        return counts

    def lines(self, spans: np.ndarray) -> list[LedgerLine]:
        """At places that `find` gave. Neighbours are fetched in one request."""
        runs = np.split(spans, np.flatnonzero(spans[1:, 0] != spans[:-1, 1]) + 1) if len(spans) else []
        with self._checked():
            pieces = storage.in_threads(self._read_run, runs) if len(runs) > 1 else map(self._read_run, runs)
            return list(itertools.chain.from_iterable(map(_DECODER.decode_lines, pieces)))

    def _read_run(self, spans: np.ndarray) -> bytes:
        return self._snapshot.read(LEDGER, int(spans[0, 0]), int(spans[-1, 1] - spans[0, 0]))


def _matching(block: pa.RecordBatch, **wanted: str) -> np.ndarray:
    chosen = np.ones(len(block), bool)
    for name, value in wanted.items():
        if value:
            chosen &= _of_rows(block[name], pc.equal(block[name].dictionary, value))
    return chosen


def _of_rows(column: pa.DictionaryArray, of_values: pa.Array) -> np.ndarray:
    return np.asarray(of_values)[column.indices.to_numpy()]
