"""The base of our transforms, and the only ones that know a local run from a cluster's."""

import dataclasses
import inspect
import tempfile
import uuid
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.pvalue import AsList, PCollection, PValue
from apache_beam.typehints.decorators import IOTypeHints

from beam_pipelines.runtime.locality import InProcessPipeline
from transforms_lib import storage
from transforms_lib.parallel import workers

_SHARES = 64
T = TypeVar("T")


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


class Together(ByRunner):
    """From elements to lists of them: one list of all in a local run, and on a cluster one for each."""

    def __init__(self) -> None:
        super().__init__(Reduce(list), beam.Map(_alone))


def _alone(element: T) -> list[T]:
    return [element]


class Reduce(Stage):
    """From a few small elements to one: `function(elements, *arguments)`. It costs half the steps of a combiner."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        super().__init__()
        self._function, self._arguments = function, arguments

    def expand(self, elements: PCollection) -> PCollection:
        reduce = beam.Map(_reduced, self._function, AsList(elements), *self._arguments)
        return elements.pipeline | beam.Impulse() | reduce.with_output_types(returned_by(self._function))


def returned_by(function: Callable[..., object]) -> object:
    """Its annotation, as Beam's type. That of a step which calls it on our behalf would say nothing."""
    hints = IOTypeHints.from_callable(function) if inspect.isfunction(function) or inspect.ismethod(function) else None
    return (hints and hints.simple_output_type(function.__name__)) or beam.typehints.Any


def _reduced(_: bytes, function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def after(element: T, _: list[object]) -> T:
    """For a step that only waits for its side input."""
    return element


def labelled(name: str, *paths: str) -> str:
    """A label with the paths in it, so that one pipeline can have several such transforms."""
    return f"{name}({', '.join(path.replace('/', ' ').strip() for path in paths)})"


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
