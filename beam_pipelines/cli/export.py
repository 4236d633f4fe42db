from typing import Any

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.starting import starting
from transforms_lib.settings.export import ExportSettings


@click.command("export", epilog="Whatever follows -- goes to Beam as pipeline options.")
@click.argument("dataset")
@click.argument("out")
@common.settings_options(ExportSettings)
@common.no_wait_option
@common.json_option
def command(dataset: str, out: str, no_wait: bool, as_json: bool, **flags: Any) -> None:
    """Write a converted dataset as COCO, YOLO or Pascal VOC.

    OUT must be a new or empty folder. Warnings count the labels that the layout can't hold.
    """
    flags = common.given(flags)
    settings, options = ExportSettings.of(**flags), common.pipeline_options()
    with starting(options, settings.workers, "transforms_lib.export.records"):
        from beam_pipelines.export import export

        summary = export(dataset, out, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(summary, as_json, _print_export)


def _print_export(summary: dict[str, Any]) -> None:
    rows = ((name, split["images"], split["objects"]) for name, split in summary["splits"].items())
    common.print_table(("split", "images", "objects"), rows)
    common.say(f"Exported as {summary['to']}: {summary['output']}")
