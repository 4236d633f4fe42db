"""Turns a Flex Template's --name=value arguments into a `shardwright` command, and runs it."""

import argparse
import sys
from collections.abc import Iterator

from describe import COMMANDS, DEFAULT, template_metadata

from beam_pipelines import cli
from transforms_lib.settings.options import Option, flag, opposite, options_of


def command_for(arguments: list[str]) -> list[str]:
    """Whatever the template's metadata does not declare is a pipeline option."""
    chooser, parser = argparse.ArgumentParser(allow_abbrev=False), argparse.ArgumentParser(allow_abbrev=False)
    chooser.add_argument("--command", choices=COMMANDS, default=DEFAULT)
    name = chooser.parse_known_args(arguments)[0].command
    for parameter in template_metadata(name)["parameters"]:
        parser.add_argument(f"--{parameter['name']}", required=not parameter["isOptional"])
    parameters, pipeline_options = parser.parse_known_args(arguments)
    given = {key: value for key, value in vars(parameters).items() if value and key != "command"}
    paths = [given.pop(key) for key in COMMANDS[name].arguments]
    flags = _flags(given, options_of(COMMANDS[name].settings))
    # Dataflow starts the job only once this program has ended.
    return [name, *paths, *flags, "--no-wait", "--", *pipeline_options]


def _flags(given: dict[str, str], options: dict[str, Option]) -> Iterator[str]:
    for name, value in given.items():
        if options[name].metavar:
            items = value.split(",") if options[name].repeatable else [value]
            yield from (f"{flag(name)}={item}" for item in items)
        else:
            yield flag(name if value == "true" else opposite(name))


if __name__ == "__main__":
    sys.exit(cli.run(command_for(sys.argv[1:])))
