"""A stored dataset to its records. Only their positions cross a shuffle."""

import itertools
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PBegin, PCollection

from beam_pipelines.stages.base import Spread, Stage, labelled
from transforms_lib import storage
from transforms_lib.dataset.manifest import load_manifest
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.record import Record

RECORDS_A_PIECE = 1_000
Piece = tuple[str, int, int]  # a split, and a start and a stop within one of its shards


class ReadRecords(Stage):
    """The records that `open_dataset` gives, still encoded. With no `split`, of every one: see `record.split`."""

    def __init__(self, path: storage.PathLike, split: str | None = None, format: str | None = None) -> None:
        super().__init__()
        self._path, self._split, self._format = storage.absolute(path), split, format

    def default_label(self) -> str:
        return labelled("ReadRecords", f"{self._path.strip('/')} {self._split or ''}")

    def expand(self, begin: PBegin) -> PCollection[Record]:
        splits = begin | "Start" >> beam.Impulse() | "Open" >> beam.Map(_open, self._path, self._split, self._format)
        pieces = splits | "Cut" >> beam.FlatMap(_pieces, RECORDS_A_PIECE) | Spread()
        return pieces | "Read" >> beam.FlatMap(_read, AsSingleton(splits), self._path)


def _open(_: bytes, path: str, split: str | None, format: str | None) -> dict[str, Dataset]:
    names = load_manifest(path).splits if split is None else [split]
    return {name: open_dataset(path, name, format=format) for name in names}


def _pieces(splits: dict[str, Dataset], most: int) -> Iterator[Piece]:
    for name, dataset in splits.items():
        for first, end in itertools.pairwise(dataset.starts):
            yield from ((name, start, min(start + most, end)) for start in range(first, end, most))


def _read(piece: Piece, splits: dict[str, Dataset], path: str) -> Iterator[Record]:
    name, start, stop = piece
    for record in splits[name].read(range(start, stop)):
        record.origin = path
        yield record
