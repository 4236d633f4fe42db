"""A source, and the dataset converted from it if there is one, to the truth of an evaluation."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import msgspec
from apache_beam.pvalue import AsSingleton

from beam_pipelines.runtime import progress
from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.stages.reading import ReadSamples
from beam_pipelines.stages.sums import Summing
from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.evaluation import placement
from transforms_lib.evaluation.job import Job
from transforms_lib.evaluation.outline import Tally, outline_truth
from transforms_lib.records import Sample
from transforms_lib.settings import Settings


class Truth(NamedTuple):
    outline: beam.PCollection  # of one Outline
    samples: beam.PCollection  # of Sample
    stored: beam.PCollection  # of an id and its placement, for each image of the job's dataset


class ReadTruth(beam.PTransform):
    """Gives a Truth."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: Any) -> Any:
        job, mailbox = self._job, Mailbox.of(begin)
        source = begin | ReadSamples(job.source, job.reading)
        samples = source.samples | "FindSizes" >> beam.Map(_with_size, mailbox).with_output_types(Sample)
        tally = samples | "Tally" >> beam.CombineGlobally(Summing(Tally))
        outline = source.catalog | "Outline" >> beam.ParDo(_Outline(job, mailbox), AsSingleton(tally))
        shards = begin | "Shards" >> beam.Create(range(job.shards))
        return Truth(outline, samples, shards | "ReadPlacements" >> beam.ParDo(_ReadPlacements(job, mailbox)))


def _with_size(sample: Sample, mailbox: Mailbox) -> Sample:
    """From the image itself, where the annotation states none."""
    if sample.image is None or (sample.width and sample.height):
        return sample
    from transforms_lib.images.decoding import SourceImage  # the codecs are slow to load, and seldom needed

    with mailbox.faults(), contextlib.suppress(UnusableImageError, FileNotFoundError):
        width, height = SourceImage(storage.content(sample.image), Settings.max_pixels).upright_size
        return msgspec.structs.replace(sample, width=width, height=height)
    return sample


@dataclasses.dataclass
class _ReadPlacements(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, shard: int) -> Iterator[Any]:
        from transforms_lib.shards.dataset import open_dataset

        with self.mailbox.faults():
            dataset = open_dataset(str(self.job.settings.dataset), self.job.split)
            for record in dataset.read(range(dataset.starts[shard], dataset.starts[shard + 1])):
                yield record.id, placement.stored(record.annotation)


@dataclasses.dataclass
class _Outline(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, catalog: Any, tally: Any) -> Iterator[Any]:
        with self.mailbox.faults():
            outline = outline_truth(self.job, catalog, tally)
        if not self.job.is_results_file:
            progress.current().start(outline.images)
        yield outline
