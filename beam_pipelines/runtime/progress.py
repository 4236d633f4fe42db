"""How far a local run has come: a bar on a terminal, and plain lines in a log."""

import contextlib
import contextvars
import datetime
import sys
import threading
import time
from collections.abc import Iterator

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Shows nothing. On a cluster, the runner's own pages show the Beam metrics instead."""

    def start(self, total: int, what: str = "images") -> None: ...

    def advance(self, images: int) -> None: ...

    def close(self) -> None: ...


class _Lines(Progress):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total = self._done = 0
        self._what = "images"
        self._started = self._last = time.monotonic()

    def start(self, total: int, what: str = "images") -> None:
        self._total, self._done, self._what = total, 0, what
        self._started = self._last = time.monotonic()
        self._say(f"{total:,} {what} to go")

    def advance(self, images: int) -> None:
        with self._lock:
            self._done += images
            now = time.monotonic()
            if images and (now - self._last >= _SECONDS_BETWEEN_LINES or self._done == self._total):
                self._last, rate = now, self._done / (now - self._started)
                left = datetime.timedelta(seconds=round(max(0, self._total - self._done) / rate))
                self._say(f"{self._done:,} of {self._total:,} {self._what}, {rate:,.0f} a second, {left} left")

    def _say(self, line: str) -> None:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), line, file=sys.stderr, flush=True)


class _Bar(Progress):
    def __init__(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            "{task.fields[rate]}",
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("Reading", total=None, rate="")
        self._bar.start()

    def start(self, total: int, what: str = "images") -> None:
        self._bar.reset(self._task, total=total, description=what.capitalize(), rate="")

    def advance(self, images: int) -> None:
        speed = self._bar.tasks[0].speed
        self._bar.update(self._task, advance=images, rate=f"{speed:,.0f}/s" if speed else "")

    def close(self) -> None:
        self._bar.stop()


_HIDDEN = Progress()
_current = contextvars.ContextVar("progress", default=_HIDDEN)


def current() -> Progress:
    """That of the run which this thread is in."""
    return _current.get()


@contextlib.contextmanager
def shown() -> Iterator[None]:
    token = _current.set(_Bar() if sys.stderr.isatty() else _Lines())
    try:
        yield
    finally:
        current().close()
        _current.reset(token)
