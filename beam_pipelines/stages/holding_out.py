"""Splits carved out of the training split."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from beam_pipelines.stages.batching import gather, map_samples
from transforms_lib.selecting import holdout
from transforms_lib.sources.catalog import Catalog, merge_catalogs


class HoldOut(beam.PTransform):
    """From batches of samples and their catalogs to the same with the splits carved out. Twice is as once."""

    def __init__(self, fractions: holdout.Holdout) -> None:
        super().__init__()
        self._fractions = fractions

    def expand(self, source: Any) -> Any:
        batches, catalogs = source
        carved, catalog = choose_splits(batches, catalogs, self._fractions)
        return batches | "Carve" >> map_samples(holdout.carve, carved, self._fractions), catalog


def choose_splits(batches: beam.PCollection, catalogs: beam.PCollection, fractions: holdout.Holdout) -> Any:
    """A side input of the splits to carve from, and the one catalog."""
    own = batches | "OwnSplits" >> gather(holdout.own_splits, fractions) | beam.combiners.ToSet()
    carved = own | "Choose" >> beam.Map(_to_carve, AsList(catalogs), fractions)
    return AsSingleton(carved), carved | "Catalog" >> beam.Map(_catalog, AsList(catalogs), fractions)


def _to_carve(splits: Any, catalogs: Any, fractions: Any) -> Any:
    declared = {split for catalog in catalogs for split in catalog.splits if split not in catalog.held_out}
    return holdout.splits_to_carve(sorted(splits - {None} | declared), fractions, begun=None in splits)


def _catalog(_: Any, catalogs: Iterable[Any], fractions: Any) -> Any:
    names = [name for name, _ in fractions]
    return merge_catalogs([*catalogs, Catalog(splits=names, held_out=names)])
