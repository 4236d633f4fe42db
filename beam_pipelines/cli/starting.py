"""A quick start for a command that runs a pipeline. Loading Beam is most of a small run."""

import contextlib
import importlib
import logging
import sys
from collections.abc import Iterator

from beam_pipelines.runtime import progress

# Beam loads a connector for each of these that is installed, which doubles its time. It requires none of them.
_UNUSED_CLOUDS = ("boto3", "botocore", "google.cloud", "google.auth", "google.api_core", "apitools")
_UNUSED_LOCALLY = ("pandas", "pyarrow", "bson", *_UNUSED_CLOUDS)
_UNUSED_BY_INFERENCE = ("apache_beam.ml.inference.model_manager",)  # it loads SciPy


@contextlib.contextmanager
def starting(pipeline_options: list[str], worker_count: int | None, worker_module: str | None) -> Iterator[None]:
    """Show progress and, for a plain local run, have the workers load their module while this process loads Beam."""
    from transforms_lib.parallel import workers

    with contextlib.ExitStack() as stack:
        stack.enter_context(progress.shown())
        if worker_module and not pipeline_options:
            stack.enter_context(workers.running(worker_count)).warm_up(worker_module)
        if not pipeline_options:
            stack.enter_context(_hidden(_UNUSED_BY_INFERENCE))
        _load_beam(hiding=() if pipeline_options else _UNUSED_LOCALLY)
        yield


def _load_beam(hiding: tuple[str, ...]) -> None:
    logging.disable(logging.WARNING)  # it warns of the BigQuery client that it lacks
    try:
        with _hidden(hiding):
            importlib.import_module("apache_beam")
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _hidden(modules: tuple[str, ...]) -> Iterator[None]:
    """Only a command may hide packages: in a user's process, their own pipeline might want them."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
