"""A folder of saved outputs to groups of files, each of which one worker opens."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.runtime.locality import is_in_one_process
from beam_pipelines.stages.listing import ListFiles
from transforms_lib import storage, workers
from transforms_lib.evaluation.batches import OutputFile, group_files, output_files
from transforms_lib.evaluation.job import Job

_QUICKER_IN_PLACE_BYTES = 128 << 20  # less is decoded before a new process has loaded torch

Group = Sequence[OutputFile]


class ListOutputs(beam.PTransform):
    """Gives lists of OutputFile, of a batch or so each."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: Any) -> beam.PCollection:
        path = begin | "Path" >> beam.Create([self._job.outputs])
        files = path | "Lone" >> beam.Map(_lone_file, Mailbox.of(begin)), path | ListFiles()
        return files | "Join" >> beam.Flatten() | "Group" >> beam.FlatMap(_groups, self._job)


class Spread(beam.PTransform):
    """Groups to lists of groups. A cluster spreads elements over its workers, and a local run the groups of one."""

    def expand(self, groups: beam.PCollection) -> beam.PCollection:
        keyed = groups | "Key" >> beam.Map(_keyed, is_in_one_process(groups))
        return keyed | "Shuffle" >> beam.GroupByKey() | "Order" >> beam.MapTuple(_in_order)


def key_of(group: Group) -> str:
    return ascii(group[0].file.path)


def pool_for(groups: Sequence[Group]) -> workers.Workers:
    size = sum(item.file.size for item in itertools.chain.from_iterable(groups))
    in_place = "torch" in sys.modules and size < _QUICKER_IN_PLACE_BYTES
    return workers.Workers() if in_place and workers.current().count > 1 else workers.current()


def _lone_file(path: str, mailbox: Mailbox) -> Any:
    with mailbox.faults():
        return list(filter(None, [storage.stat(path)]))


def _groups(files: Any, job: Job) -> Iterator[Any]:
    return group_files(output_files(job.outputs, files), job.settings.batch_size)


def _keyed(group: Any, together: bool) -> tuple[str, Any]:
    return "" if together else key_of(group), group


def _in_order(_: str, groups: Any) -> Any:
    return sorted(groups, key=key_of)
