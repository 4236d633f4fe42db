"""A function on every core: a plain ParDo on a cluster, and batches for the run's worker processes in a local run."""

import collections
import inspect
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.ptransform import label_from_callable
from apache_beam.transforms.window import GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_pipelines.stages import coder  # noqa: F401  (registers the coder of Sample)
from beam_pipelines.stages.base import has_worker_processes
from transforms_lib.parallel import workers
from transforms_lib.parallel.process import Portable, by_value


class ParallelMap(beam.PTransform):
    """`beam.Map(fn, *args, **kwargs)`, which under `pipeline()` runs in a process on each core.

    `fn` may be a lambda, a closure or a notebook's function, and the arguments may be side inputs. Each process has a
    copy of its own. Windowed collections, and functions that ask for a DoFn's parameters, stay in one thread.
    """

    _flat = False

    def __init__(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> None:
        super().__init__(f"{type(self).__name__}({label_from_callable(fn)})")
        self._fn, self._args, self._kwargs = fn, args, kwargs

    def expand(self, elements: PCollection) -> PCollection:
        step = (beam.FlatMap if self._flat else beam.Map)(_as_function(self._fn), *self._args, **self._kwargs)
        hints = (each.get_type_hints().simple_output_type(self.label) for each in (self, step))
        declared = next((hint for hint in hints if hint not in (None, beam.typehints.Any)), None)
        output_type = declared or step.infer_output_type(elements.element_type)
        if (
            has_worker_processes(elements)
            and elements.windowing.is_default()
            and not _asks_for_dofn_parameters(self._fn)
        ):
            step = beam.ParDo(_InBatches(self._fn, self._flat), *self._args, **self._kwargs)
        return elements | "Apply" >> step.with_output_types(output_type)


class ParallelFlatMap(ParallelMap):
    """The same for `beam.FlatMap`. All that `fn` gives for one element is in memory at once."""

    _flat = True


def _as_function(fn: Callable[..., object]) -> Callable[..., object]:
    """Beam's FlatMap gives its further arguments only to a function, and not to a callable object."""
    return fn if inspect.isroutine(fn) else lambda element, *args, **kwargs: fn(element, *args, **kwargs)


def _asks_for_dofn_parameters(fn: Callable[..., object]) -> bool:
    return any(isinstance(value, type(beam.DoFn.TimestampParam)) for value in getattr(fn, "__defaults__", None) or ())


Held = tuple[object, Timestamp]


class _InBatches(beam.DoFn):
    """Keeps two batches under way for each worker, and no more, so that memory stays flat."""

    def __init__(self, fn: Callable[..., object], flat: bool) -> None:
        self._fn, self._flat = fn, flat

    def start_bundle(self) -> None:
        self._pool, self._size = workers.current(), 1
        self._task: workers.Task | None = None
        self._sent: Portable | None = None
        self._held: list[Held] = []
        self._under_way: collections.deque[tuple[list[Held], Future[workers.Done]]] = collections.deque()

    def process(self, element, _time=beam.DoFn.TimestampParam, *args, **kwargs):  # type: ignore[no-untyped-def]
        # Beam would match annotations with the user's arguments.
        self._task = self._task or workers.Task(self._fn, args, kwargs, self._flat)
        self._held.append((element, _time))
        if len(self._held) < self._size:
            return None
        self._send(self._task)
        return self._collect(leave=2 * self._pool.count)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._task and self._held:
            self._send(self._task)
        yield from self._collect(leave=0)

    def _send(self, task: workers.Task) -> None:
        self._sent = self._sent or Portable(task)
        held, self._held = self._held, []
        self._under_way.append((held, self._pool.submit(self._sent, by_value([element for element, _ in held]))))

    def _collect(self, leave: int) -> Iterator[WindowedValue]:
        while len(self._under_way) > leave:
            held, future = self._under_way.popleft()
            done = future.result()
            self._size = max(1, done.next_size)
            yield from self._outputs(held, done.results())

    def _outputs(self, held: list[Held], results: Iterable[list[object]]) -> Iterator[WindowedValue]:
        for (_, time), outputs in zip(held, results, strict=True):
            for output in outputs:
                if isinstance(output, TimestampedValue):
                    yield GlobalWindows.windowed_value(output.value, output.timestamp)
                else:
                    yield GlobalWindows.windowed_value(output, time)
