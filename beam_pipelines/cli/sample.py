import click

from beam_pipelines.cli import common


@click.command("sample")
@click.argument("folder", metavar="DIR")
@common.json_option
def command(folder: str, as_json: bool) -> None:
    """Draw a small COCO dataset in DIR, to try things on."""
    from transforms_lib.drawing import draw_sample

    drawn = draw_sample(folder)
    if as_json:
        common.print_json(drawn)
    else:
        common.say(f"Drew {drawn['images']} images with {drawn['objects']} objects in {drawn['path']}")
