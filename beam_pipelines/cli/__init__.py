"""The `shardwright` command. Each subcommand's module imports its heavy parts only when it runs."""

import gc
import importlib
import io
import os
import signal
import sys
from types import FrameType

import click

from beam_pipelines.cli.common import PIPELINE_OPTIONS, keep_stdout_for_json, print_json, printable
from transforms_lib.errors import ShardwrightError

_COMMANDS = {  # and the module of each
    "convert": "writing",
    **dict.fromkeys(("inspect", "view", "verify", "diff"), "checking"),
    **dict.fromkeys(("export", "remove"), "writing"),
    **dict.fromkeys(("predict", "evaluate", "compare"), "models"),
    "sample": "writing",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _COMMANDS.get(cmd_name)
        return getattr(importlib.import_module(f"{__name__}.{module}"), f"{cmd_name}_command") if module else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[PIPELINE_OPTIONS] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="shardwright")
def shardwright() -> None:
    """Turn vision datasets into training shards, and score detectors on them."""


class _StoppedError(KeyboardInterrupt):
    pass


def _stop(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
    raise _StoppedError(number)


def run(arguments: list[str]) -> int:
    """The command's exit code, with any message printed."""
    try:
        with shardwright.make_context("shardwright", list(arguments)) as context:
            shardwright.invoke(context)
    except click.exceptions.Exit as ended:
        return ended.exit_code
    except click.ClickException as error:
        error.show()
        return _fail(arguments, error.format_message(), error.exit_code, shown=True)
    except ShardwrightError as error:
        return _fail(arguments, str(error), error.exit_code)
    except KeyboardInterrupt as stop:
        number = stop.args[0] if isinstance(stop, _StoppedError) else signal.SIGINT
        return _fail(arguments, "Stopped. Run the same command again to go on.", 128 + number)
    return 0


def _fail(arguments: list[str], message: str, exit_code: int, shown: bool = False) -> int:
    if not shown:
        click.echo(f"Error: {printable(message)}", err=True)
    if "--json" in arguments:
        print_json({"error": message, "exit_code": exit_code})
    return exit_code


def main() -> None:
    # Loading Beam and reading annotations make millions of objects and next to no cycles.
    gc.set_threshold(200_000, 50, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal can't show is no reason to fail
    if "--json" in sys.argv and not {"-h", "--help"} & {*sys.argv}:
        keep_stdout_for_json()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        exit_code = run(sys.argv[1:])
    except BrokenPipeError:  # as in `shardwright inspect out | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would complain
        exit_code = 128 + signal.SIGPIPE
    if "torch" not in sys.modules:  # whose extensions report all that is left uncollected as leaks
        gc.freeze()  # spares the exit a last, slow collection
    sys.exit(exit_code)
