"""Finds the images that are copies of each other, and keeps one of each. No pixels are shuffled."""

import dataclasses
import operator
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsIter, AsList, AsSingleton, PCollection

from beam_pipelines.stages.base import Reduce, Spread, Stage, after, share_count
from beam_pipelines.stages.batches import KEYED, Batches, Meet, gather, listed_values, map_batches
from beam_pipelines.stages.parallel import ParallelFlatMap, ParallelMap
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.reuse.earlier import Earlier
from transforms_lib.conversion.write.trials import Trials
from transforms_lib.selection import duplicates, hashes, keepers, lookalikes
from transforms_lib.selection.duplicates import Copies
from transforms_lib.selection.hashes import Hasher
from transforms_lib.selection.similarity import Search
from transforms_lib.settings.conversion import Settings

Parcels = tuple[int, Iterable[bytes]]


class Found(NamedTuple):
    hashed: PCollection[bytes]  # batches of candidates, for SaveHashes
    links: PCollection[list[bytes]]  # one


@dataclasses.dataclass(eq=False)
class FindCopies(Stage):
    """From batches of samples to a Found. Without `dedupe` it looks only at the splits that are `carved`."""

    hasher: Hasher
    earlier: Earlier | None = None
    carved: "PCollection[list[str]] | None" = None

    def expand(self, source: Batches) -> Found:
        hasher, settings, earlier = self.hasher, self.hasher.settings, self.earlier
        shares = share_count(source)
        carved = () if self.carved is None else AsSingleton(self.carved)
        deal = gather(hasher.deal_candidates, None if settings.dedupe else carved)
        candidates = source | "Candidates" >> deal.with_output_types(KEYED)
        if earlier:
            pieces = source.pipeline | "Pieces" >> beam.Create(earlier.pieces)
            members = pieces | "Members" >> beam.FlatMap(_members, earlier).with_output_types(KEYED)
        buckets = (candidates, members) | Meet() if earlier else candidates | "Buckets" >> beam.GroupByKey()
        batches = buckets | "Recall" >> beam.FlatMapTuple(hasher.recall)
        keyed = batches | Spread() | "Keys" >> ParallelMap(hasher.with_keys).with_output_types(bytes)
        suspects = AsSingleton(
            keyed
            | "DealKeys" >> beam.FlatMap(duplicates.deal_keys, shares)
            | "MeetKeys" >> beam.GroupByKey()
            | "FindSuspects" >> beam.MapTuple(_suspects_in)
            | "Suspects" >> Reduce(_unite)
        )
        hashed = keyed | "Hashes" >> ParallelMap(hasher.with_hashes, suspects).with_output_types(bytes)
        links = (
            hashed
            | "DealSuspects" >> beam.FlatMap(duplicates.deal_suspects, suspects, shares, settings)
            | "MeetSuspects" >> beam.GroupByKey()
            | "Link" >> beam.Map(_links_in, shares, carved, settings)
        )
        more: list[bytes] | AsList = []
        if settings.dedupe == "embedding":
            more = AsList(hashed | _LinkLookalikes(settings, carved, only_references=bool(hasher.purpose)))
        return Found(hashed, links | "Links" >> Reduce(operator.add, more))


@dataclasses.dataclass(eq=False)
class _LinkLookalikes(Stage):
    """From batches of candidates to their links. Each worker searches all the sketches, by its share of the tables."""

    settings: Settings
    carved: AsSingleton | Collection[str]
    only_references: bool

    def expand(self, hashed: PCollection[bytes]) -> PCollection[bytes]:
        search, start = Search.of(self.settings.similarity), hashed.pipeline | "Start" >> beam.Impulse()
        sketched = hashed | "Sketch" >> ParallelFlatMap(lookalikes.sketch, self.settings).with_output_types(bytes)
        index = AsSingleton(sketched | "Index" >> Reduce(lookalikes.index_of))
        shares = start | "Shares" >> beam.FlatMap(lambda _: search.shares) | Spread()
        found = shares | "Search" >> ParallelMap(lookalikes.search_share, index, search, self.only_references)
        pairs = found | "Pairs" >> Reduce(lookalikes.numbered_pairs, index)
        numbers = AsSingleton(pairs | "Numbers" >> beam.Map(lambda pairs: np.unique(pairs)))
        suspects = hashed | "Suspects" >> ParallelFlatMap(lookalikes.suspects_in, numbers).with_output_types(bytes)
        return pairs | "Link" >> beam.Map(lookalikes.find_links, AsIter(suspects), self.carved, search)


@dataclasses.dataclass(eq=False)
class Deduplicate(Stage):
    """From batches of samples to the same, with all but one of each picture dropped."""

    job: Job
    copies: PCollection[Copies]

    def expand(self, batches: Batches) -> Batches:
        copies = AsSingleton(self.copies)
        dealt = batches | "Deal" >> gather(keepers.deal_copies, copies).with_output_types(KEYED)
        met = dealt | "Meet" >> beam.GroupByKey() | "List" >> beam.Map(listed_values)
        is_usable, by_embedding = Trials(self.job).is_usable, self.job.settings.dedupe == "embedding"
        keep = ParallelFlatMap(keepers.keep_one, copies, is_usable, by_embedding)
        others = batches | "Others" >> map_batches(keepers.without_copies, copies)
        return (met | "Keep" >> keep, others) | beam.Flatten()


def _members(piece: tuple[str, int], earlier: Earlier) -> list[tuple[int, hashes.Dealt]]:
    return hashes.deal_members(stored.member for stored in earlier.stored(piece))


def _suspects_in(_: int, parcels: Iterable[bytes]) -> np.ndarray:
    return duplicates.find_suspects(parcels)


def _links_in(share: Parcels, shares: int, carved: Collection[str], settings: Settings) -> bytes:
    return duplicates.find_links(*share, shares, carved, settings)


def _unite(numbers: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *numbers]))


@dataclasses.dataclass(eq=False)
class SaveHashes(Stage):
    """From batches of hashes and the plan that has claimed the output to that plan, once they are saved there."""

    hasher: Hasher

    def expand(self, given: tuple[PCollection[bytes], PCollection[Plan]]) -> PCollection[Plan]:
        hashed, plan = given
        groups = hashed | "Key" >> beam.Map(_by_group) | "Groups" >> beam.GroupByKey()
        saved = groups | "Save" >> beam.FlatMap(_save, self.hasher, AsSingleton(plan))
        return plan | "Wait" >> beam.Map(after, AsList(saved))


def _by_group(batch: bytes) -> tuple[int, bytes]:
    return hashes.bucket_of(hashes.unpack(batch)[0].id), batch


def _save(group: Parcels, hasher: Hasher, plan: Plan) -> Iterator[int]:
    if plan.folder:
        hasher.save(*group)
        yield group[0]
