"""Splits carved out of the training split so that each class keeps its share."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.pvalue import AsIter, AsSingleton

from beam_pipelines.stages.holding_out import choose_splits
from transforms_lib.converting.job import Job
from transforms_lib.converting.reusing import old_sides
from transforms_lib.records import Sample
from transforms_lib.selecting import strata
from transforms_lib.settings import Settings


@dataclasses.dataclass(eq=False)
class Stratify(beam.PTransform):
    """As HoldOut, but by the classes of the usable images. One worker gets every image's id and classes."""

    job: Job

    def expand(self, source: Any) -> Any:
        samples, catalogs = source
        carved, catalog = choose_splits(samples, catalogs, self.job.settings.holdout)
        images = samples | "Classes" >> beam.FlatMap(_classes, carved, self.job.settings)
        sides = catalog | "Sides" >> beam.Map(_sides, AsIter(images), carved, self.job)
        return samples | "Carve" >> beam.Map(_on_its_side, carved, AsSingleton(sides)), catalog


def _classes(sample: Sample, carved: Any, settings: Settings) -> Iterator[bytes]:
    if sample.split in carved and not sample.dropped:
        yield msgspec.msgpack.encode((sample.id, dict(strata.classes_in(sample, settings))))


def _sides(_: Any, images: Iterable[bytes], carved: Any, job: Job) -> Any:
    return strata.stratify(map(msgspec.msgpack.decode, images), job.settings.holdout, old_sides(job, carved))


def _on_its_side(sample: Sample, carved: Any, sides: Any) -> Sample:
    return (
        msgspec.structs.replace(sample, split=sides.get(sample.id, sample.split)) if sample.split in carved else sample
    )
