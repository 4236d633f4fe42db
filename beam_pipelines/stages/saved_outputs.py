"""Step 2 of an evaluation: saved outputs to detections. Only the files' names cross a shuffle."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PBegin, PCollection

from beam_pipelines.runtime import progress
from beam_pipelines.stages.base import Spread, Stage, has_worker_processes
from beam_pipelines.stages.batches import unite
from beam_pipelines.stages.ground_truth import TruthParts
from beam_pipelines.stages.parallel import ParallelFlatMap
from beam_pipelines.stages.shares import ListFiles
from transforms_lib import storage
from transforms_lib.evaluation import output_files
from transforms_lib.evaluation.image_names import ImageNames, InputSizes, kind_of_names
from transforms_lib.evaluation.output_files import OutputFile
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.result_kinds import MASK_SUFFIXES
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.prediction.classes import ClassMapping
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.records import Sample
from transforms_lib.settings.prediction import SUFFIXES

_QUICKER_IN_PLACE_BYTES = 128 << 20  # less is decoded before a new process has loaded torch
_MASKS_AT_ONCE = 32

A = TypeVar("A")
B = TypeVar("B")
Group = list[OutputFile]  # a batch or so, which one worker opens
Joined = tuple[str, tuple[Iterable[A], Iterable[B]]]  # what a CoGroupByKey of two gives
SizedImage = tuple[tuple[str, str], Size | None]  # an id and a file name, and the input size


@dataclasses.dataclass(eq=False)
class DecodeOutputs(Stage):
    """Gives a DecodedBatch for each batch of the plan's outputs, and nothing for a results file."""

    plan: EvaluationPlan
    truth: TruthParts

    def expand(self, begin: PBegin) -> PCollection[DecodedBatch]:
        plan = self.plan
        if plan.is_results_file:
            return begin | "Nothing" >> beam.Create([])
        flat_map, in_processes = decoding_step(begin, plan)
        groups = begin | ListOutputs(plan)
        if plan.fit and not plan.fit.fixed_size and (plan.settings.task == "segm" or not plan.settings.has_fractions):
            names = groups | "SpreadNames" >> Spread() | "ReadNames" >> flat_map(output_files.read_names)
            groups = groups | _AddInputSizes(plan, self.truth, names)
        channels = self.truth.classes | "Channels" >> beam.Map(_count_channels)
        decode = flat_map(
            output_files.decode, plan, AsSingleton(channels), AsSingleton(self.truth.scenes), in_processes
        )
        decode = decode.with_resource_hints(**plan.settings.resource_hints)
        return groups | Spread() | "Decode" >> decode | "Count" >> beam.Map(_counted)


@dataclasses.dataclass(eq=False)
class ListOutputs(Stage):
    plan: EvaluationPlan

    def expand(self, begin: PBegin) -> PCollection[Group]:
        plan, suffixes = self.plan, MASK_SUFFIXES if self.plan.is_results_file else SUFFIXES
        path = begin | "Path" >> beam.Create([plan.outputs])
        files = (path | "Lone" >> beam.Map(_lone_file), path | ListFiles()) | "Join" >> beam.Flatten()
        size = plan.settings.batch_size or _MASKS_AT_ONCE
        return files | "Group" >> beam.FlatMap(output_files.group_outputs, plan.outputs, size, suffixes)


def decoding_step(begin: PBegin | PCollection, plan: EvaluationPlan) -> tuple[Callable[..., beam.PTransform], bool]:
    """The kind of FlatMap for the plan's tensors, and whether that runs in worker processes."""
    in_processes = has_worker_processes(begin) and _is_worth_processes(plan.outputs)
    return ParallelFlatMap if in_processes else beam.FlatMap, in_processes


def _is_worth_processes(folder: str) -> bool:
    found = storage.explore(storage.Branch(folder), 1000, wholly=True)
    totals = itertools.accumulate(file.size for file in found if isinstance(file, storage.File))
    return "torch" not in sys.modules or any(total >= _QUICKER_IN_PLACE_BYTES for total in totals)


def _lone_file(path: str) -> list[storage.File]:
    return list(filter(None, [storage.stat(path)]))


def _count_channels(classes: ClassMapping) -> int:
    return len(classes.of_channel)


def _counted(batch: DecodedBatch) -> DecodedBatch:
    beam.metrics.Metrics.counter("shardwright", "images_decoded").inc(len(batch.names))
    progress.current().advance(len(batch.names))
    return batch


def _keyed(group: Group) -> tuple[str, Group]:
    return output_files.group_key(group), group


@dataclasses.dataclass(eq=False)
class _AddInputSizes(Stage):
    """Where images reach the network at different sizes, tells each group its own: a join with the truth, by name."""

    plan: EvaluationPlan
    truth: TruthParts
    names: PCollection[tuple[str, tuple[str, str]]]  # as `output_files.read_names` gives them

    def expand(self, groups: PCollection[Group]) -> PCollection[Group]:
        by_id = (self.truth.samples | "ById" >> beam.Map(_by_id), self.truth.geometries) | beam.CoGroupByKey()
        images = by_id | "Sizes" >> beam.FlatMap(_sized_images, self.plan)
        sizes = (self.names, images) | "ByName" >> beam.CoGroupByKey() | "Match" >> beam.FlatMap(_match)
        ruled_out = sizes | "RuledOut" >> beam.MapTuple(_ruled_out) | "Kinds" >> beam.CombineGlobally(unite)
        by_group = (groups | "ByGroup" >> beam.Map(_keyed), sizes) | "Return" >> beam.CoGroupByKey()
        return by_group | "Choose" >> beam.Map(_with_sizes, AsSingleton(ruled_out))


def _by_id(sample: Sample) -> tuple[str, Sample]:
    return sample.id, sample


def _sized_images(joined: Joined[Sample, Geometry], plan: EvaluationPlan) -> Iterator[tuple[str, SizedImage]]:
    _, (samples, geometries) = joined
    stored = next(iter(geometries), None)
    for sample in (sample for sample in samples if sample.listed):
        names, geometry = (sample.id, sample.file_name), plan.geometry((sample.width, sample.height), stored)
        yield from ((key, (names, geometry and geometry.canvas)) for key in ImageNames([names]).keys)


def _match(joined: Joined[tuple[str, str], SizedImage]) -> Iterator[tuple[str, InputSizes]]:
    _, (asked, images) = joined
    size_of = dict(images)
    known, sizes = ImageNames(size_of), list(size_of.values())
    return ((group, InputSizes.of(name, known.readings(name), sizes)) for group, name in asked)


def _ruled_out(_: str, sizes: InputSizes) -> set[int]:
    return sizes.ruled_out


def _with_sizes(joined: Joined[Group, InputSizes], ruled_out: set[int]) -> Group:
    _, ([group], options) = joined
    kind = kind_of_names(ruled_out)
    sizes = {each.name: each.by_kind[kind] for each in options}
    return [file._replace(sizes=sizes) for file in group]
