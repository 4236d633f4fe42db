"""One worker process, from both ends.

Each has pipes of its own. A dead one therefore shows at once, where a shared queue would hang on half
a message, and they all exit with the parent however that ends.
"""

import collections
import contextlib
import functools
import gc
import importlib
import io
import marshal
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
import traceback
import types
import uuid
from collections.abc import Callable
from typing import IO, Any, TypeVar

from transforms_lib.errors import ShardwrightError
from transforms_lib.parallel import parcels

T = TypeVar("T")
R = TypeVar("R")
Listener = Callable[[Any], object]

_REPLY_PIPE_BYTES = 256 << 10
_CACHED_FUNCTION = type(functools.cache(len))


class Portable:
    """Any function, a lambda or one of `__main__` too. It goes to each process once, however much it holds."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.key, self.pickled, self._function = uuid.uuid4().hex, by_value(function), function

    def __call__(self, item: Any) -> Any:
        return self._function(item)


_received: dict[str, Callable[[object], object]] = {}  # in a worker


def _call_portable(key: str, pickled: bytes | None, item: object) -> Any:
    if pickled:
        _received[key] = pickle.loads(pickled)
    return _received[key](item)


def by_value(value: object) -> bytes:
    """A pickle that holds any function or class of `__main__` or a notebook that it needs."""
    import cloudpickle  # here, since most workers never need it

    class Pickler(cloudpickle.Pickler):
        # cloudpickle would erase the file's name, which a traceback needs.
        dispatch_table = collections.ChainMap({types.CodeType: _reduce_code}, cloudpickle.Pickler.dispatch_table)  # noqa: RUF012

        def reducer_override(self, value: object) -> object:
            """A cached function pickles as its name alone, which a worker can't find in `__main__`."""
            if isinstance(value, _CACHED_FUNCTION) and (value.__module__ == "__main__" or "<" in value.__qualname__):
                return _cached, (value.__wrapped__, value.cache_parameters())
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _cached(function: Callable[..., R], parameters: dict[str, Any]) -> Callable[..., R]:
    return functools.lru_cache(**parameters)(function)


def _reduce_code(code: types.CodeType) -> tuple[Callable[[bytes], object], tuple[bytes]]:
    return marshal.loads, (marshal.dumps(code),)


class DiedError(Exception):
    pass


class Process:
    def __init__(self, scratch: str) -> None:
        self._child: Any = None
        self._scratch = scratch  # the run's temporary folder
        self._portables: set[str] = set()  # the keys of those that the child has

    def call(self, function: Callable[[T], R], item: T, listener: Listener | None = None) -> R:
        if not isinstance(function, Portable):
            return self._call(function, item, listener)
        pickled = None if function.key in self._portables else function.pickled
        result = self._call(functools.partial(_call_portable, function.key, pickled), item, listener)
        self._portables.add(function.key)
        return result

    def _call(self, function: Callable[[T], R], item: T, listener: Listener | None) -> R:
        self._child = self._child or _start_child(self._scratch)
        try:
            pickle.dump((function, item), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            while (reply := pickle.load(self._child.stdout))[0] == "report":
                if listener:
                    listener(reply[1])
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            raise DiedError from None
        kind, value = reply
        if kind == "error":
            raise pickle.loads(value)
        return value

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child, self._portables = self._child, None, set()
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def _start_child(scratch: str) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({os.getpid()}, {scratch!a})"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C is for the parent, which stops them
    )
    if sys.platform == "linux" and child.stdout:
        with contextlib.suppress(ImportError, OSError):  # a user's pipes have a quota, and a small one only costs time
            import fcntl

            fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, _REPLY_PIPE_BYTES)
    return child


def import_for_good(module: str) -> None:
    importlib.import_module(module)
    gc.freeze()


def report(value: object) -> None:
    """In a worker process: pass this to the listener of the call that is under way."""
    _reply("report", value)


def _reply(kind: str, value: object) -> None:
    pickle.dump((kind, value), _replies(), pickle.HIGHEST_PROTOCOL)
    _replies().flush()


@functools.cache
def _replies() -> IO[bytes]:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print must not land among the replies
    return replies


def _exit_with(parent: int, scratch: str) -> None:
    """A busy worker is not reading its pipe, and would not notice that it has closed."""
    while os.getppid() == parent:
        time.sleep(0.2)
    _exit(scratch)


def _exit(scratch: str) -> None:
    """The parent has been killed, since otherwise it kills its workers first."""
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def serve(parent: int, scratch: str) -> None:
    """The life of a worker process."""
    if os.name == "posix":  # elsewhere an orphan keeps its parent's id
        threading.Thread(target=_exit_with, args=(parent, scratch), daemon=True).start()
    _replies()
    gc.set_threshold(200_000, 50, 100)  # annotations are millions of objects and next to no cycles
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), parcels.spilling_to(scratch):
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            reply: tuple[str, object]
            try:
                reply = "result", function(item)
            except ShardwrightError as error:
                reply = "error", by_value(error)
            except Exception:
                reply = "error", pickle.dumps(RuntimeError(traceback.format_exc()))
            sys.stdout.flush()  # a worker's end is a kill, which would lose what a user's function printed
            _reply(*reply)
    _exit(scratch)
