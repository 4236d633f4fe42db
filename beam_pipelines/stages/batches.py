"""Steps over batches of samples, which in a local run only the worker processes open, and sums in any order.

Our shuffles take them already packed, since a runner decodes and encodes a value at each step of a shuffle.

A user's pipeline sees single samples. The functions given here live in `transforms_lib`, so no worker loads Beam.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, Self, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_pipelines.stages.base import Reduce, Stage, returned_by
from beam_pipelines.stages.parallel import ParallelFlatMap, ParallelMap
from transforms_lib.parallel.parcels import (
    Batch,
    Total,
    changed_batch,
    count_of,
    each_changed,
    of_batch,
    samples_in,
    total_of,
    weight_of,
)
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog

KEYED = beam.typehints.KV[int, beam.typehints.Any]  # one coder for all that meets in a shuffle
Batches: TypeAlias = PCollection[Batch]
SourceBatches: TypeAlias = tuple[Batches, PCollection[Catalog]]
T = TypeVar("T")
_FULL = 1_000_000  # the size of a batch, which Beam wants as a whole number


class Mergeable(Protocol):
    def merge(self, other: Self, /) -> None: ...


M = TypeVar("M", bound=Mergeable)


@dataclasses.dataclass
class Merging(beam.CombineFn, Generic[M]):
    """From totals to one."""

    new_total: Callable[[], M]

    def create_accumulator(self) -> M:
        return self.new_total()

    def add_input(self, total: M, other: M) -> M:
        total.merge(other)
        return total

    def merge_accumulators(self, totals: Iterable[M]) -> M:
        merged = self.new_total()
        for total in totals:
            merged.merge(total)
        return merged

    def extract_output(self, total: M) -> M:
        return total


class Summing(Merging[Total]):
    """From samples to their total."""

    def add_input(self, total: Total, sample: Sample) -> Total:  # type: ignore[override]
        total.add(sample)
        return total


def unite(sets: Iterable[Iterable[T]]) -> set[T]:
    return set().union(*sets)


def listed_values(group: tuple[int, Iterable[T]]) -> list[T]:
    return list(group[1])


def map_samples(change: Callable[..., Sample], *arguments: object) -> beam.PTransform:
    """From batches to batches, with each sample replaced by `change(sample, *arguments)`."""
    return map_batches(each_changed, change, *arguments)


def map_batches(change: Callable[..., Iterable[Sample]], *arguments: object) -> beam.PTransform:
    """The same for a `change` that takes a list of samples."""
    return ParallelMap(changed_batch, change, *arguments)


def gather(function: Callable[..., Iterable[object]], *arguments: object) -> beam.PTransform:
    """From batches to all that `function(samples, *arguments)` gives for them."""
    element = beam.typehints.typehints.get_yielded_type(returned_by(function))
    return ParallelFlatMap(of_batch, function, *arguments).with_output_types(element)


@dataclasses.dataclass(eq=False)
class SumSamples(Stage):
    """From batches to one total."""

    new_total: Callable[[], Total]

    def expand(self, batches: Batches) -> PCollection[Total]:
        total = ParallelMap(of_batch, total_of, self.new_total).with_output_types(beam.typehints.Any)
        return batches | "Each" >> total | "All" >> beam.CombineGlobally(Merging(self.new_total))


@dataclasses.dataclass(eq=False)
class CountSamples(Stage):
    counts: Callable[[Sample], bool]

    def expand(self, batches: Batches) -> PCollection[int]:
        return batches | ParallelMap(of_batch, count_of, self.counts).with_output_types(int) | Reduce(sum)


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
        weigh = self.weigh
        gathering = beam.BatchElements(
            _FULL, _FULL, element_size_fn=lambda sample: weigh(sample) * _FULL, record_metrics=False
        )
        batches = samples | gathering
        batches.element_type = beam.typehints.Any  # or Beam would encode and check samples just to measure a batch
        return batches
