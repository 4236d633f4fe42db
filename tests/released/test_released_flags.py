"""A command line that was written for a release keeps working: its flags and defaults are all still here."""

import json
from pathlib import Path

import pytest

from shardwright import Settings
from tests.released.record import offered_flags

OFFERED = [
    item for file in sorted(Path(__file__).parent.glob("format-*.json")) for item in json.loads(file.read_text())
]
NEW_DEFAULTS = {"masks"}  # each has its upgrade step in the changelog


def released(wanted):
    return [pytest.param(name, then, id=name) for kind, name, then in OFFERED if kind == wanted]


@pytest.mark.parametrize(("command", "then"), released("flags"))
def test_a_command_has_its_flags_and_their_choices(command, then):
    now = offered_flags()[command]
    then = {flag: choices for flag, choices in then.items() if flag.startswith("-")}  # no one types an argument's name
    assert {flag: [choice for choice in then[flag] if choice in now[flag]] for flag in then if flag in now} == then


@pytest.mark.parametrize(("command", "then"), released("defaults"))
def test_a_conversion_has_the_same_defaults(command, then):
    now = json.loads(json.dumps({name: getattr(Settings(), name) for name in then}))
    assert {name for name in then if now[name] != then[name]} == NEW_DEFAULTS
