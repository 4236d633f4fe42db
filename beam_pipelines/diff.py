"""The comparison of two stored datasets. Only annotations and digests are shuffled."""

import functools
from collections.abc import Iterable

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_pipelines.runtime import runners
from beam_pipelines.stages.batches import Merging
from beam_pipelines.stages.parallel import ParallelFlatMap
from transforms_lib import storage
from transforms_lib.dataset.diff import Changes, Comparison, Piece, compare, read_piece
from transforms_lib.json_values import Json


def build(comparison: Comparison, with_ids: bool, pipeline: beam.Pipeline) -> PCollection[Json]:
    return (
        pipeline
        | "Pieces" >> beam.Create(comparison.pieces()).with_output_types(Piece)
        | "Read" >> ParallelFlatMap(read_piece)
        | "Meet" >> beam.GroupByKey()
        | "Compare" >> beam.Map(_compare, comparison.is_exact, with_ids)
        | "Sum" >> beam.CombineGlobally(Merging(Changes))
        | "Summary" >> beam.Map(comparison.summary, with_ids)
    )


def _compare(group: tuple[int, Iterable[bytes]], is_exact: bool, with_ids: bool) -> Changes:
    return compare(group[1], is_exact, with_ids)


def diff(
    old: storage.PathLike, new: storage.PathLike, *, ids: bool = False, pipeline_options: runners.Options = None
) -> Json:
    """Compare two converted datasets, and return what `shardwright diff --json` prints.

    With `ids`, that lists the records that were added, removed and changed.
    """
    comparison, options = Comparison.of(old, new), runners.parse_options(pipeline_options)
    return runners.run(functools.partial(build, comparison, ids), options, state_folder=None)
