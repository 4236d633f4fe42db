"""Turns a Flex Template's --name=value arguments into a `shardwright convert` command, and runs it."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from beam_pipelines import cli
from transforms_lib.options import flag, opposite, options_of
from transforms_lib.settings import Settings


def command_for(arguments: list[str]) -> list[str]:
    """Whatever metadata.json does not declare is a pipeline option."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for parameter in json.loads(Path(__file__).with_name("metadata.json").read_text())["parameters"]:
        parser.add_argument(f"--{parameter['name']}", required=not parameter["isOptional"])
    parameters, pipeline_options = parser.parse_known_args(arguments)
    given = {name: value for name, value in vars(parameters).items() if value}
    paths = [given.pop("source"), given.pop("output")]
    # Dataflow starts the job only once this program has ended.
    return ["convert", *paths, *_flags(given), "--no-wait", "--", *pipeline_options]


def _flags(given: dict[str, str]) -> Iterator[str]:
    options = options_of(Settings)
    for name, value in given.items():
        if options[name].metavar:
            items = value.split(",") if options[name].repeatable else [value]
            yield from (f"{flag(name)}={item}" for item in items)
        else:
            yield flag(name if value == "true" else opposite(name))


if __name__ == "__main__":
    sys.exit(cli.run(command_for(sys.argv[1:])))
