import os
from typing import Any

import click

from beam_pipelines.cli import common


def sample(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Draw a small COCO dataset in `folder`, and return what `shardwright sample --json` prints."""
    from transforms_lib.export.drawn_sample import draw_sample

    return draw_sample(folder)


@click.command("sample")
@click.argument("folder", metavar="DIR")
@common.json_option
def command(folder: str, as_json: bool) -> None:
    """Draw a small COCO dataset in DIR, to try things on."""
    drawn = sample(folder)
    if as_json:
        common.print_json(drawn)
    else:
        common.say(f"Drew {drawn['images']} images with {drawn['objects']} objects in {drawn['path']}")
