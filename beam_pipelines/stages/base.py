"""The base of our transforms, and the only ones that know a local run from a cluster's."""

import dataclasses
import tempfile
import uuid
import weakref

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.pvalue import PCollection, PValue
from apache_beam.typehints.decorators import IOTypeHints

from beam_pipelines.runtime.locality import InProcessPipeline
from transforms_lib import storage
from transforms_lib.parallel import workers

_SHARES = 64


class Stage(beam.PTransform):
    def default_type_hints(self) -> IOTypeHints:
        """Beam takes the types from each step's function. It can't read an `expand` of several collections."""
        return IOTypeHints.empty()


@dataclasses.dataclass(eq=False)
class ByRunner(Stage):
    """One of two transforms with the same result. None leaves the elements as they are."""

    local: beam.PTransform | None
    cluster: beam.PTransform

    def expand(self, given: PCollection) -> PCollection:
        chosen = self.local if _is_local(given) else self.cluster
        return given if chosen is None else given | chosen


class Spread(ByRunner):
    """Elements over a cluster's workers."""

    def __init__(self) -> None:
        super().__init__(None, beam.Reshuffle())


def share_count(given: PValue) -> int:
    """Into how many parts the keys of a join are dealt."""
    return 1 if _is_local(given) else _SHARES


def has_worker_processes(given: PValue) -> bool:
    return _is_local(given) and workers.current().count > 1


def temporary_folder(given: PValue) -> str:
    """A path that every worker reaches. A local one goes with the pipeline; a cluster's job may outlive that."""
    name = f"shardwright-unpacked-{uuid.uuid4().hex}"
    if not _is_local(given) and (shared := given.pipeline.options.view_as(GoogleCloudOptions).temp_location):
        return storage.join(shared, name)
    folder = storage.join(tempfile.gettempdir(), name)
    weakref.finalize(given.pipeline, storage.clear, folder)
    return folder


def _is_local(given: PValue) -> bool:
    return isinstance(given.pipeline, InProcessPipeline)
