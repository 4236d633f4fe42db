"""A source to Samples: annotations only, and no pixels."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, TaggedOutput

from beam_pipelines.faults import Mailbox
from beam_pipelines.stages import coders  # noqa: F401  (registers the coder of Sample)
from transforms_lib import sources, storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, merge_catalogs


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

    def expand(self, begin: Any) -> Any:  # Beam warns of any hint that is not a PCollection
        mailbox = Mailbox.of(begin)
        start = begin | "Start" >> beam.Impulse()
        discover = beam.ParDo(_Discover(self._source, self._settings, mailbox)).with_outputs("catalog", main="parts")
        found = start | "Discover" >> discover
        found.parts.element_type = beam.typehints.KV[int, beam.typehints.Any]
        spread = found.parts | "Spread" >> beam.GroupByKey()
        read = spread | "Read" >> beam.ParDo(_Read(mailbox)).with_outputs("catalog", main="samples")
        read.samples.element_type = Sample
        return Source(read.samples, start | "Catalog" >> beam.Map(_merge, AsIter(found.catalog), AsIter(read.catalog)))


@dataclasses.dataclass
class _Discover(beam.DoFn):
    source: str
    settings: Settings
    mailbox: Mailbox

    def process(self, _: bytes) -> Iterator[Any]:
        with self.mailbox.faults():
            for number, found in enumerate(sources.discover(self.source, self.settings)):
                yield TaggedOutput("catalog", found) if isinstance(found, Catalog) else (number, found)


@dataclasses.dataclass
class _Read(beam.DoFn):
    mailbox: Mailbox

    def process(self, numbered: Any) -> Iterator[Any]:
        _, [part] = numbered
        with self.mailbox.faults():
            for item in part.read():
                yield TaggedOutput("catalog", item) if isinstance(item, Catalog) else item


def _merge(_: bytes, discovered: Any, read: Any) -> Any:
    return merge_catalogs([*discovered, *read])
