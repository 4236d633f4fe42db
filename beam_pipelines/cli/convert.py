from typing import Any

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.starting import starting
from transforms_lib.settings import Settings


@click.command("convert", options_metavar="[OPTIONS]", epilog="Whatever follows -- goes to Beam as pipeline options.")
@click.argument("source")
@click.argument("output")
@common.settings_options(Settings)
@common.no_wait_option
@common.json_option
def command(source: str, output: str, no_wait: bool, as_json: bool, **flags: Any) -> None:
    """Write the dataset in SOURCE to OUTPUT as shards.

    SOURCE is a COCO JSON file or its folder, a Pascal VOC folder, or a folder of class folders.
    """
    flags = common.given(flags)
    settings, options = Settings.of(**flags), common.pipeline_options()
    with starting(options, settings.workers, None if settings.dry_run else "transforms_lib.converting.chunks"):
        from beam_pipelines.conversion import convert

        summary = convert(source, output, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(summary, as_json, _print_plan if settings.dry_run else _print_dataset)


def _print_plan(summary: dict[str, Any]) -> None:
    splits, shards = summary["splits"], summary["shards_planned"]
    rows = ((name, split["read"], split["objects"], shards[name]) for name, split in splits.items())
    common.print_table(("split", "images", "objects", "shards"), rows)
    common.say(f"{summary['source_format']} with {summary['classes']:,} classes. Nothing was written.")


def _print_dataset(summary: dict[str, Any]) -> None:
    columns = ("read", "written", "dropped", "objects", "objects_dropped", "captions")
    rows = ([name, *(split[column] for column in columns)] for name, split in summary["splits"].items())
    common.print_table(("split", *(column.replace("_", " ") for column in columns)), rows)
    common.print_ledger(summary["ledger"])
    common.say(
        f"{summary['shards_written']:,} shards written and {summary['shards_reused']:,} reused: {summary['output']}"
    )
