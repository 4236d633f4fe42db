import json
from typing import Any

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.starting import starting
from transforms_lib.settings.options import flag

_COLUMNS = ("added", "removed", "changed", "unchanged")


@click.command("diff", epilog="Whatever follows -- goes to Beam as pipeline options.")
@click.argument("old")
@click.argument("new")
@click.option("--ids", is_flag=True, help="List the records that were added, removed and changed.")
@common.json_option
def command(old: str, new: str, ids: bool, as_json: bool) -> None:
    """Show what differs between two converted datasets.

    It compares captions and classes by their text and names, not their numbers, and decodes no pixels.
    """
    options = common.pipeline_options()
    with starting(options, None, None):
        from beam_pipelines.diff import diff

        summary = diff(old, new, ids=ids, pipeline_options=options)
    common.print_result(summary, as_json, _print_differences)


def _print_differences(summary: dict[str, Any]) -> None:
    rows = ([name, *(split[column] for column in _COLUMNS)] for name, split in summary["splits"].items())
    common.print_table(("split", *_COLUMNS), rows)
    if aspects := summary["changed_in"]:
        common.say(f"Records changed in: {', '.join(f'{name} ({count:,})' for name, count in aspects.items())}")
    if summary["moved"]:
        common.say(f"{summary['moved']:,} ids were removed from one split and added to another.")
    for kind, names in summary["classes"].items():
        if names:
            common.say(f"Classes {kind}: {', '.join(names)}")
    for name, values in summary["settings"].items():
        then, now = ("not given" if value in (None, []) else json.dumps(value) for value in values.values())
        common.say(f"{flag(name)} was {then} and is {now}")
    for kind, splits in summary.get("ids", {}).items():
        for split, ids in splits.items():
            for image_id in ids:
                common.say(f"{kind} {split} {image_id}")
