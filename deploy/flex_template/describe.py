"""Prints the Flex Template's metadata.json, which follows from the settings of `convert`."""

import json
from typing import Any

from transforms_lib.options import Option, options_of
from transforms_lib.settings import Settings

# Dataflow picks its own workers, and a launch has to end in a job.
_LOCAL_SETTINGS = ("workers", "dry_run")


def template_metadata() -> dict[str, Any]:
    settings = options_of(Settings).items()
    return {
        "name": "shardwright convert",
        "description": "Turns a vision dataset into TFRecord, WebDataset or Parquet shards.",
        "parameters": [
            _location("source", "The dataset to read."),
            _location("output", "The folder to write the shards to."),
            *(_setting(name, option) for name, option in settings if name not in _LOCAL_SETTINGS),
        ],
    }


def _parameter(name: str, help_text: str, *, optional: bool) -> dict[str, Any]:
    label = name.replace("_", " ").capitalize()
    return {"name": name, "label": label, "helpText": help_text, "isOptional": optional}


def _location(name: str, help_text: str) -> dict[str, Any]:
    return _parameter(name, help_text, optional=False) | {"regexes": ["^(gs|s3)://.+$"]}


def _setting(name: str, option: Option) -> dict[str, Any]:
    if not option.metavar:
        switch = _parameter(name, f"{option.help} Takes true or false.", optional=True)
        return switch | {"regexes": ["^(true|false)$"]}
    several = ", or several with commas between" if option.repeatable else ""
    return _parameter(name, f"{option.help} Takes {option.metavar}{several}.", optional=True)


if __name__ == "__main__":
    print(json.dumps(template_metadata(), indent=2))
