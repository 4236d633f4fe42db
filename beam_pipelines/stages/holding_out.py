"""Splits carved out of the training split."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from beam_pipelines.stages.sums import unite
from transforms_lib.records import Sample
from transforms_lib.sources import holdout
from transforms_lib.sources.catalog import Catalog, merge_catalogs


class HoldOut(beam.PTransform):
    """From samples and their catalogs to the same with the splits carved out. A second time changes nothing."""

    def __init__(self, fractions: holdout.Holdout) -> None:
        super().__init__()
        self._fractions = fractions

    def expand(self, source: Any) -> Any:
        samples, catalogs = source
        carved, catalog = choose_splits(samples, catalogs, self._fractions)
        return samples | "Carve" >> beam.Map(_carved, carved, self._fractions), catalog


def choose_splits(samples: beam.PCollection, catalogs: beam.PCollection, fractions: holdout.Holdout) -> Any:
    """A side input of the splits to carve from, and the one catalog."""
    own = samples | "OwnSplit" >> beam.Map(_own_split, fractions) | "OwnSplits" >> beam.CombineGlobally(unite)
    carved = own | "Choose" >> beam.Map(_to_carve, AsList(catalogs), fractions)
    return AsSingleton(carved), carved | "Catalog" >> beam.Map(_catalog, AsList(catalogs), fractions)


def _own_split(sample: Sample, fractions: Any) -> Any:
    return {None if holdout.is_held_out(sample, fractions) else sample.split}


def _to_carve(splits: Any, catalogs: Any, fractions: Any) -> Any:
    declared = {split for catalog in catalogs for split in catalog.splits if split not in catalog.held_out}
    return holdout.splits_to_carve(sorted(splits - {None} | declared), fractions, begun=None in splits)


def _catalog(_: Any, catalogs: Iterable[Any], fractions: Any) -> Any:
    names = [name for name, _ in fractions]
    return merge_catalogs([*catalogs, Catalog(splits=names, held_out=names)])


def _carved(sample: Sample, carved: Any, fractions: Any) -> Sample:
    return holdout.carve(sample, fractions) if sample.split in carved else sample
