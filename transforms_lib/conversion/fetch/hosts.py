"""Limits on one host: so many downloads at a time on this machine, and none while it asks for a pause."""

import asyncio
import contextlib
import fcntl
import functools
import hashlib
import itertools
import os
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator

from transforms_lib.errors import StorageError

_TRY = fcntl.LOCK_EX | fcntl.LOCK_NB
_POLL_SECONDS = 0.01
_FIRST_SLOTS = 8  # of a host in one process. It gets another for each download that it answers
_MOST_SLOTS = 1 << 16
_SLOTS_TRIED = 16
_ADMITTED_A_SLOT = 4
_FAILURES, _SILENCE = 64, 60  # so many downloads in a row, over so many seconds, show that a host is down


class _Slots:
    """Each is a lock on one byte of an empty file, which the machine's processes share and a dead one lets go of."""

    def __init__(self) -> None:
        path = os.path.join(tempfile.gettempdir(), f"shardwright-hosts-{os.getuid()}")
        try:
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            raise StorageError(f"Could not open {path}: {error}. Set TMPDIR to another folder.") from error
        self._held: set[int] = set()  # since a process's own locks do not keep it out

    def take(self, slots: Iterable[int]) -> int | None:
        with _threads:
            slot = next((slot for slot in slots if slot not in self._held and self._lock(slot, _TRY)), None)
            self._held.update(() if slot is None else [slot])
        return slot

    def release(self, slot: int) -> None:
        with _threads:
            self._lock(slot, fcntl.LOCK_UN)
            self._held.remove(slot)

    def _lock(self, slot: int, operation: int) -> bool:
        try:
            fcntl.lockf(self._file, operation, 1, slot)
        except OSError as error:  # on a file system that has no locks, the limit holds for each process
            return not isinstance(error, BlockingIOError | PermissionError)
        return True


_threads = threading.Lock()
_slots_of_process = functools.cache(_Slots)


class Host:
    def __init__(self, name: str, most: int, under_way: asyncio.Semaphore) -> None:
        """`under_way` limits the downloads from all hosts together."""
        first = _MOST_SLOTS * int.from_bytes(hashlib.blake2b(name.encode(), digest_size=5).digest())
        self._all_slots, self._released = itertools.cycle(range(first, first + min(most, _MOST_SLOTS))), list[int]()
        self._under_way = under_way
        self._free, self._queue = asyncio.Semaphore(min(most, _FIRST_SLOTS)), asyncio.Lock()
        self._slots_to_earn = most - _FIRST_SLOTS
        self.admitted = asyncio.Semaphore(_ADMITTED_A_SLOT * most)  # held over retries, which so come early
        self._paused_until, self._failing_since, self._failures = 0.0, 0.0, 0
        with _threads:
            self._slots = _slots_of_process()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._free:
            slot = await self._wait_for_slot()
            try:
                yield
            finally:
                self._slots.release(slot)
                self._released.append(slot)
                self._under_way.release()

    async def _wait_for_slot(self) -> int:
        async with self._queue:
            while True:
                await self._under_way.acquire()
                pause = self._paused_until - time.monotonic()
                if pause <= 0 and (slot := self._slots.take(self._likely_slots())) is not None:
                    return slot
                self._under_way.release()
                await asyncio.sleep(max(pause, _POLL_SECONDS))

    def _likely_slots(self) -> Iterator[int]:
        """Trying them all would cost more than a download."""
        while self._released:
            yield self._released.pop()
        yield from itertools.islice(self._all_slots, _SLOTS_TRIED)

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def count(self, has_failed: bool) -> None:
        """One download, once its retries are over."""
        self._failures = self._failures + 1 if has_failed else 0
        if not has_failed and self._slots_to_earn > 0:
            self._slots_to_earn -= 1
            self._free.release()
        if self._failures == 1:
            self._failing_since = time.monotonic()

    @property
    def is_down(self) -> bool:
        return self._failures >= _FAILURES and time.monotonic() - self._failing_since > _SILENCE
