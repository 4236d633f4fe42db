"""Drops all but one of each group of copies. Only names, keys and hashes are shuffled."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsList, AsSingleton
from apache_beam.typehints import KV

from beam_pipelines.runtime.locality import is_in_one_process
from beam_pipelines.stages.batching import gather, map_samples
from beam_pipelines.stages.parallel import ParallelMap
from transforms_lib.converting.plan import Plan
from transforms_lib.selecting import duplicates, filters, hashing
from transforms_lib.selecting.hashing import Hasher
from transforms_lib.settings import Settings

SHARES = 64  # of the keys, on a cluster

Parcels = tuple[int, Iterable[bytes]]


@dataclasses.dataclass(eq=False)
class Deduplicate(beam.PTransform):
    """From batches of samples to the same with the copies dropped, and the batches of hashes for SaveHashes."""

    hasher: Hasher

    def expand(self, source: beam.PCollection) -> Any:
        hasher, settings = self.hasher, self.hasher.settings
        shares = 1 if is_in_one_process(source) else SHARES
        candidates = source | "Candidates" >> gather(hashing.deal_candidates).with_output_types(KV[int, bytes])
        groups = candidates | "Groups" >> beam.GroupByKey()
        batches = groups | "Recall" >> beam.FlatMapTuple(hasher.recall)
        if shares > 1:
            batches |= "Spread" >> beam.Reshuffle()
        keyed = batches | "Keys" >> ParallelMap(hasher.with_keys).with_output_types(bytes)
        suspects = AsSingleton(
            keyed
            | "DealKeys" >> beam.FlatMap(duplicates.deal_keys, shares)
            | "MeetKeys" >> beam.GroupByKey()
            | "FindSuspects" >> beam.MapTuple(_suspects_in)
            | "Suspects" >> beam.CombineGlobally(_unite)
        )
        hashed = keyed | "Hashes" >> ParallelMap(hasher.with_hashes, suspects).with_output_types(bytes)
        keepers = (
            hashed
            | "DealSuspects" >> beam.FlatMap(duplicates.deal_suspects, suspects, shares, settings)
            | "MeetSuspects" >> beam.GroupByKey()
            | "Link" >> beam.Map(_links_in, shares, settings)
            | "Links" >> beam.combiners.ToList()
            | "Keepers" >> beam.Map(duplicates.find_keepers)
        )
        return source | "Drop" >> map_samples(filters.unless_duplicate, AsSingleton(keepers)), hashed


def _suspects_in(_: int, parcels: Iterable[bytes]) -> Any:
    return duplicates.find_suspects(parcels)


def _links_in(share: Parcels, shares: int, settings: Settings) -> bytes:
    return duplicates.find_links(*share, shares, settings)


def _unite(numbers: Iterable[Any]) -> Any:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *numbers]))


@dataclasses.dataclass(eq=False)
class SaveHashes(beam.PTransform):
    """From batches of hashes and the plan that has claimed the output to that plan, once they are saved there."""

    hasher: Hasher

    def expand(self, given: Any) -> beam.PCollection:
        hashed, plan = given
        groups = hashed | "Key" >> beam.Map(_by_group) | "Groups" >> beam.GroupByKey()
        saved = groups | "Save" >> beam.FlatMap(_save, self.hasher, AsSingleton(plan))
        return plan | "Wait" >> beam.Map(_after, AsList(saved))


def _by_group(batch: bytes) -> tuple[int, bytes]:
    return hashing.unpack(batch)[0].group, batch


def _save(group: Parcels, hasher: Hasher, plan: Plan) -> Iterator[int]:
    if plan.folder:
        hasher.save(*group)
        yield group[0]


def _after(plan: Plan, _: list[int]) -> Plan:
    return plan
