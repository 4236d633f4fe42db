"""Step 1 of an evaluation: a source, or the records of a dataset, to the ground truth."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PBegin, PCollection

from beam_pipelines.runtime import progress
from beam_pipelines.stages.base import Stage
from beam_pipelines.stages.batches import BatchSamples, Summing, UnbatchSamples
from beam_pipelines.stages.parallel import ParallelMap
from beam_pipelines.stages.reading import ReadBatches
from beam_pipelines.stages.reuse import KeepIds
from transforms_lib.conversion.reuse.kept_ids import unknown_digest
from transforms_lib.evaluation.ground_truth import TruthCounts, ids_elsewhere, is_covered, with_sizes
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.stored_truth import StoredShard, read_stored
from transforms_lib.images.geometry import Geometry
from transforms_lib.prediction.classes import ClassMapping
from transforms_lib.prediction.protocols import Scenes
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog

_MANY_RECORDS = 5000  # fewer are read before a process has started


class TruthParts(NamedTuple):
    """The ground truth, still spread over the workers."""

    samples: PCollection[Sample]
    geometries: PCollection[tuple[str, Geometry]]  # by id, for each image of the dataset
    annotations: PCollection[bytes]  # of each StoredShard
    catalog: PCollection[Catalog]  # this and the next two have one element
    classes: PCollection[ClassMapping]
    scenes: PCollection[Scenes]


@dataclasses.dataclass(eq=False)
class ReadGroundTruth(Stage):
    plan: EvaluationPlan

    def expand(self, begin: PBegin) -> TruthParts:
        plan, dataset = self.plan, self.plan.dataset
        shards = begin | "Shards" >> beam.Create(range(dataset.shards if dataset else 0))
        map_shards = ParallelMap if dataset and dataset.images >= _MANY_RECORDS else beam.Map
        stored = shards | "ReadStored" >> map_shards(read_stored, plan)
        if dataset and not plan.source:
            samples = stored | "Samples" >> beam.FlatMap(_samples)
            catalog = begin | "Catalog" >> beam.Create([Catalog(format=dataset.source_format)])
        else:
            samples, catalog = begin | _ReadTruth(plan)
        needs_sizes = plan.settings.by or not (plan.is_results_file and plan.settings.head_spec.task)
        if needs_sizes and not dataset:  # which knows them
            samples = samples | BatchSamples() | "ReadSizes" >> beam.FlatMap(with_sizes)
        counts = samples | "Count" >> beam.CombineGlobally(Summing(TruthCounts))
        classes = catalog | "MapClasses" >> beam.Map(_map_classes, AsSingleton(counts), plan)
        return TruthParts(
            samples,
            stored | "Geometries" >> beam.FlatMap(_geometries),
            stored | "Annotations" >> beam.Map(_annotations),
            catalog,
            classes,
            catalog | "Scenes" >> beam.Map(_scenes, AsSingleton(counts), plan),
        )


@dataclasses.dataclass(eq=False)
class _ReadTruth(Stage):
    """Gives the source's samples that are scored, under the dataset's ids, and its catalog."""

    plan: EvaluationPlan

    def expand(self, begin: PBegin) -> tuple[PCollection[Sample], PCollection[Catalog]]:
        plan, converted = self.plan, self.plan.converted
        source = begin | ReadBatches(plan.source, plan.reading, earlier=plan.decisions, is_truth=True)
        if converted and (converted.has_former_ids or converted.has_kept_ids):
            source |= KeepIds(converted, unknown_digest)
        batches, catalog = source
        samples = batches | UnbatchSamples()
        if converted and converted.held_out:
            elsewhere = begin | "Plan" >> beam.Create([plan]) | "Elsewhere" >> beam.Map(ids_elsewhere)
            samples |= "Split" >> beam.Filter(is_covered, plan, AsSingleton(elsewhere))
        return samples, catalog


def _samples(stored: StoredShard) -> Iterator[Sample]:
    return (sample for sample, _ in stored.images)


def _geometries(stored: StoredShard) -> Iterator[tuple[str, Geometry]]:
    return ((sample.id, geometry) for sample, geometry in stored.images)


def _annotations(stored: StoredShard) -> bytes:
    return stored.annotations


def _scenes(catalog: Catalog, counts: TruthCounts, plan: EvaluationPlan) -> Scenes:
    return counts.scenes(plan, catalog)


def _map_classes(catalog: Catalog, counts: TruthCounts, plan: EvaluationPlan) -> ClassMapping:
    counts.check(plan, catalog)
    classes = plan.map_classes(catalog, counts.classes)
    if not (plan.is_results_file or plan.model):
        progress.current().start(plan.dataset.images if plan.dataset else counts.images)
    return classes
