"""Find the store that a path lies in, and call it with retries. Zip files are not seen into here."""

import functools
import importlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from transforms_lib.errors import InputError, StorageError
from transforms_lib.storage.base import File, Store, scheme

T = TypeVar("T")

_STORES = {  # scheme: module, class, extra
    "": ("local", "LocalStore", ""),
    "s3": ("s3", "S3Store", "aws"),
    "gs": ("gcs", "GcsStore", "gcp"),
}
_changes = [0]  # that this process has begun to make, in any store
_ahead = ContextVar[tuple[int, dict[tuple[str, str], "Future[Any]"]] | None]("ahead", default=None)
_connecting: defaultdict[int, threading.RLock] = defaultdict(threading.RLock)  # a finalizer may use a store meanwhile


def connect(path: str) -> None:
    """Load the store's client ahead of need, which takes half a second."""
    store_of(path)


def store_of(path: str) -> Store:
    process = os.getpid()  # neither a client's connections nor a held lock survive a fork
    with _connecting[process]:  # or each thread would build a client of its own
        return _connect(scheme(path), process)


@functools.cache
def _connect(name: str, process: int) -> Store:
    if name not in _STORES:
        raise InputError(f"{name}:// is not a store that shardwright knows. Use a local path, s3:// or gs://.")
    module_name, class_name, extra = _STORES[name]
    try:
        module = importlib.import_module(f"{__package__}.{module_name}")
    except ImportError as error:
        raise InputError(f"{name}:// needs shardwright's `{extra}` extra ({error}). Install it.") from error
    try:
        return getattr(module, class_name)()
    except Exception as error:  # each client has its own errors for missing credentials
        raise StorageError(f"Could not connect to {name}://: {error}") from error


def call(verb: str, path: str, action: Callable[[Store], T]) -> T:
    store = store_of(path)
    if verb not in ("read", "look up"):
        _changes[0] += 1
    with failures(verb, path):
        return store.retried(action, store)


@contextmanager
def failures(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except Exception as error:
        if store_of(path).is_failure(error):
            raise StorageError(f"Could not {verb} {path}: {error}") from error
        raise


def read(path: str, start: int, length: int | None) -> bytes:
    if not start and length is None and (answer := _recalled("read", path)):
        return answer.result()
    return call("read", path, lambda store: store.read(path, start, length))


def stat(path: str) -> File | None:
    if answer := _recalled("stat", path):
        return answer.result()
    try:
        return call("look up", path, lambda store: store.stat(path))
    except FileNotFoundError:
        return None


@contextmanager
def looking_ahead(*paths: str) -> Iterator[None]:
    """Look up and read these small objects all at once, for a short block that would ask about them one by one.

    The answers stand until the block ends, or this process changes anything in a store.
    """
    asks = {"stat": stat, "read": lambda path: read(path, 0, None)}
    with ThreadPoolExecutor(len(asks) * len(paths)) as threads:
        answers = {
            (verb, path): threads.submit(ask, path) for path in paths if scheme(path) for verb, ask in asks.items()
        }
        token = _ahead.set((_changes[0], answers))
        try:
            yield
        finally:
            _ahead.reset(token)


def _recalled(verb: str, path: str) -> "Future[Any] | None":
    changes, answers = _ahead.get() or (0, {})
    return answers.get((verb, path)) if answers and changes == _changes[0] else None
