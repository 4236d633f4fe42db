"""All that happens to the samples between reading and planning, in its order."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_pipelines.stages.batching import map_batches, map_samples
from beam_pipelines.stages.deduplicating import Deduplicate
from beam_pipelines.stages.holding_out import HoldOut
from beam_pipelines.stages.selecting import ChooseIds, JoinClasses, Limit
from beam_pipelines.stages.stratifying import Stratify
from transforms_lib.converting.job import Job
from transforms_lib.selecting.filters import without_long_captions, without_small_images
from transforms_lib.settings import Settings


def is_screened_early(settings: Settings) -> bool:
    """Whether a step of Shape must know which samples are usable. Otherwise planning screens them in its own pass."""
    return bool(settings.max_words or settings.min_size or settings.dedupe or settings.stratify or settings.limit)


@dataclasses.dataclass(eq=False)
class Shape(beam.PTransform):
    """From batches and catalogs to the same, and any hashes to save. A setting that is off adds no step.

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
        batches, catalogs = source
        if is_screened_early(settings):
            batches |= "Screen" >> map_samples(job.screen)
        if settings.max_words:
            batches |= "DropLongCaptions" >> map_samples(without_long_captions, settings.max_words)
        if settings.min_size:
            batches |= "DropSmallImages" >> map_batches(without_small_images, settings)
        if settings.dedupe:
            batches, *hashes = batches | Deduplicate(job.hasher)
        if settings.stratify:
            batches, catalogs = (batches, catalogs) | Stratify(job)
        if settings.limit:
            batches |= Limit(settings.limit)
        return batches, catalogs, *hashes
