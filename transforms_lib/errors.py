"""The errors that a user is meant to read, each with the exit code that the command gives it."""

import contextlib
from collections.abc import Iterable, Iterator


class ShardwrightError(Exception):
    """The run failed, though its input was usable."""

    exit_code = 1


class StorageError(ShardwrightError):
    """A disk or an object store kept failing. This says nothing about the file, so it is never a drop."""


class InputError(ShardwrightError, ValueError):
    """Bad usage or unusable input. The message gives the file, the cause and the remedy."""

    exit_code = 2


class TooLargeError(InputError):
    """Input past a limit, which no reader may take for a file of another format."""


@contextlib.contextmanager
def peeking() -> Iterator[None]:
    """Around a look at a file that may be of any format, or damaged."""
    try:
        yield
    except TooLargeError:
        raise
    except (ValueError, FileNotFoundError):
        pass


class TooManyDroppedError(ShardwrightError):
    """More images were unusable than `max_dropped` allows."""

    exit_code = 3


class ScoreTooLowError(ShardwrightError):
    """A figure is below its `fail_under`, or a model is worse. `metrics` is what would have been returned."""

    exit_code = 4

    def __init__(self, message: str, metrics: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.metrics = metrics or {}


class UnusableImageError(Exception):
    """One image can't be written. It goes to the ledger, and the run goes on."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


def some_of(names: Iterable[str], shown: int = 3, count: int | None = None) -> str:
    """For a message: the first few, and how many more there are, of `count` where `names` are not all."""
    listed = tuple(names)
    more = max(count or 0, len(listed)) - len(listed[:shown])
    return ", ".join(listed[:shown]) + f" and {more:,} more" * bool(more)
