"""A dataset's ground truth, read in this process by the steps that `evaluate` spreads over its workers."""

from transforms_lib.conversion.reuse import kept_ids
from transforms_lib.evaluation.ground_truth import (
    GroundTruth,
    TruthCounts,
    gather_ground_truth,
    ids_elsewhere,
)
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.stored_truth import read_stored
from transforms_lib.prediction.classes import map_classes
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole


def read_ground_truth(plan: EvaluationPlan) -> GroundTruth:
    assert plan.dataset
    shards = [read_stored(shard, plan) for shard in range(plan.dataset.shards)]
    stored = [pair for shard in shards for pair in shard.images]
    samples, catalog = [sample for sample, _ in stored], Catalog(format=plan.dataset.source_format)
    if plan.source:
        samples, catalog = _read_source(plan, plan.source)
    counts = TruthCounts()
    for sample in samples:
        counts.add(sample)
    counts.check(plan, catalog)
    geometries = {sample.id: geometry for sample, geometry in stored}
    classes = map_classes(plan, catalog, counts.classes)
    return gather_ground_truth(plan, classes, catalog, samples, geometries, [shard.annotations for shard in shards])


def _read_source(plan: EvaluationPlan, source: str) -> tuple[list[Sample], Catalog]:
    *read, catalog = read_whole(Request(source, plan.reading, plan.decisions.get(""), is_truth=True))
    assert isinstance(catalog, Catalog)
    samples = [item for item in read if isinstance(item, Sample) and plan.covers(item.split)]
    kept, elsewhere = kept_ids.find_here(samples, plan.converted) if plan.converted else {}, ids_elsewhere(plan)
    samples = [kept_ids.with_kept_id(sample, kept) for sample in samples]
    return [sample for sample in samples if sample.id not in elsewhere], catalog
