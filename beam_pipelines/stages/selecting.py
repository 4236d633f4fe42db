"""The transforms of `transforms_lib.selecting`. Each is in a pipeline only where a setting asks for it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsSingleton

from beam_pipelines.stages.parallel import ParallelMap
from beam_pipelines.stages.sums import Summing
from transforms_lib.images.decoding import read_size
from transforms_lib.records import Sample
from transforms_lib.selecting import filters, joining
from transforms_lib.selecting.merging import source_of
from transforms_lib.settings import Settings

_MANY_HEADERS = 256  # fewer are read before a process has started


@dataclasses.dataclass(eq=False)
class JoinClasses(beam.PTransform):
    """From samples and their sources' catalogs to the same with the new names, and one catalog."""

    sources: Sequence[str]  # their names, where there are several
    renames: joining.Renames

    def expand(self, source: Any) -> Any:
        samples, catalogs = source
        usages = samples | beam.Map(_by_source, self.sources) | "Usage" >> beam.CombinePerKey(Summing(joining.Usage))
        join = beam.Map(joining.join_classes, AsDict(usages), self.sources, self.renames)
        catalog = catalogs | "Catalogs" >> beam.combiners.ToList() | "Join" >> join
        return samples | "Rename" >> beam.Map(joining.renamed, self.renames), catalog


def _by_source(sample: Sample, sources: Sequence[str]) -> tuple[str, Sample]:
    return source_of(sample.id, sources), sample


@dataclasses.dataclass(eq=False)
class ChooseIds(beam.PTransform):
    """From samples and their catalogs to the same by `--only` and `--exclude`, with a notice of ids that match none."""

    settings: Settings

    def expand(self, source: Any) -> Any:
        samples, catalogs = source
        lists = filters.IdLists.read(self.settings)
        matched = samples | "Matched" >> beam.FlatMap(lists.matched) | beam.combiners.ToSet()
        notices = matched | "Unmatched" >> beam.Map(lists.unmatched)
        return samples | "Choose" >> beam.Map(lists.choose), (catalogs, notices) | beam.Flatten()


@dataclasses.dataclass(eq=False)
class DropSmallImages(beam.PTransform):
    settings: Settings

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        unmeasured = functools.partial(filters.image_to_measure, settings=self.settings)
        judge = functools.partial(filters.unless_small, least_side=self.settings.min_size or 0)
        measure = ParallelMap(read_size).on_part(unmeasured, judge, _MANY_HEADERS).with_output_types(Sample)
        return samples | "Stated" >> beam.Map(_by_stated_size, self.settings) | "Measured" >> measure


def _by_stated_size(sample: Sample, settings: Settings) -> Sample:
    if filters.image_to_measure(sample, settings):
        return sample
    return filters.unless_small(sample, (sample.width, sample.height), settings.min_size or 0)


@dataclasses.dataclass(eq=False)
class Limit(beam.PTransform):
    limit: str

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        queues = samples | "Queue" >> beam.CombineGlobally(Summing(filters.Queues))
        last_turns = queues | "LastTurns" >> beam.Map(filters.Queues.last_turns, self.limit)
        return samples | "Cut" >> beam.Map(filters.within_limit, AsSingleton(last_turns))
