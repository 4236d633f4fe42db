"""Splits carved out of the training split so that each class keeps its share."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from beam_pipelines.stages.batching import gather, map_samples
from beam_pipelines.stages.holding_out import choose_splits
from transforms_lib.converting.job import Job
from transforms_lib.converting.reusing import old_sides
from transforms_lib.selecting import strata


@dataclasses.dataclass(eq=False)
class Stratify(beam.PTransform):
    """As HoldOut, but by the classes of the usable images. One worker gets every image's id and classes."""

    job: Job

    def expand(self, source: Any) -> Any:
        batches, catalogs = source
        carved, catalog = choose_splits(batches, catalogs, self.job.settings.holdout)
        images = batches | "Classes" >> gather(strata.pack_classes, carved, self.job.settings)
        sides = catalog | "Sides" >> beam.Map(_sides, AsIter(images), carved, self.job)
        return batches | "Carve" >> map_samples(strata.on_its_side, carved, AsSingleton(sides)), catalog


def _sides(_: Any, packed: Iterable[bytes], carved: Any, job: Job) -> Any:
    return strata.stratify(strata.unpack_classes(packed), job.settings.holdout, old_sides(job, carved))
