"""Prints the metadata of a Flex Template, which follows from the settings of its command.

python describe.py [convert|predict|evaluate]
"""

import json
import sys
from typing import Any, NamedTuple

from shardwright import Settings
from transforms_lib.settings.evaluation import EvaluationSettings
from transforms_lib.settings.options import Option, options_of
from transforms_lib.settings.prediction import PredictionSettings

# Dataflow picks its own workers, and a launch has to end in a job that no one waits for. --update starts no job.
_LOCAL_SETTINGS = ("workers", "dry_run", "fail_under", "update")
_IN_A_STORE = "(gs|s3)://.+"
_MODEL = rf"({_IN_A_STORE}|[\w.]+:[^/].*)"


class Command(NamedTuple):
    description: str
    settings: type
    arguments: dict[str, tuple[str, str]]  # the help and the form of each
    required: tuple[str, ...] = ()  # settings, which are all paths


DEFAULT = "convert"
COMMANDS = {
    "convert": Command(
        "Turns a vision dataset into TFRecord, WebDataset or Parquet shards.",
        Settings,
        {
            "source": ("The dataset to read.", _IN_A_STORE),
            "output": ("The folder to write the shards to.", _IN_A_STORE),
        },
    ),
    "predict": Command(
        "Runs a detector on a converted dataset.",
        PredictionSettings,
        {"model": ("FILE.onnx, FILE.pt2, hf:NAME or module:name. It is code that you trust.", _MODEL)},
        ("out", "dataset"),
    ),
    "evaluate": Command(
        "Scores a detector, its saved outputs or its results.",
        EvaluationSettings,
        {"outputs": ("A model as predict takes it, saved outputs or a COCO results file.", _MODEL)},
        ("out",),
    ),
}


def template_metadata(name: str) -> dict[str, Any]:
    """All templates share one launcher, so each but the default one has to name its command."""
    command = COMMANDS[name]
    settings = {key: option for key, option in options_of(command.settings).items() if key not in _LOCAL_SETTINGS}
    required = {} if name == DEFAULT else {"command": (f"Takes {name}.", name)}
    required |= command.arguments | {key: (settings.pop(key).help, _IN_A_STORE) for key in command.required}
    return {
        "name": f"shardwright {name}",
        "description": command.description,
        "parameters": [
            *(_required(key, *about) for key, about in required.items()),
            *(_setting(key, option) for key, option in settings.items()),
        ],
    }


def _parameter(name: str, help_text: str, *, optional: bool) -> dict[str, Any]:
    label = name.replace("_", " ").capitalize()
    return {"name": name, "label": label, "helpText": help_text, "isOptional": optional}


def _required(name: str, help_text: str, form: str) -> dict[str, Any]:
    return _parameter(name, help_text, optional=False) | {"regexes": [f"^{form}$"]}


def _setting(name: str, option: Option) -> dict[str, Any]:
    if not option.metavar:
        switch = _parameter(name, f"{option.help} Takes true or false.", optional=True)
        return switch | {"regexes": ["^(true|false)$"]}
    several = ", or several with commas between" if option.repeatable else ""
    return _parameter(name, f"{option.help} Takes {option.metavar}{several}.", optional=True)


if __name__ == "__main__":
    print(json.dumps(template_metadata(sys.argv[1] if sys.argv[1:] else DEFAULT), indent=2))
