"""A source to Samples: annotations only, and no pixels."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from beam_pipelines.faults import Mailbox
from beam_pipelines.stages import coders  # noqa: F401  (registers the coder of Sample)
from transforms_lib import sources, storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Part, merge_catalogs
from transforms_lib.sources.splits import held_out_split, splits_to_carve


class Source(NamedTuple):
    samples: beam.PCollection  # of Sample, as the annotations state them
    catalog: beam.PCollection  # of one Catalog


class ReadSamples(beam.PTransform):
    """Read the splits of a source, and carve out those of `settings.holdout`. Gives a Source."""

    def __init__(self, source: storage.PathLike | None, settings: Settings | None = None) -> None:
        super().__init__()
        if source is None:
            raise InputError("ReadSamples needs a source. Give its path.")
        self._source, self._settings = storage.absolute(source), settings or Settings()

    def expand(self, begin: Any) -> Any:  # a Source, but Beam warns of any hint that is not a PCollection
        mailbox = Mailbox.of(begin)
        found = (
            begin
            | "Start" >> beam.Impulse()
            | "Discover"
            >> beam.ParDo(_Discover(self._source, self._settings, mailbox)).with_outputs("catalog", main="parts")
        )
        outline = found.catalog | "Outline" >> beam.CombineGlobally(merge_catalogs)
        read = (
            found.parts
            | "Spread" >> beam.Reshuffle()
            | "Read"
            >> beam.ParDo(_Read(self._settings, mailbox), beam.pvalue.AsSingleton(outline)).with_outputs(
                "catalog", main="samples"
            )
        )
        read.samples.element_type = Sample
        catalog = (
            (outline, read.catalog) | "Catalogs" >> beam.Flatten() | "Merge" >> beam.CombineGlobally(merge_catalogs)
        )
        return Source(read.samples, catalog)


@dataclasses.dataclass
class _Discover(beam.DoFn):
    source: str
    settings: Settings
    mailbox: Mailbox

    def process(self, _: bytes) -> Iterator[Any]:
        with self.mailbox.faults():
            for found in sources.discover(self.source, self.settings):
                yield TaggedOutput("catalog", found) if isinstance(found, Catalog) else found


@dataclasses.dataclass
class _Read(beam.DoFn):
    settings: Settings
    mailbox: Mailbox

    def process(self, part: Any, outline: Any) -> Iterator[Any]:
        with self.mailbox.faults():
            yield from self._read(part, outline)

    def _read(self, part: Part, outline: Catalog) -> Iterator[Sample | TaggedOutput]:
        holdout = self.settings.holdout
        carved = splits_to_carve(outline.splits, holdout)
        yield TaggedOutput("catalog", Catalog(splits=[name for name, _ in holdout]))
        for item in part.read():
            if isinstance(item, Catalog):
                yield TaggedOutput("catalog", item)
                continue
            if item.split in carved:
                item.split = held_out_split(item.id, holdout) or item.split
            yield item
