"""A command line that was written for a release keeps working: its flags and defaults are all still here."""

import json
from pathlib import Path

import pytest

from shardwright import Settings
from tests.released.record import offered_flags
from tests.released.record_steps import digests

OFFERED = [
    item for file in sorted(Path(__file__).parent.glob("format-*.json")) for item in json.loads(file.read_text())
]
NEW_DEFAULTS = {"masks"}  # each has its upgrade step in the changelog
REMOVED = {"--scorer"}  # and so has each of these


def released(wanted):
    return [pytest.param(name, then, id=name) for kind, name, then in OFFERED if kind == wanted]


@pytest.mark.parametrize(("command", "then"), released("flags"))
def test_a_command_has_its_flags_and_their_choices(command, then):
    now = offered_flags()[command]
    then = {flag: choices for flag, choices in then.items() if flag.startswith("-") and flag not in REMOVED}
    assert {flag: [choice for choice in then[flag] if choice in now[flag]] for flag in then if flag in now} == then


@pytest.mark.parametrize(("command", "then"), released("defaults"))
def test_a_conversion_has_the_same_defaults(command, then):
    now = json.loads(json.dumps({name: getattr(Settings(), name) for name in then}))
    assert {name for name in then if now[name] != then[name]} == NEW_DEFAULTS


def test_a_step_that_uses_our_public_names_keeps_its_digest():
    """Or `--reuse` would run it on every image again. A name that moves goes into the table in `code_digest`."""
    assert digests() == json.loads((Path(__file__).parent / "steps.json").read_text())
