"""All that happens to the samples between reading and planning. `Shape` has the order."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, AsSingleton, PCollection

from beam_pipelines.stages.base import Reduce, Stage
from beam_pipelines.stages.batches import Batches, SourceBatches, SumSamples, gather, map_batches, map_samples
from beam_pipelines.stages.contamination import Decontaminate
from beam_pipelines.stages.duplicates import Deduplicate, FindCopies
from beam_pipelines.stages.fetching import Fetch
from beam_pipelines.stages.filters import ChooseIds, KeepOutRemoved, Limit
from beam_pipelines.stages.models import RunOnBatches, batch_step_of, embedding_of
from beam_pipelines.stages.reuse import KeepIds
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.write.trials import Trials
from transforms_lib.records import EMBEDDING
from transforms_lib.selection import class_names, holdout, sides
from transforms_lib.selection.duplicates import Copies, find_copies
from transforms_lib.selection.filters import without_long_captions, without_small_images
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, merge_catalogs


@dataclasses.dataclass(eq=False)
class JoinClasses(Stage):
    """From batches of samples and their sources' catalogs to the same with the new names, and one catalog."""

    sources: Sequence[str]  # their names, where there are several
    settings: Settings

    def expand(self, source: SourceBatches) -> SourceBatches:
        batches, catalogs = source
        usages = batches | "Usage" >> SumSamples(functools.partial(class_names.Usages, self.sources))
        catalog = catalogs | "Join" >> Reduce(class_names.join_classes, AsSingleton(usages), self.settings)
        return batches | "Rename" >> map_samples(class_names.renamed, dict(self.settings.rename)), catalog


@dataclasses.dataclass(eq=False)
class ChooseCarved(Stage):
    """From batches of samples and their catalogs to one list: the splits that the holdout takes from."""

    fractions: holdout.Holdout

    def expand(self, source: SourceBatches) -> PCollection[list[str]]:
        batches, catalogs = source
        splits = batches | "Splits" >> gather(holdout.splits_in)
        return splits | "Choose" >> Reduce(_to_carve, AsList(catalogs), self.fractions)


@dataclasses.dataclass(eq=False)
class HoldOut(Stage):
    """From batches of samples and their catalogs to the same with the splits carved out."""

    settings: Settings
    carved: PCollection[list[str]]
    hashed: PCollection[bytes]
    copies: PCollection[Copies]
    has_history: bool  # whether any image has had a side

    def expand(self, source: SourceBatches) -> SourceBatches:
        (batches, catalogs), settings, carved = source, self.settings, AsSingleton(self.carved)
        members, pins = list[bytes](), list[bytes]()
        if settings.stratify or settings.group_by:
            members = AsIter(batches | "Members" >> gather(sides.members_in, carved, settings))
        if self.has_history:
            vanished = self.hashed | "Vanished" >> beam.FlatMap(sides.vanished_in)
            by_keys = AsSingleton(vanished | "ByKeys" >> Reduce(sides.by_keys))
            pins = AsIter(self.hashed | "Pins" >> beam.FlatMap(sides.pins_in, carved, by_keys, settings))
        chosen = self.carved | "Sides" >> beam.Map(_sides, members, pins, AsSingleton(self.copies), settings)
        catalog = self.carved | "Catalog" >> beam.Map(_catalog, AsList(catalogs), settings.holdout)
        return batches | "Carve" >> map_samples(holdout.carve, AsSingleton(chosen)), catalog


def _to_carve(splits: list[str], catalogs: list[Catalog], fractions: holdout.Holdout) -> list[str]:
    return holdout.splits_to_carve(set(splits).union(*(catalog.splits for catalog in catalogs)), fractions)


def _sides(
    carved: list[str], members: Iterable[bytes], pins: Iterable[bytes], copies: Copies, settings: Settings
) -> holdout.Sides:
    return holdout.Sides(carved, sides.choose_sides(members, pins, copies, settings), settings)


def _catalog(_: list[str], catalogs: list[Catalog], fractions: holdout.Holdout) -> Catalog:
    return merge_catalogs([*catalogs, Catalog(splits=[name for name, _ in fractions])])


def is_screened_early(job: Job) -> bool:
    """Whether a step of Shape must know which samples are usable. Otherwise planning screens them in its own pass."""
    names = "fetch", "max_words", "min_size", "where", "decontaminate", "dedupe", "holdout", "limit"
    return bool(job.models) or any(getattr(job.settings, name) for name in names)


class Shaped(NamedTuple):
    batches: Batches
    catalogs: PCollection[Catalog]
    hashes: dict[str, PCollection[bytes]]  # to save, by the purpose of their Hasher


def _where(job: Job, measures: bool = False, is_late: bool = False, is_last: bool = False) -> Stage:
    from beam_pipelines.stages.where import Where  # which loads DuckDB

    return Where(job, measures=measures, is_late=is_late, is_last=is_last)


@dataclasses.dataclass(eq=False)
class Shape(Stage):
    """From batches and catalogs to a Shaped. A setting that is off adds no step.

    Filters come before the search for copies, so that the one kept is not then dropped. The holdout divides the rest.
    The limit is last, so that a smaller subset lies within a larger. Embeddings wait even for that, unless one of these
    steps needs them.
    """

    job: Job

    def expand(self, source: SourceBatches) -> Shaped:
        job, settings, hashes = self.job, self.job.settings, {}
        if (earlier := job.earlier) and (earlier.has_former_ids or earlier.has_kept_ids):
            source |= KeepIds(earlier, Trials(job).digest_of)
        if job.merged or settings.rename:
            source |= JoinClasses(list(job.merged), settings)
        if settings.only or settings.exclude:
            source |= ChooseIds(settings)
        carved = source | ChooseCarved(settings.holdout) if settings.holdout else None
        batches, catalogs = source
        embedding = None if job.models.embed is None else embedding_of(job.models.embed, settings)
        has_batch_step = job.models.batch_step is not None
        embeds_early = has_batch_step or settings.dedupe == EMBEDDING or EMBEDDING in (settings.where or "").lower()
        runs_early = has_batch_step or bool(embedding and embeds_early)
        if is_screened_early(job):
            batches |= "Screen" >> map_samples(job.screen)
        if settings.max_words:
            batches |= "DropLongCaptions" >> map_samples(without_long_captions, settings.max_words)
        if settings.fetch and settings.where:
            batches |= "WhereStated" >> _where(job)
        if settings.fetch:
            batches, catalogs = (batches, catalogs) | Fetch(job)
        if job.removed:
            batches |= KeepOutRemoved(job)
        if settings.min_size:
            batches |= "DropSmallImages" >> map_batches(without_small_images, settings)
        if settings.where:
            batches |= "Where" >> _where(job, measures=True, is_last=not runs_early)
        if embedding and embeds_early:
            batches, catalogs = (batches, catalogs) | "Embed" >> RunOnBatches(job, embedding)
        if has_batch_step:
            batches, catalogs = (batches, catalogs) | "BatchStep" >> RunOnBatches(job, batch_step_of(job))
        if settings.where and runs_early:
            batches |= "WhereComputed" >> _where(job, is_late=True, is_last=True)
        if settings.decontaminate:
            batches, catalogs, hashed = (batches, catalogs) | Decontaminate(job, embedding)
            hashes[job.reference_hasher.purpose] = hashed
        if settings.dedupe or settings.holdout:
            hashed, links = batches | FindCopies(job.hasher, earlier, carved)
            hashes[job.hasher.purpose], copies = hashed, links | "Copies" >> beam.Map(find_copies)
        if settings.dedupe:
            batches |= Deduplicate(job, copies)
        if settings.holdout:
            has_history = bool(earlier and earlier.sides)
            batches, catalogs = (batches, catalogs) | HoldOut(settings, carved, hashed, copies, has_history)
        if settings.limit and not (settings.fetch and settings.limit.endswith("%")):  # which Fetch has taken
            batches |= Limit(settings.limit)
        if embedding and not embeds_early and job.makes_shards:
            batches, catalogs = (batches, catalogs) | "Embed" >> RunOnBatches(job, embedding)
        return Shaped(batches, catalogs, hashes)
