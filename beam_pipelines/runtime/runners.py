"""Runs a pipeline: here by default, or on the runner that the pipeline options name."""

import contextlib
import copy
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineResult

from beam_pipelines.runtime import clusters, logs
from beam_pipelines.runtime.locality import InProcessPipeline
from beam_pipelines.runtime.outcome import JobOutcome, as_raised, guard_steps, innermost_cause
from transforms_lib import storage
from transforms_lib.errors import InputError, ShardwrightError
from transforms_lib.json_values import Json
from transforms_lib.parallel import workers as local_workers

Options: TypeAlias = Sequence[str] | PipelineOptions | None
_LOCAL_NAMES = ("", "direct", "switchingdirect", "fnapi")


class _Options(PipelineOptions):
    """Keeps its views. Beam asks for hundreds and builds a parser for each, which is a third of a small run."""

    def view_as(self, cls: type[PipelineOptions]) -> PipelineOptions:
        views = self.__dict__.setdefault("_views", {})  # they all share this object's values
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def parse_options(options: Options) -> PipelineOptions:
    """The run's own, to complete. Those that were given may be another run's too."""
    try:
        parsed = copy.deepcopy(options) if isinstance(options, PipelineOptions) else _Options(list(options or ()))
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
    """Like `with beam.Pipeline() as p`, with the defaults of the command: offline, and a worker for each core.

    A ShardwrightError that a step raises is raised here, from any runner.
    """
    parsed = parse_options(options)
    with _outcome(parsed, None) as outcome, _prepared(parsed, workers, ()) as prepared:
        yield prepared
        with _raising_faults(outcome):
            _wait(_start(prepared, parsed, outcome))
        outcome.collect()  # a fault that a retry overcame


def run(
    build: Callable[[beam.Pipeline], beam.PCollection],
    options: PipelineOptions,
    *,
    state_folder: str | None,
    workers: int | None = None,
    wait: bool = True,
    extras: Sequence[str] = (),
) -> Json:
    """Build and run a pipeline. Return the one element of what `build` returns, as JSON, or raise a step's fault.

    On a cluster these come back through a file in `state_folder`, or in the job's temporary location if that is None.
    """
    if not (wait or is_local(options)):
        clusters.refuse_leaving(options)
    with _outcome(options, state_folder) as outcome, _prepared(options, workers, extras) as prepared:
        build(prepared) | "Report" >> beam.Map(outcome.succeed)
        with _raising_faults(outcome, briefly=not is_local(options)):
            job = _start(prepared, options, outcome)
            if not is_local(options) and (not wait or _is_only_built(options)):
                return {"submitted": not _is_only_built(options), "job_id": _job_id(job), "outcome": outcome.path}
            state = _wait(job)
        result = outcome.collect()
        if isinstance(result, ShardwrightError):
            raise result
        if result is None:
            raise ShardwrightError(f"The job ended as {state} with no result. Can its workers write to {outcome.path}?")
        return result


@contextlib.contextmanager
def _outcome(options: PipelineOptions, folder: str | None) -> Iterator[JobOutcome]:
    shared = None if is_local(options) else folder or options.view_as(GoogleCloudOptions).temp_location
    with tempfile.TemporaryDirectory(prefix="shardwright-") as here:
        yield JobOutcome(storage.join(shared or here, f"outcome-{uuid.uuid4().hex}.json"))


@contextlib.contextmanager
def _prepared(options: PipelineOptions, workers: int | None, extras: Sequence[str]) -> Iterator[beam.Pipeline]:
    if is_local(options):
        # Beam's own parallel modes listen on every interface and hang when a worker dies. Ours take their place.
        direct = options.view_as(DirectOptions)
        workers = workers or (direct.direct_num_workers if direct.direct_num_workers > 1 else None)
        direct.direct_num_workers, direct.direct_running_mode = 1, "in_memory"
        with local_workers.running(workers), logs.quiet_locally():
            yield InProcessPipeline(FnApiRunner(), options)
        return
    with clusters.prepared(options, extras=extras):
        try:
            remote = beam.Pipeline(options=options)
        except ValueError as error:
            raise InputError(f"Beam refuses the pipeline options: {error}") from None
        yield remote


def _start(prepared: beam.Pipeline, options: PipelineOptions, outcome: JobOutcome) -> PipelineResult:
    if not is_local(options):
        guard_steps(prepared, outcome)
    return prepared.run()


@contextlib.contextmanager
def _raising_faults(outcome: JobOutcome, briefly: bool = False) -> Iterator[None]:
    """Any other failure is a bug. It keeps its traceback unless `briefly`, for when the runner has logged that."""
    try:
        yield
    except Exception as error:
        _raise_if_interrupted(error)
        if isinstance(fault := outcome.collect() or as_raised(error), ShardwrightError):
            raise fault from None
        if briefly:
            raise ShardwrightError(f"The job failed: {innermost_cause(error)}") from error
        raise


def _raise_if_interrupted(error: BaseException | None) -> None:
    """Beam reports a Ctrl-C that lands in a local step as that step's failure."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            raise error from None
        error = error.__context__


def _is_only_built(options: PipelineOptions) -> bool:
    """Dataflow's --dry_run and --template_location, and the others' --output_executable_path, start no job."""
    given = options.get_all_options(drop_default=True)
    return any(map(given.get, ("dry_run", "template_location", "output_executable_path")))


def _job_id(job: PipelineResult) -> str | None:
    """Only Dataflow's result offers it. The portable runners keep theirs in a private attribute."""
    return job.job_id() if getattr(job, "has_job", False) else getattr(job, "_job_id", None)


def _wait(job: PipelineResult) -> str:
    try:
        return job.wait_until_finish()
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):
            job.cancel()
        raise
