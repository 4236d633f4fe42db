"""Splits carved out of the training split."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from beam_pipelines.stages.batches import gather, map_samples
from beam_pipelines.stages.duplicates import Found
from transforms_lib.selection import holdout, sides
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, merge_catalogs


@dataclasses.dataclass(eq=False)
class ChooseCarved(beam.PTransform):
    """From batches of samples and their catalogs to one list: the splits that the holdout takes from."""

    fractions: holdout.Holdout

    def expand(self, source: Any) -> beam.PCollection:
        batches, catalogs = source
        splits = batches | "Splits" >> gather(holdout.splits_in) | beam.combiners.ToSet()
        return splits | "Choose" >> beam.Map(_to_carve, AsList(catalogs), self.fractions)


@dataclasses.dataclass(eq=False)
class HoldOut(beam.PTransform):
    """From batches of samples and their catalogs to the same with the splits carved out."""

    settings: Settings
    carved: beam.PCollection
    found: Found
    has_history: bool  # whether any image has had a side

    def expand(self, source: Any) -> Any:
        (batches, catalogs), settings, carved = source, self.settings, AsSingleton(self.carved)
        members, pins = list[Any](), list[Any]()
        if settings.stratify or settings.group_by:
            members = AsIter(batches | "Members" >> gather(sides.members_in, carved, settings))
        if self.has_history:
            vanished = self.found.hashed | "Vanished" >> beam.FlatMap(sides.vanished_in) | beam.combiners.ToList()
            by_keys = AsSingleton(vanished | "ByKeys" >> beam.Map(sides.by_keys))
            pins = AsIter(self.found.hashed | "Pins" >> beam.FlatMap(sides.pins_in, carved, by_keys, settings))
        chosen = self.carved | "Sides" >> beam.Map(_sides, members, pins, AsSingleton(self.found.copies), settings)
        catalog = self.carved | "Catalog" >> beam.Map(_catalog, AsList(catalogs), settings.holdout)
        return batches | "Carve" >> map_samples(holdout.carve, AsSingleton(chosen)), catalog


def _to_carve(splits: Any, catalogs: Any, fractions: Any) -> Any:
    return holdout.splits_to_carve(splits.union(*(catalog.splits for catalog in catalogs)), fractions)


def _sides(carved: Any, members: Any, pins: Any, copies: Any, settings: Any) -> Any:
    return holdout.Sides(carved, sides.choose_sides(members, pins, copies, settings), settings)


def _catalog(_: Any, catalogs: Iterable[Any], fractions: Any) -> Any:
    return merge_catalogs([*catalogs, Catalog(splits=[name for name, _ in fractions])])
