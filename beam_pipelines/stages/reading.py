"""A source to Samples: annotations only, and no pixels."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.runtime.locality import is_in_one_process
from beam_pipelines.stages import coders  # noqa: F401  (registers the coder of Sample)
from beam_pipelines.stages.sharing import ReadInShares
from beam_pipelines.stages.surveying import SurveySource
from transforms_lib import sources, storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog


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
        start = begin | "Start" >> beam.Impulse()
        if not is_in_one_process(begin):
            return Source(*(start | SurveySource(self._source, self._settings) | ReadInShares()))
        read_whole = beam.ParDo(_ReadWhole(self._source, self._settings, Mailbox.of(begin)))
        read = start | "Read" >> read_whole.with_outputs("catalog", main="samples")
        read.samples.element_type = Sample
        return Source(read.samples, read.catalog)


@dataclasses.dataclass
class _ReadWhole(beam.DoFn):
    source: str
    settings: Settings
    mailbox: Mailbox

    def process(self, _: bytes) -> Iterator[Any]:
        with self.mailbox.faults():
            for item in sources.read_whole(self.source, self.settings):
                yield TaggedOutput("catalog", item) if isinstance(item, Catalog) else item
