"""All that happens to the samples between reading and planning, in its order."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_pipelines.stages.deduplicating import Deduplicate
from beam_pipelines.stages.holding_out import HoldOut
from beam_pipelines.stages.selecting import ChooseIds, DropSmallImages, JoinClasses, Limit
from beam_pipelines.stages.stratifying import Stratify
from transforms_lib.converting.job import Job
from transforms_lib.converting.screening import screen
from transforms_lib.selecting.filters import without_long_captions


@dataclasses.dataclass(eq=False)
class Shape(beam.PTransform):
    """From samples and their catalogs to the same, and any hashes to save. A setting that is off adds no step.

    Filters come before the search for copies, so that the one kept is not then dropped. Strata count what is left.
    The limit is last, so that a smaller subset lies within a larger.
    """

    job: Job

    def expand(self, source: Any) -> Any:
        job, settings, hashes = self.job, self.job.settings, []
        if job.merged or settings.rename:
            source |= JoinClasses(list(job.merged), dict(settings.rename))
        if settings.only or settings.exclude:
            source |= ChooseIds(settings)
        if settings.holdout and not settings.stratify:
            source |= HoldOut(settings.holdout)
        samples, catalogs = source
        names = frozenset(job.chosen_classes.names) if job.chosen_classes else None
        samples |= "Screen" >> beam.Map(screen, names, settings.drop_empty)
        if settings.max_words:
            samples |= "DropLongCaptions" >> beam.Map(without_long_captions, settings.max_words)
        if settings.min_size:
            samples |= DropSmallImages(settings)
        if settings.dedupe:
            samples, *hashes = samples | Deduplicate(job.hasher)
        if settings.stratify:
            samples, catalogs = (samples, catalogs) | Stratify(job)
        if settings.limit:
            samples |= Limit(settings.limit)
        return samples, catalogs, *hashes
