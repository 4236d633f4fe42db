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
import subprocess
import sys
import threading
import time
import traceback
import types
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from transforms_lib.errors import ShardwrightError

T = TypeVar("T")
R = TypeVar("R")

_REPLY_PIPE_BYTES = 256 << 10


class Portable:
    """Any function, a lambda or one of `__main__` too. It goes to each process once, however much it holds."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.key, self.pickled, self._function = uuid.uuid4().hex, by_value(function), function

    def __call__(self, item: Any) -> Any:
        return self._function(item)


_received: dict[str, Callable[[Any], Any]] = {}  # in a worker


def _call_portable(key: str, pickled: bytes | None, item: Any) -> Any:
    if pickled:
        _received[key] = pickle.loads(pickled)
    return _received[key](item)


def by_value(value: object) -> bytes:
    """A pickle that holds any function or class of `__main__` or a notebook that it needs."""
    import cloudpickle  # here, since most workers never need it

    class Pickler(cloudpickle.Pickler):
        # cloudpickle would erase the file's name, which a traceback needs.
        dispatch_table = collections.ChainMap({types.CodeType: _reduce_code}, cloudpickle.Pickler.dispatch_table)  # noqa: RUF012

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _reduce_code(code: types.CodeType) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
    return marshal.loads, (marshal.dumps(code),)


class DiedError(Exception):
    pass


class Process:
    def __init__(self) -> None:
        self._child: Any = None
        self._portables: set[str] = set()  # the keys of those that the child has

    def call(self, function: Callable[[T], R], item: T) -> R:
        if not isinstance(function, Portable):
            return self._call(function, item)
        pickled = None if function.key in self._portables else function.pickled
        result = self._call(functools.partial(_call_portable, function.key, pickled), item)
        self._portables.add(function.key)
        return result

    def _call(self, function: Callable[[T], R], item: T) -> R:
        self._child = self._child or _start_child()
        try:
            pickle.dump((function, item), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            result, error = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            raise DiedError from None
        if error:
            raise pickle.loads(error)
        return result

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child, self._portables = self._child, None, set()
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def _start_child() -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({os.getpid()})"],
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


def _exit_with(parent: int) -> None:
    """A busy worker is not reading its pipe, and would not notice that it has closed."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve(parent: int) -> None:
    """The life of a worker process."""
    if os.name == "posix":  # elsewhere an orphan keeps its parent's id
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print must not land among the replies
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has gone
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            reply: tuple[Any, bytes | None]
            try:
                reply = function(item), None
            except ShardwrightError as error:
                reply = None, by_value(error)
            except Exception:
                reply = None, pickle.dumps(RuntimeError(traceback.format_exc()))
            sys.stdout.flush()  # a worker's end is a kill, which would lose what a user's function printed
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    os._exit(0)
