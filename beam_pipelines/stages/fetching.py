"""Download the images that samples name by URL. They go to packs in the output, and only annotations are shuffled."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection
from msgspec.structs import replace

from beam_pipelines.runtime import progress
from beam_pipelines.stages.base import Stage, Together, share_count
from beam_pipelines.stages.batches import (
    KEYED,
    Batches,
    CountSamples,
    Merging,
    SourceBatches,
    gather,
    map_samples,
)
from beam_pipelines.stages.filters import Limit
from beam_pipelines.stages.parallel import ParallelMap
from transforms_lib.conversion.fetch import quota
from transforms_lib.conversion.fetch.fetcher import Fetcher, Share, deal, is_pending
from transforms_lib.conversion.fetch.quota import Tally
from transforms_lib.conversion.job import Job
from transforms_lib.parallel import process, workers
from transforms_lib.parallel.parcels import Parcel
from transforms_lib.sources.catalog import Catalog


@dataclasses.dataclass(eq=False)
class Fetch(Stage):
    """From batches and catalogs to the same, in which each sample with a URL has its image or is dropped."""

    job: Job

    def expand(self, source: SourceBatches) -> SourceBatches:
        (batches, catalogs), fetcher = source, Fetcher(self.job)
        if self.job.removed:
            batches |= "Removed" >> map_samples(fetcher.unless_removed)
        if limit := quota.candidates_for(self.job):
            batches |= "Candidates" >> Limit(limit)
        shares = batches | _Recall(fetcher)
        wanted = quota.wanted_by(self.job)
        for number, margin in enumerate(quota.MARGINS if wanted else [1], 1):
            shares |= f"Round{number}" >> _Download(fetcher, wanted, margin)
        batches = shares | "Parcels" >> beam.FlatMap(_parcels)
        if wanted:
            last_turns = shares | _Count() | "Reached" >> beam.Map(Tally.last_turns, wanted, math.inf)
            batches |= "Cut" >> map_samples(quota.within_quota, AsSingleton(last_turns))
        used = shares | "Packs" >> beam.FlatMap(_packs)
        return batches, catalogs | "NotePacks" >> beam.Map(_with_packs, AsList(used))


@dataclasses.dataclass(eq=False)
class _Recall(Stage):
    fetcher: Fetcher

    def expand(self, batches: Batches) -> PCollection[Share]:
        pending = batches | "Pending" >> CountSamples(is_pending)
        lanes = max(share_count(batches), workers.current().count)
        start = AsSingleton(pending | "Start" >> beam.Map(self.fetcher.start, lanes))
        dealt = batches | "Deal" >> gather(deal, start).with_output_types(KEYED) | beam.GroupByKey() | beam.Map(_listed)
        return dealt | "Recall" >> ParallelMap(self.fetcher.recall, start)


class _Count(Stage):
    def expand(self, shares: PCollection[Share]) -> PCollection[Tally]:
        tallies = shares | "Each" >> ParallelMap(Tally.of).with_output_types(Tally)
        return tallies | "All" >> beam.CombineGlobally(Merging(Tally))


@dataclasses.dataclass(eq=False)
class _Download(Stage):
    fetcher: Fetcher
    wanted: int | None
    margin: float

    def expand(self, shares: PCollection[Share]) -> PCollection[Share]:
        due = shares | _Count() | "Due" >> beam.Map(_due, self.wanted, self.margin)
        work = shares | Together()
        return work | "Download" >> beam.FlatMap(_download, self.fetcher, AsSingleton(due))


def _listed(group: tuple[int, Iterable[Parcel]]) -> tuple[int, list[Parcel]]:
    return group[0], list(group[1])


def _due(tally: Tally, wanted: int | None, margin: float) -> tuple[dict[str, int], int]:
    last_turns = tally.last_turns(wanted, margin) if wanted else {}
    return last_turns, tally.count_due(last_turns)


def _download(shares: list[Share], fetcher: Fetcher, due: tuple[dict[str, int], int]) -> Iterator[Share]:
    (last_turns, count), pool, shown = due, workers.current(), progress.current()
    yield from (share for share in shares if share.prefix is None or not count)
    if not count:
        return
    if not fetcher.job.settings.dry_run:
        shown.start(count, "downloads")
    download = functools.partial(fetcher.download, process.report if pool.count > 1 else shown.advance, last_turns)
    call = process.Portable(download) if pool.count > 1 else download
    under_way = [pool.submit(call, share, shown.advance) for share in shares if share.prefix is not None]
    yield from (future.result() for future in under_way)


def _parcels(share: Share) -> list[Parcel]:
    return share.parcels


def _packs(share: Share) -> list[tuple[str, int]]:
    return list(share.packs.items())


def _with_packs(catalog: Catalog, packs: list[tuple[str, int]]) -> Catalog:
    return replace(catalog, downloads=dict(packs))
