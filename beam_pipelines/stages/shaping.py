"""All that happens to the samples between reading and planning, in its order."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_pipelines.stages.batches import map_batches, map_samples
from beam_pipelines.stages.duplicates import Deduplicate, FindCopies, Found
from beam_pipelines.stages.holding_out import ChooseCarved, HoldOut
from beam_pipelines.stages.reuse import KeepIds
from beam_pipelines.stages.selecting import ChooseIds, JoinClasses, Limit
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.write.trials import Trials
from transforms_lib.selection.filters import without_long_captions, without_small_images
from transforms_lib.settings.conversion import Settings


def is_screened_early(settings: Settings) -> bool:
    """Whether a step of Shape must know which samples are usable. Otherwise planning screens them in its own pass."""
    return bool(settings.max_words or settings.min_size or settings.dedupe or settings.holdout or settings.limit)


@dataclasses.dataclass(eq=False)
class Shape(beam.PTransform):
    """From batches and catalogs to the same, and any hashes to save. A setting that is off adds no step.

    Filters come before the search for copies, so that the one kept is not then dropped. The holdout divides the rest.
    The limit is last, so that a smaller subset lies within a larger.
    """

    job: Job

    def expand(self, source: Any) -> Any:
        job, settings, hashes = self.job, self.job.settings, []
        if (earlier := job.earlier) and (earlier.has_former_ids or earlier.has_kept_ids):
            source |= KeepIds(earlier, Trials(job).digest_of)
        if job.merged or settings.rename:
            source |= JoinClasses(list(job.merged), settings)
        if settings.only or settings.exclude:
            source |= ChooseIds(settings)
        carved = source | ChooseCarved(settings.holdout) if settings.holdout else None
        batches, catalogs = source
        if is_screened_early(settings):
            batches |= "Screen" >> map_samples(job.screen)
        if settings.max_words:
            batches |= "DropLongCaptions" >> map_samples(without_long_captions, settings.max_words)
        if settings.min_size:
            batches |= "DropSmallImages" >> map_batches(without_small_images, settings)
        if settings.dedupe or settings.holdout:
            found = Found(*batches | FindCopies(job, carved))
            hashes = [found.hashed]
        if settings.dedupe:
            batches |= Deduplicate(job, found.copies)
        if settings.holdout:
            batches, catalogs = (batches, catalogs) | HoldOut(settings, carved, found, bool(earlier and earlier.sides))
        if settings.limit:
            batches |= Limit(settings.limit)
        return batches, catalogs, *hashes
