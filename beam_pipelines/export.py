"""The export: settle the names, write the files, and then their indexes. No pixels cross a shuffle."""

import functools
from collections.abc import Iterable

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_pipelines.runtime import progress, runners
from beam_pipelines.stages.base import Spread
from beam_pipelines.stages.batches import Merging
from beam_pipelines.stages.parallel import ParallelFlatMap, ParallelMap
from transforms_lib import storage
from transforms_lib.export.job import EXPORT_STATE, ExportJob, Piece, check_output, claim_output, refuse_unfit
from transforms_lib.export.write import Tally, contested, finish, located, wanted_names, write_piece
from transforms_lib.json_values import Json


def build(job: ExportJob, pipeline: beam.Pipeline) -> PCollection[Json]:
    pieces = pipeline | beam.Impulse() | "Cut" >> beam.FlatMap(_pieces, job) | Spread()
    to_rename = (
        pieces
        | "WantedNames" >> ParallelFlatMap(wanted_names, job)
        | "GroupByName" >> beam.GroupByKey()
        | "Contested" >> beam.FlatMapTuple(lambda _, places: contested(places))
    )
    return (
        (pieces | "Keyed" >> beam.Map(lambda piece: (piece, -1)), to_rename)
        | beam.Flatten()
        | "GroupByPiece" >> beam.GroupByKey()
        | "Positions" >> beam.FlatMap(_with_positions, job)
        | "Write" >> ParallelMap(write_piece, job)
        | "Advance" >> beam.Map(_advance)
        | "Sum" >> beam.CombineGlobally(Merging(Tally))
        | "Finish" >> beam.Map(finish, job)
    )


def _pieces(_: bytes, job: ExportJob) -> Iterable[Piece]:
    claim_output(job)
    progress.current().start(job.images)
    return job.rival_pieces()


def _with_positions(group: tuple[Piece, Iterable[int]], job: ExportJob) -> list[tuple[Piece, set[int]]]:
    piece, positions = group
    return [(piece, set(positions))] if job.has(piece) else []


def _advance(tally: Tally) -> Tally:
    progress.current().advance(tally.images.total())
    return tally


def export(
    dataset: storage.PathLike,
    output: storage.PathLike,
    *,
    pipeline_options: runners.Options = None,
    wait: bool = True,
    **settings: object,
) -> Json:
    """Write a stored dataset in another tool's layout, and return what `shardwright export --json` prints.

    `settings` are the command's flags by name, such as `to="yolo", split="val"`.
    Raises InputError or another ShardwrightError.
    """
    job, options = ExportJob.of(dataset, output, **settings), runners.parse_options(pipeline_options)
    refuse_unfit(job)
    with job.folder.locked(wait):
        if summary := check_output(job):
            return located(summary, job)
        return runners.run(
            functools.partial(build, job),
            options,
            state_folder=job.path(EXPORT_STATE),
            workers=job.settings.workers,
            wait=wait,
        )
