"""The transforms of `transforms_lib.selection`. Each is in a pipeline only where a setting asks for it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_pipelines.stages.batches import SumSamples, gather, map_samples
from transforms_lib.selection import class_names, filters
from transforms_lib.settings.conversion import Settings


@dataclasses.dataclass(eq=False)
class JoinClasses(beam.PTransform):
    """From batches of samples and their sources' catalogs to the same with the new names, and one catalog."""

    sources: Sequence[str]  # their names, where there are several
    settings: Settings

    def expand(self, source: Any) -> Any:
        batches, catalogs = source
        usages = batches | "Usage" >> SumSamples(functools.partial(class_names.Usages, self.sources))
        join = beam.Map(class_names.join_classes, AsSingleton(usages), self.settings)
        catalog = catalogs | "Catalogs" >> beam.combiners.ToList() | "Join" >> join
        return batches | "Rename" >> map_samples(class_names.renamed, dict(self.settings.rename)), catalog


@dataclasses.dataclass(eq=False)
class ChooseIds(beam.PTransform):
    """From batches and catalogs to the same by `--only` and `--exclude`, with a notice of ids that match none."""

    settings: Settings

    def expand(self, source: Any) -> Any:
        batches, catalogs = source
        lists = filters.IdLists.read(self.settings)
        matched = batches | "Matched" >> gather(lists.matched) | beam.combiners.ToSet()
        notices = matched | "Unmatched" >> beam.Map(lists.unmatched)
        return batches | "Choose" >> map_samples(lists.choose), (catalogs, notices) | beam.Flatten()


@dataclasses.dataclass(eq=False)
class Limit(beam.PTransform):
    limit: str

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        queues = batches | "Queue" >> SumSamples(filters.Queues)
        last_turns = queues | "LastTurns" >> beam.Map(filters.Queues.last_turns, self.limit)
        return batches | "Cut" >> map_samples(filters.within_limit, AsSingleton(last_turns))
