"""Prints docs/flags.md, which follows from each command's --help."""

import collections
import re
from collections.abc import Iterator

import click

from beam_pipelines.cli import shardwright
from beam_pipelines.cli.common import GroupedCommand

_INTRODUCTION = """\
# Commands and flags

<!-- Written by `python -m scripts.reference > docs/flags.md`. Edit the help texts, not this page. -->

This page lists what `shardwright COMMAND --help` prints. Each command is also a [Python function](names.md), whose
keyword arguments are the flags with underscores, as in `drop_empty=True`.

- Any path may be local, `s3://` or `gs://`.
- Every command takes `--json`, which prints one JSON object on standard output. Messages go to standard error.
- A switch that a preset or a config file turned on can be turned off again, as in `--no-drop-empty`.
- Whatever follows `--` goes to Apache Beam, which is how a job is sent to a [cluster](clusters.md).

| exit code | meaning | Python exception |
|---|---|---|
| 0 | The command succeeded. | |
| 1 | The run failed, or `verify` found damage. | `ShardwrightError`, `StorageError` |
| 2 | The usage or the input was wrong. The message gives the cause and the remedy. | `InputError` |
| 3 | More images were unusable than `--max-dropped` allows, or none was usable. | `TooManyDroppedError` |
| 4 | A metric was below `--fail-under`, or `--fail-if-worse` found a model worse. | `ScoreTooLowError` |
| 130, 143 | The command was stopped by Ctrl-C or SIGTERM. | |
"""
_LONGEST_METAVAR = 28  # a longer list of choices would squeeze the other columns


def reference() -> str:
    context = click.Context(shardwright)
    commands = {name: shardwright.get_command(context, name) for name in shardwright.list_commands(context)}
    listed: dict[str, str] = {}
    sections = (part for name, command in commands.items() if command for part in _section(name, command, listed))
    return "\n".join([_INTRODUCTION, *sections])


def _section(name: str, command: click.Command, listed: dict[str, str]) -> Iterator[str]:
    """`listed` has the command under which each group so far stands, so that none is printed twice."""
    arguments = [each.human_readable_name for each in command.params if isinstance(each, click.Argument)]
    yield f"## {name}\n"
    yield f"`shardwright {name} {' '.join(arguments)} [OPTIONS]`\n"
    yield re.sub(r"(?m)^ +", "", (command.help or "").split("\b")[0]).strip() + "\n"
    rows, shared = ["| flag | meaning | default |", "|---|---|---|"], collections.defaultdict(list)
    for heading, options in _groups(command).items():
        own = [_row(each) for each in options if each.name != "as_json"]
        if heading and (first := listed.setdefault("".join(own), name)) != name:
            shared[first].append(f'"{heading}"')
        else:
            rows += [f"| **{heading}** | | |"] * bool(heading) + own
    for first, headings in shared.items():
        yield f"It also takes the flags that [`{first}`](#{first}) has under {', '.join(headings)}.\n"
    if len(rows) > 2:
        yield "\n".join(rows) + "\n"


def _groups(command: click.Command) -> dict[str, list[click.Option]]:
    options = {each.name: each for each in command.params if isinstance(each, click.Option)}
    if not isinstance(command, GroupedCommand):
        return {"": list(options.values())}
    groups = {heading: [options.pop(name) for name in names.split()] for heading, names in command.groups.items()}
    return groups | {command.others: list(options.values())}


def _row(option: click.Option) -> str:
    meaning, _, default = (option.help or "").partition(" Default: ")
    meaning, value = re.sub(r"(--\w[\w-]*|<unk>)", r"`\1`", meaning), option.metavar or ""
    if len(value) > _LONGEST_METAVAR:
        meaning, value = f"{meaning} One of {', '.join(f'`{each}`' for each in value.split('|'))}.", "NAME"
    usage = f"{option.opts[0]} {value}".strip().replace("|", r"\|")
    default = re.sub(r"(--\w[\w-]*)", r"`\1`", default.removesuffix("."))
    return f"| `{usage}` | {meaning} | {default or ('off' if option.is_flag else '')} |"


if __name__ == "__main__":
    print(reference(), end="")
