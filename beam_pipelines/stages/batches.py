"""Our own steps take batches of samples, which in a local run only the worker processes ever open.

A user's pipeline sees single samples. The functions given here live in `transforms_lib`, so no worker loads Beam.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from beam_pipelines.stages import coders  # noqa: F401  (registers the coder of Sample)
from beam_pipelines.stages.parallel import ParallelFlatMap, ParallelMap
from beam_pipelines.stages.sums import Merging
from transforms_lib.parallel.parcels import changed_batch, each_changed, of_batch, samples_in, total_of, weight_of
from transforms_lib.records import Sample

KEYED = beam.typehints.KV[int, Any]


def map_samples(change: Callable[..., Sample], *arguments: Any) -> beam.PTransform:
    """From batches to batches, with each sample replaced by `change(sample, *arguments)`."""
    return map_batches(each_changed, change, *arguments)


def map_batches(change: Callable[..., Iterable[Sample]], *arguments: Any) -> beam.PTransform:
    """The same for a `change` that takes a list of samples."""
    return ParallelMap(changed_batch, change, *arguments).with_output_types(Any)


def gather(function: Callable[..., Iterable[Any]], *arguments: Any) -> beam.PTransform:
    """From batches to all that `function(samples, *arguments)` gives for them."""
    return ParallelFlatMap(of_batch, function, *arguments).with_output_types(Any)


class SumSamples(beam.PTransform):
    """From batches to one total, which has `add` for a sample and `merge` for another total."""

    def __init__(self, new_total: Callable[[], Any]) -> None:
        super().__init__()
        self._new_total = new_total

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        totals = batches | "Each" >> ParallelMap(of_batch, total_of, self._new_total).with_output_types(Any)
        return totals | "All" >> beam.CombineGlobally(Merging(self._new_total))


class Meet(beam.PTransform):
    """From two collections of keyed values to each key with the values of both.

    The first is grouped by itself beforehand. Beam's in-memory runner holds a Flatten back until all that reads the
    same input has run, so it would wait for ever for a step that needs what comes of this one.
    """

    def expand(self, both: Any) -> beam.PCollection:
        first, second = both
        apart = first | "Alone" >> beam.GroupByKey() | "Ungroup" >> beam.FlatMap(_ungrouped).with_output_types(KEYED)
        return (apart, second) | "Join" >> beam.Flatten() | "Group" >> beam.GroupByKey()


def _ungrouped(group: Any) -> Any:
    return ((group[0], value) for value in group[1])


class UnbatchSamples(beam.PTransform):
    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | beam.FlatMap(lambda batch: samples_in(batch)).with_output_types(Sample)


class BatchSamples(beam.PTransform):
    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.ParDo(_Gather()).with_output_types(beam.typehints.Any)


class _Gather(beam.DoFn):
    def start_bundle(self) -> None:
        self._held: list[Sample] = []
        self._weight = 0.0

    def process(self, sample: Sample) -> Iterable[list[Sample]]:
        self._held.append(sample)
        self._weight += weight_of(sample)
        return [self._taken()] if self._weight >= 1 else []

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._held:
            yield GlobalWindows.windowed_value(self._taken())

    def _taken(self) -> list[Sample]:
        held, self._held, self._weight = self._held, [], 0
        return held
