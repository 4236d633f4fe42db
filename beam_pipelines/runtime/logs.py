"""Keeps out of the terminal what Beam logs about our runs and a user need not read."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

from transforms_lib import errors

# The portable runners log a job's messages on the root logger.
_CLUSTER_LOGGERS = ("", "apache_beam.runners.dataflow.dataflow_runner", "apache_beam.runners.portability.stager")
_in_local_run = contextvars.ContextVar("in_local_run", default=False)


@contextlib.contextmanager
def quiet_locally() -> Iterator[None]:
    """Beam logs the traceback of each error that it then raises. A logger's level would silence other threads too."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("apache_beam."):
            logging.getLogger(name).addFilter(_is_from_elsewhere)
    logging.root.addFilter(_is_not_about_metering)
    token = _in_local_run.set(True)
    try:
        yield
    finally:
        _in_local_run.reset(token)


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    return not _in_local_run.get()


def _is_not_about_metering(record: logging.LogRecord) -> bool:
    """Without SciPy, RunInference says that it can't measure a model's memory, which no local run reports."""
    return _is_from_elsewhere(record) or record.funcName != "_get_current_process_memory_in_bytes"


@contextlib.contextmanager
def quiet_about_clusters() -> Iterator[None]:
    loggers, own_filter = [logging.getLogger(name) for name in _CLUSTER_LOGGERS], _WorthReading()
    for logger in loggers:
        logger.addFilter(own_filter)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(own_filter)


class _WorthReading(logging.Filter):
    """A fault of the input comes back as one message, and our wheel is pure Python.

    A runner's records have nothing but text to go by. If it changes, more is shown, and nothing else happens.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_our_fault = f"\n{errors.__name__}." in message  # the last line of a traceback
        is_our_wheel = "binary-compatible" in message and "/shardwright-" in message
        return not (is_our_fault or is_our_wheel)
