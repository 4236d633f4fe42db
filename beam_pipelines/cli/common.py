"""What the commands share: flags from declared settings, a quick start, and output that keeps users' text as text."""

import contextlib
import importlib
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, TypeVar

import click

from beam_pipelines.runtime import progress
from transforms_lib.json_values import Json
from transforms_lib.settings.options import flag, opposite, options_of

Command = TypeVar("Command", bound=Callable[..., None])
PIPELINE_OPTIONS = "pipeline_options"
BEAM_EPILOG = "Whatever follows -- goes to Beam as pipeline options."
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")
no_wait_option = click.option("--no-wait", is_flag=True, help="On a cluster, return once the job is submitted.")
# Beam loads a connector for each of these that is installed, which doubles its time. It requires none of them.
_UNUSED_CLOUDS = ("boto3", "botocore", "google.cloud", "google.auth", "google.api_core", "apitools")
_UNUSED_LOCALLY = ("pandas", "pyarrow", "bson", *_UNUSED_CLOUDS)
_UNUSED_BY_INFERENCE = ("apache_beam.ml.inference.model_manager",)  # it loads SciPy


class GroupedCommand(click.Command):
    """Its help lists the options under headings. `groups` has the names under each, and `others` heads the rest."""

    def __init__(self, *args: Any, groups: dict[str, str], others: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.groups, self.others = groups, others

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {each.name: record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))}
        sections = {heading: [records.pop(name) for name in names.split()] for heading, names in self.groups.items()}
        for heading, section in (sections | {self.others: list(records.values())}).items():
            with formatter.section(heading):
                formatter.write_dl(section)


def settings_options(settings_class: type) -> Callable[[Command], Command]:
    """A flag for each declared setting. Its value stays text, for the settings to check."""

    def decorate(function: Command) -> Command:
        for name, declared in reversed(options_of(settings_class).items()):
            kind: dict[str, Any] = {"metavar": declared.metavar, "multiple": declared.repeatable}
            names = flag(name) if declared.metavar else f"{flag(name)}/{flag(opposite(name))}"
            if declared.metavar is None:
                kind = {"default": None}
            function = click.option(names, name, help=declared.help, **kind)(function)
        return function

    return decorate


def given(values: dict[str, object]) -> Json:
    """Only the flags that were typed, so that the rest can come from a preset or a file."""
    return {name: value for name, value in values.items() if value is not None and value != ()}


def pipeline_options() -> list[str]:
    """Whatever followed `--`."""
    return click.get_current_context().meta.get(PIPELINE_OPTIONS, [])


def printable(text: object) -> str:
    """With control characters spelled out, so that a name can't steer the terminal or forge a log line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: object, err: bool = False, **style: Any) -> None:
    click.secho(printable(text), err=err, **style)


def print_json(result: object) -> None:
    click.echo(json.dumps(result), file=_json_stream[0] if _json_stream else None)


_json_stream: list[IO[str]] = []


def keep_stdout_for_json() -> None:
    """For the rest of the process, whatever else is printed goes to standard error, even from a model's C code."""
    _json_stream.append(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", err=True, fg="yellow")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column to the left, and the rest, which are numbers, to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (
        Column(title, justify="right" if place else "left", overflow="fold") for place, title in enumerate(header)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(cell)) for cell in row))
    Console().print(table)


def print_splits(splits: Json, *columns: str) -> None:
    """By default, the counts of a dataset."""
    columns = columns or ("read", "written", "dropped", "objects", "objects_dropped", "captions")
    rows = ([name, *(split[column] for column in columns)] for name, split in splits.items())
    print_table(("split", *(column.replace("_", " ") for column in columns)), rows)


def print_result(result: Json, as_json: bool, print_finished: Callable[[Json], None]) -> None:
    """Of a command that runs a job."""
    for note in result.get("notes", ()):
        say(f"Note: {note}", err=True)
    print_warnings(result.get("warnings", ()))
    if as_json:
        print_json(result)
    elif "submitted" in result:
        print_submitted(result)
    else:
        print_finished(result)


def print_submitted(result: dict[str, object]) -> None:
    if result["submitted"]:
        say(f"Submitted job {result['job_id']}. It will leave its result in {result['outcome']}.")
    else:
        say("Built the job, and did not submit it.")


def print_ledger(ledger: Iterable[Json]) -> None:
    for item in ledger:
        say(f"{item['count']:,} {item['action'].replace('_', ' ')}: {item['reason']}", bold=True)
        say(f"  For example {item['example']}")
        if item["remedy"]:
            say(f"  Remedy: {item['remedy']}")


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
