"""A source to Samples: annotations only, and no pixels."""

import tempfile
import uuid
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.pvalue import TaggedOutput

from beam_pipelines.runtime.locality import is_in_one_process
from beam_pipelines.stages import coders  # noqa: F401  (registers the coder of Sample)
from beam_pipelines.stages.holding_out import HoldOut
from beam_pipelines.stages.sharing import ReadInShares
from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.reading import Request, read_whole


class SourceSamples(NamedTuple):
    samples: beam.PCollection  # of Sample, as the annotations state them
    catalog: beam.PCollection  # of one Catalog


class ReadSamples(beam.PTransform):
    """Read the splits of a source, and carve out those of `settings.holdout`. Gives a SourceSamples.

    `recorded_format` is that of an earlier run on this source, which wins where the files fit several.
    `scratch` is a folder that every worker reaches, for images that must be unpacked. By default it is a temporary one.
    """

    def __init__(
        self,
        source: storage.PathLike | None,
        settings: Settings | None = None,
        *,
        recorded_format: str | None = None,
        scratch: str | None = None,
    ) -> None:
        super().__init__()
        if source is None:
            raise InputError("ReadSamples needs a source. Give its path.")
        self._request = Request(storage.absolute(source), settings or Settings(), recorded_format, scratch)

    def default_label(self) -> str:
        """With the path, so that one pipeline can read several sources."""
        return f"ReadSamples({self._request.source.replace('/', ' ').strip()})"

    def expand(self, begin: Any) -> Any:  # Beam warns of any hint that is not a PCollection
        scratch = None if self._request.settings.dry_run else self._request.scratch or _temporary_folder(begin)
        request = begin | "Request" >> beam.Create([self._request._replace(scratch=scratch)], reshuffle=False)
        if is_in_one_process(begin):
            read = request | "Read" >> beam.FlatMap(_read_whole).with_outputs("catalog", main="samples")
            read.samples.element_type = Sample
            samples, catalog = read.samples, read.catalog
        else:
            samples, catalog = request | ReadInShares()
        holdout = self._request.settings.holdout
        return SourceSamples(*((samples, catalog) | HoldOut(holdout) if holdout else (samples, catalog)))


def _temporary_folder(begin: Any) -> str:
    """Made only if something is unpacked. A local one goes with the pipeline; a cluster's job may outlive that."""
    name = f"shardwright-unpacked-{uuid.uuid4().hex}"
    if not is_in_one_process(begin) and (shared := begin.pipeline.options.view_as(GoogleCloudOptions).temp_location):
        return storage.join(shared, name)
    folder = storage.join(tempfile.gettempdir(), name)
    weakref.finalize(begin.pipeline, storage.clear, folder)
    return folder


def _read_whole(request: Any) -> Iterator[Any]:
    return (TaggedOutput("catalog", item) if isinstance(item, Catalog) else item for item in read_whole(request))
