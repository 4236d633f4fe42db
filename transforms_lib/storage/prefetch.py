"""Reads many files in order, and asks ahead for the next ones, so that no core waits for a store or a cold disk."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from transforms_lib.storage.base import File, scheme

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS, _FILES, _BYTES = 32, 64, 64 << 20  # under way at once; and held, beyond the one that is next
_ADVISED_BYTES = 1 << 20  # of each local file; within a longer one the system reads ahead by itself


def read_each(
    read: Callable[[File], R], files: Sequence[File | None], most: int = _ADVISED_BYTES
) -> Iterator[R | None]:
    """`most` is how many bytes of each file `read` needs, where that is only its start."""
    return map_ahead(lambda file: read(file) if file else None, files, files, most)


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


def _in_threads(function: Callable[[T], R], items: Sequence[T], files: Sequence[File | None]) -> Iterator[R]:
    asked: collections.deque[tuple[Future[R], int]] = collections.deque()
    threads, held = ThreadPoolExecutor(_REQUESTS), 0
    try:
        for item, file in zip(items, files, strict=True):
            asked.append((threads.submit(function, item), file.size if file else 0))
            held += asked[-1][1]
            while len(asked) > _FILES or (held > _BYTES and len(asked) > 1):
                answer, size = asked.popleft()
                held -= size
                yield answer.result()
        yield from (answer.result() for answer, _ in asked)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
