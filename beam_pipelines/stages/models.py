"""A model inside a conversion, as a stage of its own that asks for a GPU. Only annotations cross its shuffle."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Literal

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput
from apache_beam.utils.shared import Shared

from beam_pipelines.runtime import clusters, progress
from beam_pipelines.runtime.locality import ByReference
from beam_pipelines.stages.base import ByRunner, Stage
from beam_pipelines.stages.batches import KEYED, CountSamples, SourceBatches, gather
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.models import runner
from transforms_lib.conversion.models.base import BatchModel
from transforms_lib.conversion.models.batch_step import BatchStep
from transforms_lib.conversion.models.cache import Bucket
from transforms_lib.conversion.models.runner import Runner, Start
from transforms_lib.parallel.parcels import Parcel, pack_samples
from transforms_lib.prediction.models import ModelName
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.sources.catalog import Catalog


def embedding_of(model: ModelName, settings: Settings) -> BatchModel:
    from transforms_lib.conversion.models.embedding import Embedding  # which loads torch

    return Embedding(model, settings)


def batch_step_of(job: Job) -> BatchModel:
    return BatchStep(job.models.batch_step, job.models.step_version)


@dataclasses.dataclass(eq=False)
class RunOnBatches(Stage):
    """From screened batches and catalogs to the same, with the model's result in each usable sample."""

    job: Job
    model: BatchModel
    prefix: str = ""  # of its cache's name

    def expand(self, source: SourceBatches) -> SourceBatches:
        (batches, catalogs), job = source, self.job
        images = batches | "Count" >> CountSamples(runner.is_usable)
        start = AsSingleton(images | "Start" >> beam.Map(_start, self.prefix + self.model.name, job))
        buckets = batches | "Deal" >> gather(runner.deal, start).with_output_types(KEYED) | beam.GroupByKey()
        placement = clusters.with_device(job.placement, batches.pipeline.options)
        local, shared = (beam.ParDo(kind(self.model, job.settings, placement), start) for kind in (_Local, _Run))
        done = buckets | "Run" >> ByRunner(local, shared.with_resource_hints(**placement.resource_hints))
        parts = done | "Part" >> beam.FlatMap(_parted).with_outputs("saved", main="parcels")
        if not job.settings.dry_run:
            catalogs |= "Tidy" >> beam.Map(_tidied, AsList(parts.saved), start)
        return parts.parcels, catalogs


def _start(images: int, name: str, job: Job) -> Start:
    progress.current().start(images, name)
    earlier = job.earlier.folder if job.earlier else None
    return runner.start_of(images, name, job.output, earlier, job.settings.rewrite)


class _Run(beam.DoFn):
    """The threads of a worker share one copy of the model."""

    def __init__(self, model: BatchModel, settings: Settings, placement: PredictionSettings) -> None:
        self._given, self._shared = (model, settings, placement), Shared()

    def setup(self) -> None:
        self._runner = self._shared.acquire(lambda: Runner(*self._given))

    def process(self, bucket: tuple[int, Iterable[Parcel]], start: Start) -> Iterator[tuple[str, list[Parcel]]]:
        samples = self._runner.run(*bucket, start, progress.current().advance)
        yield Bucket(start.bits, bucket[0]).file_name, list(pack_samples(samples))


class _Local(ByReference, _Run):
    """A user's function may hold a session or a gigabyte of weights, which a local run need not pickle or keep."""

    def setup(self) -> None:
        self._runner = Runner(*self._given)

    def teardown(self) -> None:
        self.__dict__.pop("_runner", None)


def _parted(done: tuple[str, list[Parcel]]) -> Iterator[Parcel | TaggedOutput[Literal["saved"], str]]:
    yield TaggedOutput("saved", done[0])
    yield from done[1]


def _tidied(catalog: Catalog, saved: list[str], start: Start) -> Catalog:
    start.own.keep_only(saved)
    return catalog
