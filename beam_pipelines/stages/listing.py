"""Folders to their files, listed by many workers."""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from beam_pipelines.runtime.locality import is_in_one_process
from transforms_lib import storage
from transforms_lib.sources import shares
from transforms_lib.storage import Branch, File

_ROUNDS = 5  # Beam has no loops. Each round cuts a range of keys into ten or more, or goes one folder deeper.
_LISTERS = 4096  # small folders share one, which makes fuller batches


class ListFiles(beam.PTransform):
    """From folders' paths to lists of the Files below them, with each file once."""

    def expand(self, folders: beam.PCollection) -> beam.PCollection:
        if is_in_one_process(folders):
            return folders | "List" >> beam.Map(_walk)
        batches = []
        branches = folders | "Root" >> beam.Map(_whole_folder)
        for number in range(1, _ROUNDS + 1):
            explore = beam.FlatMap(_explore, shares.FILES_A_BATCH, wholly=number == _ROUNDS)
            spread = branches | f"Spread{number}" >> beam.GroupByKey()
            found = spread | f"List{number}" >> explore.with_outputs("branches", main="files")
            branches = found.branches
            branches.element_type = beam.typehints.KV[int, Branch]
            found.files.element_type = beam.typehints.List[File]
            batches.append(found.files)
        return batches | "Join" >> beam.Flatten()


def _walk(folder: str) -> list[File]:
    return storage.walk(folder)


def _whole_folder(folder: str) -> tuple[int, Branch]:
    return _keyed(Branch(folder))


def _keyed(branch: Branch) -> tuple[int, Branch]:
    return zlib.crc32(ascii((branch.folder, branch.after, branch.paths[:1])).encode()) % _LISTERS, branch


def _explore(group: tuple[int, Iterable[Branch]], most: int, wholly: bool) -> Iterator[Any]:
    found = (item for branch in group[1] for item in storage.explore(branch, most, wholly=wholly))
    while batch := list(itertools.islice(found, most)):
        yield from (TaggedOutput("branches", _keyed(item)) for item in batch if isinstance(item, Branch))
        if files := [item for item in batch if isinstance(item, File)]:
            yield files
