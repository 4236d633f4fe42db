"""All that happens to the samples between reading and planning. `Shape` has the order."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, AsSingleton, PCollection

from beam_pipelines.stages.base import Stage
from beam_pipelines.stages.batches import Batches, SourceBatches, SumSamples, gather, map_batches, map_samples
from beam_pipelines.stages.duplicates import Deduplicate, FindCopies, Found
from beam_pipelines.stages.fetching import Fetch
from beam_pipelines.stages.removed import KeepOutRemoved
from beam_pipelines.stages.reuse import KeepIds
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.write.trials import Trials
from transforms_lib.selection import class_names, filters, holdout, sides
from transforms_lib.selection.duplicates import Copies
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
        join = beam.Map(class_names.join_classes, AsSingleton(usages), self.settings)
        catalog = catalogs | "Catalogs" >> beam.combiners.ToList() | "Join" >> join
        return batches | "Rename" >> map_samples(class_names.renamed, dict(self.settings.rename)), catalog


@dataclasses.dataclass(eq=False)
class ChooseIds(Stage):
    """From batches and catalogs to the same by `--only` and `--exclude`, with a notice of ids that match none."""

    settings: Settings

    def expand(self, source: SourceBatches) -> SourceBatches:
        batches, catalogs = source
        lists = filters.IdLists.read(self.settings)
        matched = batches | "Matched" >> gather(lists.matched) | beam.combiners.ToSet()
        notices = matched | "Unmatched" >> beam.Map(lists.unmatched)
        return batches | "Choose" >> map_samples(lists.choose), (catalogs, notices) | beam.Flatten()


@dataclasses.dataclass(eq=False)
class Limit(Stage):
    limit: str

    def expand(self, batches: Batches) -> Batches:
        queues = batches | "Queue" >> SumSamples(filters.Queues)
        last_turns = queues | "LastTurns" >> beam.Map(filters.Queues.last_turns, self.limit)
        return batches | "Cut" >> map_samples(filters.within_limit, AsSingleton(last_turns))


@dataclasses.dataclass(eq=False)
class ChooseCarved(Stage):
    """From batches of samples and their catalogs to one list: the splits that the holdout takes from."""

    fractions: holdout.Holdout

    def expand(self, source: SourceBatches) -> PCollection[list[str]]:
        batches, catalogs = source
        splits = batches | "Splits" >> gather(holdout.splits_in) | beam.combiners.ToSet()
        return splits | "Choose" >> beam.Map(_to_carve, AsList(catalogs), self.fractions)


@dataclasses.dataclass(eq=False)
class HoldOut(Stage):
    """From batches of samples and their catalogs to the same with the splits carved out."""

    settings: Settings
    carved: PCollection[list[str]]
    found: Found
    has_history: bool  # whether any image has had a side

    def expand(self, source: SourceBatches) -> SourceBatches:
        (batches, catalogs), settings, carved = source, self.settings, AsSingleton(self.carved)
        members, pins = list[bytes](), list[bytes]()
        if settings.stratify or settings.group_by:
            members = AsIter(batches | "Members" >> gather(sides.members_in, carved, settings))
        if self.has_history:
            vanished = self.found.hashed | "Vanished" >> beam.FlatMap(sides.vanished_in) | beam.combiners.ToList()
            by_keys = AsSingleton(vanished | "ByKeys" >> beam.Map(sides.by_keys))
            pins = AsIter(self.found.hashed | "Pins" >> beam.FlatMap(sides.pins_in, carved, by_keys, settings))
        chosen = self.carved | "Sides" >> beam.Map(_sides, members, pins, AsSingleton(self.found.copies), settings)
        catalog = self.carved | "Catalog" >> beam.Map(_catalog, AsList(catalogs), settings.holdout)
        return batches | "Carve" >> map_samples(holdout.carve, AsSingleton(chosen)), catalog


def _to_carve(splits: set[str], catalogs: list[Catalog], fractions: holdout.Holdout) -> list[str]:
    return holdout.splits_to_carve(splits.union(*(catalog.splits for catalog in catalogs)), fractions)


def _sides(
    carved: list[str], members: Iterable[bytes], pins: Iterable[bytes], copies: Copies, settings: Settings
) -> holdout.Sides:
    return holdout.Sides(carved, sides.choose_sides(members, pins, copies, settings), settings)


def _catalog(_: list[str], catalogs: list[Catalog], fractions: holdout.Holdout) -> Catalog:
    return merge_catalogs([*catalogs, Catalog(splits=[name for name, _ in fractions])])


def is_screened_early(settings: Settings) -> bool:
    """Whether a step of Shape must know which samples are usable. Otherwise planning screens them in its own pass."""
    return bool(
        settings.fetch
        or settings.max_words
        or settings.min_size
        or settings.dedupe
        or settings.holdout
        or settings.limit
    )


@dataclasses.dataclass(eq=False)
class Shape(Stage):
    """From batches and catalogs to the same, and any hashes to save. A setting that is off adds no step.

    Filters come before the search for copies, so that the one kept is not then dropped. The holdout divides the rest.
    The limit is last, so that a smaller subset lies within a larger.
    """

    job: Job

    def expand(self, source: SourceBatches) -> tuple[PCollection, ...]:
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
        if settings.fetch:
            batches, catalogs = (batches, catalogs) | Fetch(job)
        if job.removed:
            batches |= KeepOutRemoved(job)
        if settings.min_size:
            batches |= "DropSmallImages" >> map_batches(without_small_images, settings)
        if settings.dedupe or settings.holdout:
            found = batches | FindCopies(job, carved)
            hashes = [found.hashed]
        if settings.dedupe:
            batches |= Deduplicate(job, found.copies)
        if settings.holdout:
            batches, catalogs = (batches, catalogs) | HoldOut(settings, carved, found, bool(earlier and earlier.sides))
        if settings.limit and not (settings.fetch and settings.limit.endswith("%")):  # which Fetch has taken
            batches |= Limit(settings.limit)
        return batches, catalogs, *hashes
