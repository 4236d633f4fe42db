"""Runs a pipeline: here by default, or on the runner that the pipeline options name."""

import contextlib
import logging
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from beam_pipelines.runtime import clusters
from beam_pipelines.runtime.faults import IN_MEMORY, Mailbox, MailboxOptions
from beam_pipelines.runtime.locality import InProcessPipeline
from transforms_lib import storage
from transforms_lib import workers as local_workers
from transforms_lib.errors import InputError, ShardwrightError

Options: TypeAlias = Sequence[str] | PipelineOptions | None
_LOCAL_NAMES = ("", "direct", "switchingdirect", "fnapi")


class _Options(PipelineOptions):
    """Keeps its views. Beam asks for hundreds and builds a parser for each, which is a third of a small run."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})  # they all share this object's values
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def parse_options(options: Options) -> PipelineOptions:
    try:
        parsed = options if isinstance(options, PipelineOptions) else _Options(list(options or ()))
        parsed.view_as(StandardOptions)
    except SystemExit:  # argparse has said why
        raise InputError(f"Beam can't read the pipeline options {options}. Correct them.") from None
    return parsed


def is_local(options: PipelineOptions) -> bool:
    """DirectRunner counts, and is replaced by what it falls back to, because it would first download Prism."""
    runner = options.view_as(StandardOptions).runner or ""
    return runner.rpartition(".")[2].lower().removesuffix("runner") in _LOCAL_NAMES


@contextlib.contextmanager
def pipeline(options: Options = None, *, workers: int | None = None) -> Iterator[beam.Pipeline]:
    """Like `with beam.Pipeline() as p`, with the defaults of the command: offline, and on every core."""
    with _prepared(parse_options(options), workers, ()) as prepared:
        yield prepared
        prepared.run().wait_until_finish()


def run(
    build: Callable[[beam.Pipeline], object],
    options: PipelineOptions,
    *,
    state_folder: str | None,
    workers: int | None = None,
    wait: bool = True,
    extras: Sequence[str] = (),
) -> dict[str, Any]:
    """Build and run a pipeline, and return what it sent to its Mailbox, or raise the fault that it left there.

    On a cluster the mailbox is a file in `state_folder`, or in the job's temporary location if that is None.
    """
    with contextlib.ExitStack() as stack:
        address = IN_MEMORY + uuid.uuid4().hex
        if not is_local(options):
            folder = state_folder or options.view_as(GoogleCloudOptions).temp_location
            folder = folder or stack.enter_context(tempfile.TemporaryDirectory())
            address = storage.join(folder, f"outcome-{uuid.uuid4().hex}.json")
        options.view_as(MailboxOptions).shardwright_mailbox = address
        prepared = stack.enter_context(_prepared(options, workers, extras))
        build(prepared)
        try:
            result = prepared.run()
            if not is_local(options) and (not wait or _is_only_built(options)):
                return {"submitted": not _is_only_built(options), "job_id": _job_id(result), "outcome": address}
            state = _wait(result)
        except Exception as error:
            _raise_if_interrupted(error)
            Mailbox(address).collect()
            if is_local(options):
                raise  # a bug, whose traceback is wanted
            cause = str(error).strip().rpartition("\n")[2]  # the runner has logged the tracebacks above it
            raise ShardwrightError(f"The job failed: {cause}") from error
        outcome = Mailbox(address).collect()
        if outcome is None:
            raise ShardwrightError(f"The job ended as {state} with no result. Can its workers write to {address}?")
        return outcome


@contextlib.contextmanager
def _prepared(options: PipelineOptions, workers: int | None, extras: Sequence[str]) -> Iterator[beam.Pipeline]:
    if is_local(options):
        # Beam's own parallel modes listen on every interface and hang when a worker dies. Ours take their place.
        direct = options.view_as(DirectOptions)
        workers = workers or (direct.direct_num_workers if direct.direct_num_workers > 1 else None)
        direct.direct_num_workers, direct.direct_running_mode = 1, "in_memory"
        with local_workers.running(workers), _quiet("apache_beam"):
            yield InProcessPipeline(FnApiRunner(), options)
        return
    with clusters.prepared(options, extras=extras):
        try:
            remote = beam.Pipeline(options=options)
        except ValueError as error:
            raise InputError(f"Beam refuses the pipeline options: {error}") from None
        yield remote


def _raise_if_interrupted(error: BaseException | None) -> None:
    """Beam reports a Ctrl-C that lands in a local step as that step's failure."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            raise error from None
        error = error.__context__


def _is_only_built(options: PipelineOptions) -> bool:
    """Dataflow's --dry_run and --template_location build a job and start none."""
    given = options.get_all_options(drop_default=True)
    return bool(given.get("dry_run") or given.get("template_location"))


def _job_id(result: Any) -> str | None:
    return result.job_id() if getattr(result, "has_job", False) else getattr(result, "_job_id", None)


def _wait(result: Any) -> str:
    try:
        return result.wait_until_finish()
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):
            result.cancel()
        raise


@contextlib.contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Beam logs the traceback of each error that it then raises."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
