"""Spreads a local run's work over processes. On a cluster the runner does that, and calls here run in place."""

import collections
import contextlib
import contextvars
import dataclasses
import pickle
import queue
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from transforms_lib.errors import ShardwrightError
from transforms_lib.parallel import parcels
from transforms_lib.parallel.process import DiedError, Listener, Process, by_value, import_for_good

T = TypeVar("T")
R = TypeVar("R")
# A batch is long enough to be worth its trip, and short enough that the last one keeps no core waiting.
_SECONDS, _BYTES, _ELEMENTS = 0.05, 1 << 20, 512


class Workers:
    """No processes: calls run in the caller."""

    count = 1
    _stopped = False

    def map(self, function: Callable[[T], R], items: Iterable[T], listener: Listener | None = None) -> Iterator[R]:
        """Results in order. `function` must be one that pickle can name, or a Portable."""
        for item in items:
            self._refuse_if_stopped()
            yield function(item)

    def submit(self, function: Callable[[T], R], item: T, listener: Listener | None = None) -> Future[R]:
        """`listener` hears what a worker process passes to `processes.report` meanwhile."""
        future: Future[R] = Future()
        future.set_result(function(item))
        return future

    def warm_up(self, module: str) -> None:
        """Start the processes, and have them import `module` while the caller does something else."""

    def stop(self) -> None:
        self._stopped = True

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise ShardwrightError("The run was stopped.")


class _Processes(Workers):
    def __init__(self, count: int, scratch: str) -> None:
        self.count = count
        self._threads = ThreadPoolExecutor(count)
        self._all = [Process(scratch) for _ in range(count)]
        self._idle: queue.SimpleQueue[Process] = queue.SimpleQueue()
        for process in self._all:
            self._idle.put(process)

    def map(self, function: Callable[[T], R], items: Iterable[T], listener: Listener | None = None) -> Iterator[R]:
        pending: collections.deque[Future[R]] = collections.deque()
        try:
            for item in items:
                pending.append(self.submit(function, item, listener))
                if len(pending) > 2 * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def submit(self, function: Callable[[T], R], item: T, listener: Listener | None = None) -> Future[R]:
        self._refuse_if_stopped()
        return self._threads.submit(self._call, function, item, listener)

    def warm_up(self, module: str) -> None:
        for _ in range(self.count):
            self.submit(import_for_good, module)

    def stop(self) -> None:
        super().stop()
        for process in self._all:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._all:
            process.close()

    def _call(self, function: Callable[[T], R], item: T, listener: Listener | None) -> R:
        process = self._idle.get()
        try:
            for _ in range(2):  # the second time in a new process
                self._refuse_if_stopped()
                with contextlib.suppress(DiedError):
                    return process.call(function, item, listener)
        finally:
            self._idle.put(process)
        raise ShardwrightError(
            "A worker process died twice over the same work, perhaps for lack of memory. "
            "Run the same command again to resume, with fewer --workers or a lower --max-pixels."
        )


_IN_PLACE = Workers()
_started: contextvars.ContextVar[Workers | None] = contextvars.ContextVar("workers", default=None)


def cpu_count() -> int:
    """Unlike the standard library's, it heeds a container's quota, past which more workers only cost memory."""
    import loky

    return loky.cpu_count()


def current() -> Workers:
    """Those of the run that this thread is in. A local run takes all its steps in the thread that started it."""
    return _started.get() or _IN_PLACE


@contextlib.contextmanager
def running(count: int | None = None) -> Iterator[Workers]:
    """Make `count` workers current, by default one for each core that this process may use, unless some are."""
    if started := _started.get():
        yield started
        return
    count = count or cpu_count()
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch, parcels.spilling_to(scratch):
        workers = _Processes(count, scratch) if count > 1 else Workers()
        token = _started.set(workers)
        try:
            yield workers
        finally:
            _started.reset(token)
            workers.stop()


class Done(NamedTuple):
    packed: bytes
    next_size: int  # the number of such elements that would make a good batch

    def results(self) -> list[list[object]]:
        return pickle.loads(self.packed)


@dataclasses.dataclass
class Task:
    function: Callable[..., Any]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    flat: bool

    def apply(self, elements: Iterable[object]) -> list[list[object]]:
        """The outputs of each element."""
        results = (self.function(element, *self.args, **self.kwargs) for element in elements)
        return [([] if result is None else list(result)) if self.flat else [result] for result in results]

    def __call__(self, batch: bytes) -> Done:
        started = time.perf_counter()
        results = self.apply(pickle.loads(batch))
        packed = by_value(results)
        fullness = max((time.perf_counter() - started) / _SECONDS, (len(batch) + len(packed)) / _BYTES)
        return Done(packed, min(_ELEMENTS, int(len(results) / max(fullness, 1 / 4))))
