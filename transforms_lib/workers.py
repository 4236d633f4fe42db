"""Spreads a local run's work over processes. On a cluster the runner does that, and calls here run in place.

Each process has pipes of its own. A dead one therefore shows at once, where a shared queue would
hang on half a message, and they all exit with the parent however that ends.
"""

import collections
import contextlib
import contextvars
import fcntl
import gc
import importlib
import os
import pickle
import queue
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from transforms_lib.errors import ShardwrightError

T = TypeVar("T")
R = TypeVar("R")

_REPLY_PIPE_BYTES = 256 << 10


class Workers:
    """No processes: calls run in the caller."""

    count = 1
    _stopped = False

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order. `function` must be one that pickle can name."""
        for item in items:
            self._refuse_if_stopped()
            yield function(item)

    def map_batches(self, function: Callable[[Sequence[T]], list[R]], items: Sequence[T], size: int) -> list[R]:
        """Spread only what fills more than one batch, since less is not worth the trip."""
        if len(items) <= size:
            return function(items)
        batches = (items[start : start + size] for start in range(0, len(items), size))
        return [result for results in self.map(function, batches) for result in results]

    def warm_up(self, module: str) -> None:
        """Start the processes, and have them import `module` while the caller does something else."""

    def stop(self) -> None:
        self._stopped = True

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise ShardwrightError("The run was stopped.")


class _Processes(Workers):
    def __init__(self, count: int) -> None:
        self.count = count
        self._threads = ThreadPoolExecutor(count)
        self._all = [_Process() for _ in range(count)]
        self._idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()
        for process in self._all:
            self._idle.put(process)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        pending: collections.deque[Future[R]] = collections.deque()
        try:
            for item in items:
                self._refuse_if_stopped()
                pending.append(self._threads.submit(self._call, function, item))
                if len(pending) > 2 * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def warm_up(self, module: str) -> None:
        for _ in range(self.count):
            self._threads.submit(self._call, _import, module)

    def stop(self) -> None:
        super().stop()
        for process in self._all:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._all:
            process.close()

    def _call(self, function: Callable[[T], R], item: T) -> R:
        process = self._idle.get()
        try:
            for _ in range(2):  # the second time in a new process
                self._refuse_if_stopped()
                with contextlib.suppress(_DiedError):
                    return process.call(function, item)
        finally:
            self._idle.put(process)
        raise ShardwrightError(
            "A worker process died twice over the same work, perhaps for lack of memory. "
            "Run the same command again to resume, with fewer --workers or a lower --max-pixels."
        )


class _DiedError(Exception):
    pass


class _Process:
    _child: Any = None

    def call(self, function: Callable[[T], R], item: T) -> R:
        self._child = self._child or _start_child()
        try:
            pickle.dump((function, item), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            result, error = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            raise _DiedError from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def _start_child() -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C is for the parent, which stops them
    )
    if sys.platform == "linux" and child.stdout:
        with contextlib.suppress(OSError):  # a user's pipes have a quota, and a small one only costs time
            fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, _REPLY_PIPE_BYTES)
    return child


def _import(module: str) -> None:
    importlib.import_module(module)
    gc.freeze()


def serve() -> None:
    """The life of a worker process."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print must not land among the replies
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has gone
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            reply: tuple[Any, Exception | None]
            try:
                reply = function(item), None
            except ShardwrightError as error:
                reply = None, error
            except Exception:
                reply = None, RuntimeError(traceback.format_exc())
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    os._exit(0)


_IN_PLACE = Workers()
_started: contextvars.ContextVar[Workers | None] = contextvars.ContextVar("workers", default=None)


def current() -> Workers:
    """Those of the run that this thread is in. A local run takes all its steps in the thread that started it."""
    return _started.get() or _IN_PLACE


@contextlib.contextmanager
def running(count: int | None = None) -> Iterator[Workers]:
    """Make `count` workers current, by default one for each core that this process may use, unless some are."""
    if started := _started.get():
        yield started
        return
    if count is None:
        from loky import cpu_count  # which heeds affinity and a container's quota

        count = cpu_count()
    workers = _Processes(count) if count > 1 else Workers()
    token = _started.set(workers)
    try:
        yield workers
    finally:
        _started.reset(token)
        workers.stop()
