"""A program written against a release keeps working: its names, arguments, flags and defaults are all still here."""

import importlib
import json
from pathlib import Path

import pytest

from tests.released.record import offer, offered_flags
from transforms_lib.settings import Settings

OFFERED = [
    item for file in sorted(Path(__file__).parent.glob("format-*.json")) for item in json.loads(file.read_text())
]
# Each has its upgrade step in the changelog.
NEW_DEFAULTS = {"transforms_lib.loaders.pytorch:Options": {"transform", "reshuffle"}, "convert": {"masks"}}


def released(wanted):
    return [pytest.param(name, then, id=name) for kind, name, then in OFFERED if kind == wanted]


@pytest.mark.parametrize(("name", "then"), released("names"))
def test_a_name_takes_the_same_arguments(name, then):
    module, attribute = name.split(":")
    now = offer(getattr(importlib.import_module(module), attribute))

    positional = [item for item in then["parameters"] if item[1] == "POSITIONAL_OR_KEYWORD"]
    assert [item[0] for item in now["parameters"][: len(positional)]] == [item[0] for item in positional]
    defaults = {name: default for name, _, default in now["parameters"]}
    assert {item[0] for item in then["parameters"]} <= defaults.keys()
    changed = {item[0] for item in then["parameters"] if item[2] not in (None, defaults[item[0]])}
    assert changed <= NEW_DEFAULTS.get(name, set())
    required_then = {name for name, _, default in then["parameters"] if default is None}
    assert {name for name, kind, default in now["parameters"] if default is None and "VAR" not in kind} <= required_then
    assert set(then.get("attributes", ())) <= set(now.get("attributes", ()))


@pytest.mark.parametrize(("command", "then"), released("flags"))
def test_a_command_has_its_flags_and_their_choices(command, then):
    now = offered_flags()[command]
    then = {flag: choices for flag, choices in then.items() if flag.startswith("-")}  # no one types an argument's name
    assert {flag: [choice for choice in then[flag] if choice in now[flag]] for flag in then if flag in now} == then


@pytest.mark.parametrize(("command", "then"), released("defaults"))
def test_a_conversion_has_the_same_defaults(command, then):
    now = json.loads(json.dumps({name: getattr(Settings(), name) for name in then}))
    assert {name for name in then if now[name] != then[name]} == NEW_DEFAULTS[command]
