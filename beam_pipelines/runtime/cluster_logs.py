"""Keeps out of the terminal what Beam logs about a cluster's job and a user need not read."""

import contextlib
import logging
from collections.abc import Iterator

from transforms_lib import errors

# The portable runners log a job's messages on the root logger.
_LOGGERS = ("", "apache_beam.runners.dataflow.dataflow_runner", "apache_beam.runners.portability.stager")


@contextlib.contextmanager
def filtered() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    for logger in loggers:
        logger.addFilter(_is_worth_reading)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(_is_worth_reading)


def _is_worth_reading(record: logging.LogRecord) -> bool:
    """A fault of the input comes back as one message, and our wheel is pure Python."""
    message = record.getMessage()
    is_our_fault = "Traceback" in message and f"\n{errors.__name__}." in message
    is_our_wheel = "binary-compatible" in message and "/shardwright-" in message
    return not (is_our_fault or is_our_wheel)
