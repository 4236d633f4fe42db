"""Steps over batches of samples, which in a local run only the worker processes open, and sums in any order.

Our shuffles take them already packed, since a runner decodes and encodes a value at each step of a shuffle.

A user's pipeline sees single samples. The functions given here live in `transforms_lib`, so no worker loads Beam.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from beam_pipelines.stages.base import Stage
from beam_pipelines.stages.parallel import ParallelFlatMap, ParallelMap
from transforms_lib.parallel.parcels import (
    Batch,
    changed_batch,
    each_changed,
    of_batch,
    samples_in,
    total_of,
    weight_of,
)
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog

KEYED = beam.typehints.KV[int, Any]
Batches: TypeAlias = PCollection[Batch]
SourceBatches: TypeAlias = tuple[Batches, PCollection[Catalog]]
T = TypeVar("T")


@dataclasses.dataclass
class Summing(beam.CombineFn):
    """Into a total that has `add`, for an element and any further arguments, and `merge`, for another total."""

    new_total: Callable[[], Any]
    arguments: tuple[Any, ...] = ()

    def create_accumulator(self) -> Any:
        return self.new_total()

    def add_input(self, total: Any, element: Any) -> Any:
        total.add(element, *self.arguments)
        return total

    def merge_accumulators(self, totals: Any) -> Any:
        merged = self.new_total()
        for total in totals:
            merged.merge(total)
        return merged

    def extract_output(self, total: Any) -> Any:
        return total


class Merging(Summing):
    """Of elements that are totals themselves."""

    def add_input(self, total: Any, element: Any) -> Any:
        total.merge(element)
        return total


def unite(sets: Iterable[Any]) -> Any:
    return set().union(*sets)


def listed_values(group: tuple[int, Iterable[T]]) -> list[T]:
    return list(group[1])


def map_samples(change: Callable[..., Sample], *arguments: Any) -> beam.PTransform:
    """From batches to batches, with each sample replaced by `change(sample, *arguments)`."""
    return map_batches(each_changed, change, *arguments)


def map_batches(change: Callable[..., Iterable[Sample]], *arguments: Any) -> beam.PTransform:
    """The same for a `change` that takes a list of samples."""
    return ParallelMap(changed_batch, change, *arguments).with_output_types(Any)


def gather(function: Callable[..., Iterable[Any]], *arguments: Any) -> beam.PTransform:
    """From batches to all that `function(samples, *arguments)` gives for them."""
    return ParallelFlatMap(of_batch, function, *arguments).with_output_types(Any)


class SumSamples(Stage):
    """From batches to one total, which has `add` for a sample and `merge` for another total."""

    def __init__(self, new_total: Callable[[], Any]) -> None:
        super().__init__()
        self._new_total = new_total

    def expand(self, batches: Batches) -> PCollection:
        totals = batches | "Each" >> ParallelMap(of_batch, total_of, self._new_total).with_output_types(Any)
        return totals | "All" >> beam.CombineGlobally(Merging(self._new_total))


class Meet(Stage):
    """From two collections of keyed values to each key with the values of both.

    The first is grouped by itself beforehand. Beam's in-memory runner holds a Flatten back until all that reads the
    same input has run, so it would wait for ever for a step that needs what comes of this one.
    """

    def expand(self, both: tuple[PCollection[tuple[int, T]], ...]) -> PCollection[tuple[int, Iterable[T]]]:
        first, second = both
        apart = first | "Alone" >> beam.GroupByKey() | "Ungroup" >> beam.FlatMap(_ungrouped).with_output_types(KEYED)
        return (apart, second) | "Join" >> beam.Flatten() | "Group" >> beam.GroupByKey()


def _ungrouped(group: tuple[int, Iterable[T]]) -> Iterator[tuple[int, T]]:
    return ((group[0], value) for value in group[1])


class UnbatchSamples(Stage):
    def expand(self, batches: Batches) -> PCollection[Sample]:
        return batches | beam.FlatMap(lambda batch: samples_in(batch)).with_output_types(Sample)


@dataclasses.dataclass(eq=False)
class BatchSamples(Stage):
    weigh: Callable[[Sample], float] = weight_of  # the share of a batch that it fills

    def expand(self, samples: PCollection[Sample]) -> Batches:
        return samples | beam.ParDo(_Gather(self.weigh)).with_output_types(beam.typehints.Any)


class _Gather(beam.DoFn):
    def __init__(self, weigh: Callable[[Sample], float]) -> None:
        self._weigh = weigh

    def start_bundle(self) -> None:
        self._held: list[Sample] = []
        self._weight = 0.0

    def process(self, sample: Sample) -> Iterable[list[Sample]]:
        self._held.append(sample)
        self._weight += self._weigh(sample)
        return [self._taken()] if self._weight >= 1 else []

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._held:
            yield GlobalWindows.windowed_value(self._taken())

    def _taken(self) -> list[Sample]:
        held, self._held, self._weight = self._held, [], 0
        return held
