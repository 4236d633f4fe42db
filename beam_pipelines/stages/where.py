"""Applies each part of `--where` as soon as its columns are known."""

import dataclasses

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_pipelines.stages.base import Reduce, Stage
from beam_pipelines.stages.batches import Batches, gather, map_batches, map_samples
from transforms_lib.conversion.job import Job
from transforms_lib.selection import where


@dataclasses.dataclass(eq=False)
class Where(Stage):
    """From screened batches to the same. A column that any sample has by now is null for the others."""

    job: Job
    measures: bool = False  # the images, if their size is asked for
    is_late: bool = False  # after a model
    is_last: bool = False

    def expand(self, batches: Batches) -> Batches:
        expression = str(self.job.settings.where)
        if self.measures and not where.columns_in(expression).isdisjoint(where.SIZE):
            batches |= "Measure" >> map_batches(where.with_sizes)
        known = batches | "Names" >> gather(where.names_in) | "Known" >> Reduce(set)
        if not self.job.step and (self.is_late or self.job.models.batch_step is None):
            known |= "Check" >> beam.Map(where.checked, expression, bool(self.job.settings.embed))
        batches |= "Filter" >> map_batches(where.filtered, expression, AsSingleton(known), self.is_late)
        if not self.is_last:
            return batches
        left = known | "Undecided" >> beam.Map(where.undecided, expression)
        return batches | "Await" >> map_samples(where.awaiting_step, AsSingleton(left), AsSingleton(known))
