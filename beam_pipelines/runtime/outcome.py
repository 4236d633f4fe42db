"""How a job's result, or a fault in its input, reaches the launcher. No stage needs to know of it.

A stage is a plain function or DoFn. It raises a ShardwrightError for a fault, and the job's result is the one element
of the PCollection that the `build` given to `runners.run` returns.

A local run raises the fault itself. A cluster reports a traceback inside other tracebacks, and perhaps to no one, so
there `guard_steps` has each step first leave its fault in a small file, where the result goes too.
"""

import contextlib
import copy
import dataclasses
import functools
import inspect
import json
import re
import textwrap
import traceback
import types
from collections.abc import Callable, Iterator

import apache_beam as beam
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor

from transforms_lib import storage
from transforms_lib.errors import InputError, ShardwrightError, StorageError, TooManyDroppedError
from transforms_lib.json_values import Json

_ERRORS = {error.__name__: error for error in (StorageError, InputError, TooManyDroppedError, ShardwrightError)}
_GUARDED_METHODS = {
    beam.DoFn: ("setup", "start_bundle", "process", "process_batch", "finish_bundle"),
    beam.CombineFn: (
        "setup",
        "create_accumulator",
        "add_input",
        "add_inputs",
        "merge_accumulators",
        "compact",
        "extract_output",
    ),
}


@dataclasses.dataclass(frozen=True)
class JobOutcome:
    path: str

    def succeed(self, result: Json) -> None:
        storage.write(self.path, json.dumps({"exit_code": 0, "result": result}).encode())

    def fail(self, error: ShardwrightError) -> None:
        kind = next(name for name, known in _ERRORS.items() if isinstance(error, known))
        content = json.dumps({"exit_code": error.exit_code, "kind": kind, "error": str(error)})
        with contextlib.suppress(ShardwrightError):  # the store may be the very fault
            storage.write(self.path, content.encode())

    def collect(self) -> Json | ShardwrightError | None:
        """Remove the file, and give the result or the fault in it. None if the job left nothing."""
        if not storage.stat(self.path):
            return None
        content = json.loads(storage.read(self.path))
        storage.delete(self.path)
        return _ERRORS[content["kind"]](content["error"]) if "error" in content else content["result"]


def as_raised(error: BaseException) -> BaseException:
    """What a local step raised. Beam raises a copy with the same traceback, and with the step's name in its text."""
    original = error.__context__
    return original if original and _origin(original) == _origin(error) else error


def _origin(error: BaseException) -> list[tuple[types.FrameType, int]]:
    return list(traceback.walk_tb(error.__traceback__))[-1:]


def innermost_cause(error: BaseException) -> str:
    """In one line, from a cluster's report of Python and Java tracebacks inside one another."""
    without_java_frames = re.sub(r"\n\t.*", "", str(error))
    cause = re.split(r'\n  File ".*(?:\n    .*)*|Caused by: ', without_java_frames)[-1]
    return textwrap.shorten(cause, 500)


def guard_steps(pipeline: beam.Pipeline, outcome: JobOutcome) -> None:
    """Call this on a finished pipeline, whose types, coders, hints and outputs are settled and so stay as they are."""
    pipeline.visit(_Guard(outcome))


@dataclasses.dataclass
class _Guard(PipelineVisitor):
    outcome: JobOutcome

    def visit_transform(self, step: AppliedPTransform) -> None:
        for base, names in _GUARDED_METHODS.items():
            if isinstance(getattr(step.transform, "fn", None), base):
                step.transform = copy.copy(step.transform)  # the user may apply theirs again
                fn = step.transform.fn = copy.copy(step.transform.fn)
                for name in names:
                    method = getattr(fn, name)
                    if getattr(method, "__func__", None) is not getattr(base, name):  # Beam asks which are overridden
                        setattr(fn, name, _guarded(method, self.outcome))

    enter_composite_transform = visit_transform  # a runner may replace a combiner's parts with its own


def _guarded(function: Callable[..., object], outcome: JobOutcome) -> Callable[..., object]:
    """With the same signature, from which Beam learns of windows, state and restrictions."""
    if inspect.ismethod(function):
        return types.MethodType(_guarded(function.__func__, outcome), function.__self__)

    @functools.wraps(function, assigned=("__name__",))
    def guarded(*args: object, **kwargs: object) -> object:
        return _call(function, args, kwargs, outcome)

    return guarded


def _call(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object], outcome: JobOutcome
) -> object:
    try:
        result = function(*args, **kwargs)
    except ShardwrightError as error:
        outcome.fail(error)
        raise
    return _iterate(result, outcome) if isinstance(result, Iterator) else result


def _iterate(results: Iterator[object], outcome: JobOutcome) -> Iterator[object]:
    try:
        yield from results
    except ShardwrightError as error:
        outcome.fail(error)
        raise
