"""Splits carved out of the training split."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from beam_pipelines.stages.sums import unite
from transforms_lib.converting.job import Job
from transforms_lib.converting.reusing import old_sides
from transforms_lib.records import Sample
from transforms_lib.selecting import strata
from transforms_lib.settings import Settings
from transforms_lib.sources import holdout
from transforms_lib.sources.catalog import Catalog, merge_catalogs


class HoldOut(beam.PTransform):
    """From samples and their catalogs to the same with the splits carved out. A second time changes nothing."""

    def __init__(self, fractions: holdout.Holdout) -> None:
        super().__init__()
        self._fractions = fractions

    def expand(self, source: Any) -> Any:
        samples, catalogs = source
        carved, catalog = _choose_splits(samples, catalogs, self._fractions)
        return samples | "Carve" >> beam.Map(_carved, carved, self._fractions), catalog


@dataclasses.dataclass(eq=False)
class Stratify(beam.PTransform):
    """As HoldOut, but by the classes of the usable images. One worker gets every image's id and classes."""

    job: Job

    def expand(self, source: Any) -> Any:
        samples, catalogs = source
        carved, catalog = _choose_splits(samples, catalogs, self.job.settings.holdout)
        images = samples | "Classes" >> beam.FlatMap(_classes, carved, self.job.settings)
        sides = catalog | "Sides" >> beam.Map(_sides, AsIter(images), carved, self.job)
        return samples | "Carve" >> beam.Map(_on_its_side, carved, AsSingleton(sides)), catalog


def _choose_splits(samples: beam.PCollection, catalogs: beam.PCollection, fractions: holdout.Holdout) -> Any:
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


def _classes(sample: Sample, carved: Any, settings: Settings) -> Iterator[bytes]:
    if sample.split in carved and not sample.dropped:
        yield msgspec.msgpack.encode((sample.id, dict(strata.classes_in(sample, settings))))


def _sides(_: Any, images: Iterable[bytes], carved: Any, job: Job) -> Any:
    return strata.stratify(map(msgspec.msgpack.decode, images), job.settings.holdout, old_sides(job, carved))


def _on_its_side(sample: Sample, carved: Any, sides: Any) -> Sample:
    return (
        msgspec.structs.replace(sample, split=sides.get(sample.id, sample.split)) if sample.split in carved else sample
    )
