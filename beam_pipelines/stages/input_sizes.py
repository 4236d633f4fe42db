"""Where images reach the network at different sizes, tell each output its own: a join with the truth, by name."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.stages.outputs import Spread, key_of, pool_for
from beam_pipelines.stages.sums import unite
from beam_pipelines.stages.truth import Truth
from transforms_lib.evaluation.decoding_task import names_in
from transforms_lib.evaluation.image_names import image_keys, kind_of_names, name_key
from transforms_lib.evaluation.input_sizes import candidates_for, sized_image
from transforms_lib.evaluation.job import Job


class AddInputSizes(beam.PTransform):
    """Groups of OutputFile to the same with their `sizes`. Names may lie inside the files, so each is opened."""

    def __init__(self, job: Job, truth: Truth) -> None:
        super().__init__()
        self._job, self._truth = job, truth

    def expand(self, groups: beam.PCollection) -> beam.PCollection:
        truth = self._truth
        by_id = truth.samples | "ById" >> beam.FlatMap(_by_id, AsSingleton(truth.outline))
        images = (by_id, truth.stored) | "Stored" >> beam.CoGroupByKey() | "Sizes" >> beam.FlatMap(_sized, self._job)
        names = groups | Spread() | "ReadNames" >> beam.FlatMap(_read_names, Mailbox.of(groups))
        candidates = (names, images) | "ByName" >> beam.CoGroupByKey() | "Match" >> beam.FlatMap(_match)
        ruled_out = candidates | "RuledOut" >> beam.Map(_ruled_out) | "Kinds" >> beam.CombineGlobally(unite)
        keyed = groups | "ByGroup" >> beam.Map(_by_group)
        met = (keyed, candidates) | "Return" >> beam.CoGroupByKey()
        return met | "Choose" >> beam.Map(_with_sizes, AsSingleton(ruled_out))


def _by_id(sample: Any, outline: Any) -> Iterator[tuple[str, Any]]:
    if outline.includes(sample):
        yield sample.id, sample


def _sized(met: Any, job: Job) -> Iterator[tuple[str, Any]]:
    _, (samples, stored) = met
    for sample in samples:
        image = sized_image(job, sample, next(iter(stored), None))
        yield from ((ascii(key), image) for key in image_keys(image.id, image.file_name))


def _read_names(groups: Any, mailbox: Mailbox) -> Iterator[tuple[str, Any]]:
    with mailbox.faults():
        for group, names in zip(groups, pool_for(groups).map(names_in, groups), strict=True):
            yield from ((ascii(name_key(name)), (key_of(group), name)) for name in names)


def _match(met: Any) -> Iterator[tuple[str, Any]]:
    asked, images = map(list, met[1])
    return zip((group for group, _ in asked), candidates_for([name for _, name in asked], images), strict=True)


def _ruled_out(keyed: Any) -> Any:
    return keyed[1].ruled_out


def _by_group(group: Any) -> tuple[str, Any]:
    return key_of(group), group


def _with_sizes(met: Any, ruled_out: Any) -> Any:
    _, ([group], candidates) = met
    kind = kind_of_names(ruled_out)
    sizes = {each.name: each.sizes[kind] for each in candidates}
    return [file._replace(sizes=sizes) for file in group]
