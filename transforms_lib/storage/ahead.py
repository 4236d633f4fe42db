"""Reads many files in order. From an object store it asks ahead, as a request takes ten times as long as a resize."""

import collections
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from transforms_lib.storage.base import File
from transforms_lib.storage.paths import scheme

T = TypeVar("T")

_REQUESTS, _FILES, _BYTES = 32, 64, 64 << 20  # under way at once; and held, beyond the one that is next


def read_each(read: Callable[[File], T], files: Sequence[File | None]) -> Iterator[T | None]:
    if any(file and scheme(file.path) for file in files):
        return _ahead(read, files)
    return (read(file) if file else None for file in files)


def _ahead(read: Callable[[File], T], files: Sequence[File | None]) -> Iterator[T | None]:
    asked: collections.deque[tuple[Future[T] | None, int]] = collections.deque()
    threads, held = ThreadPoolExecutor(_REQUESTS), 0
    try:
        for file in files:
            asked.append((threads.submit(read, file), file.size) if file else (None, 0))
            held += asked[-1][1]
            while len(asked) > _FILES or (held > _BYTES and len(asked) > 1):
                answer, size = asked.popleft()
                held -= size
                yield answer.result() if answer else None
        yield from (answer.result() if answer else None for answer, _ in asked)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
