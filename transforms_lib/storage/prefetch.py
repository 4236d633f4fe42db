"""Reads many files in order, and asks ahead for the next ones, so that no core waits for a store or a cold disk."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from transforms_lib import storage
from transforms_lib.storage.base import Asked, File, scheme

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS, _FILES, _BYTES = 32, 64, 64 << 20  # under way at once; and held, beyond the one that is next
_SMALL_BYTES = 1 << 20  # a larger object comes sooner if a thread reads it all the while
_ADVISED_BYTES = 1 << 20  # of each local file; within a longer one the system reads ahead by itself


def read_each(
    read: Callable[[File], R], files: Sequence[File | None], most: int = _ADVISED_BYTES
) -> Iterator[R | None]:
    """`most` is how many bytes of each file `read` needs, where that is only its start."""
    return map_ahead(lambda file: read(file) if file else None, files, files, most)


def read_contents(files: Sequence[File | None]) -> Iterator[bytes | None]:
    """None for one that is not there.

    A small object is asked for by this thread, and waits in its socket. A thread would cost more than the request.
    """
    if not any(file and scheme(file.path) for file in files):
        return map_ahead(_content, files, files)
    return _in_threads(_content, files, files, _ask)


def _content(file: File | None, asked: Asked = lambda: None) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):  # `storage.content` tells a missing image from a missing shard
        if content := asked():
            return content
    with contextlib.suppress(FileNotFoundError):
        return storage.content(file) if file else None
    return None


def _ask(file: File | None) -> Asked | None:
    asked = storage.ask(file) if file and file.size <= _SMALL_BYTES else None
    return functools.partial(_content, file, asked) if asked else None


def map_ahead(
    function: Callable[[T], R], items: Sequence[T], files: Sequence[File | None], most: int = _ADVISED_BYTES
) -> Iterator[R]:
    """`files` has the one that `function` reads for each item."""
    if any(file and scheme(file.path) for file in files):
        yield from _in_threads(function, items, files)
        return
    for start in range(-_FILES, len(items), _FILES):
        for file in filter(None, files[start + _FILES : start + 2 * _FILES]):
            _advise(file, most)
        yield from map(function, items[max(0, start) : start + _FILES])


def _advise(file: File, most: int) -> None:
    with contextlib.suppress(OSError, AttributeError):  # the read will report a fault, and not every system has this
        descriptor = os.open(file.path, os.O_RDONLY)
        try:
            os.posix_fadvise(descriptor, file.offset or 0, max(1, min(file.size, most)), os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def _in_threads(
    function: Callable[[T], R],
    items: Sequence[T],
    files: Sequence[File | None],
    start: Callable[[T], Callable[[], R] | None] = lambda _: None,
) -> Iterator[R]:
    """`start` may begin an item without a thread, and then gives what waits for its result."""
    asked: collections.deque[tuple[Callable[[], R], int]] = collections.deque()
    threads, held = ThreadPoolExecutor(_REQUESTS), 0
    try:
        for item, file in zip(items, files, strict=True):
            asked.append((start(item) or threads.submit(function, item).result, file.size if file else 0))
            held += asked[-1][1]
            while len(asked) > _FILES or (held > _BYTES and len(asked) > 1):
                wait, size = asked.popleft()
                held -= size
                yield wait()
        yield from (wait() for wait, _ in asked)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
