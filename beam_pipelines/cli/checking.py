"""The commands that look at a converted dataset: inspect, view, verify and diff."""

import contextlib
import json

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.common import starting
from transforms_lib.json_values import Json
from transforms_lib.settings.options import flag

_LISTED_CLASSES = 15
_LISTED_REPEATS = 5


@click.command("inspect")
@click.argument("dataset")
@click.option("--html", metavar="FILE", help="Also write a self-contained HTML page, with pictures and the ledger.")
@click.option("--all", "read_all", is_flag=True, help="Read every record, and not only a sample of them.")
@common.json_option
def inspect_command(dataset: str, html: str | None, read_all: bool, as_json: bool) -> None:
    """Summarise a converted dataset's classes, boxes and repairs."""
    from transforms_lib.reports.inspection import inspect

    summary = inspect(dataset, html=html, read_all=read_all)
    common.print_warnings(summary["warnings"])
    if as_json:
        common.print_json(summary)
        return
    common.say(f"{summary['path']}: {summary['description']}")
    _print_heading("Splits (exact)")
    common.print_splits(summary["splits"])
    _print_figures(summary)
    _print_classes(summary)
    _print_repeats(summary)
    if summary["ledger"]:
        _print_heading("Ledger (exact)")
        common.print_ledger(summary["ledger"])
    for item in summary["ledger"]:
        if item["action"] == "dropped_image" and item["objects"]:
            common.say(f"{item['objects']:,} of the dropped objects went with the images dropped as {item['reason']}.")
    if summary["html"]:
        common.say(f"Wrote {summary['html']}", err=True)


def _print_heading(text: str) -> None:
    click.echo()
    common.say(text, bold=True)


def _print_figures(summary: Json) -> None:
    splits = summary["splits"]
    for key, title, basis in (
        ("box_sizes", "Box sizes, as the square root of the area in stored pixels", "records"),
        ("caption_lengths", "Caption lengths in tokens", "records"),
        ("channels", "Channels R G B on the 0-1 scale, without padding", "pixels"),
    ):
        columns = ("mean", "std") if key == "channels" else ("min", "median", "max")
        rows = [
            [name, *(_cell(split[key][column]) for column in columns)] for name, split in splits.items() if split[key]
        ]
        if rows:
            _print_heading(f"{title} ({summary['basis'][basis]})")
            common.print_table(("split", *columns), rows)


def _cell(value: int | list[float]) -> int | str:
    return " ".join(f"{part:.3f}" for part in value) if isinstance(value, list) else value


def _print_classes(summary: Json) -> None:
    if not (classes := summary["classes"]):
        return
    for key, words in summary["class_counts"].items():
        if key != "mask_pixels":
            _print_heading(f"Classes ({summary['basis']['records']}): {words}")
            commonest = sorted(classes, key=lambda item: -sum(item[key].values()))[:_LISTED_CLASSES]
            common.print_table(
                ("class", *summary["splits"]), ([item["name"], *item[key].values()] for item in commonest)
            )
    if len(classes) > _LISTED_CLASSES:
        common.say(f"and {len(classes) - _LISTED_CLASSES:,} more, which --json and --html list")
    for name, split in summary["splits"].items():
        if split["records_sampled"] < split["written"]:
            common.say(f"{name}: counted in {split['records_sampled']:,} of {split['written']:,} images (see --all)")


def _print_repeats(summary: Json) -> None:
    if count := summary["repeated_across_splits"]:
        _print_heading(f"Images in more than one split: {count:,} (exact). For example")
        for copies in summary["repeats"][:_LISTED_REPEATS]:
            common.say(" = ".join(f"{copy['split']} {copy['id']}" for copy in copies))


@click.command("view")
@click.argument("dataset")
@click.option(
    "--scores", metavar="DIR", help="The --out of `evaluate`, to see a model's errors and the suspect labels."
)
@click.option("--port", metavar="N", type=int, default=0, help="The port on 127.0.0.1. Default: any that is free.")
@common.json_option
def view_command(dataset: str, scores: str | None, port: int, as_json: bool) -> None:
    """Browse every image of a converted dataset, and its ledger.

    It prints an address to open in a browser on this machine, and runs until it is stopped with Ctrl-C.
    """
    from transforms_lib.reports.viewer import view

    with contextlib.suppress(KeyboardInterrupt), view(dataset, scores=scores, port=port) as viewer:
        common.print_warnings(viewer.summary["warnings"])
        if as_json:
            common.print_json(viewer.summary)
        else:
            common.say(viewer.url)
        common.say("Open this address in a browser. Ctrl-C stops the viewer.", err=True)
        viewer.wait()


@click.command("verify")
@click.argument("dataset")
@common.json_option
def verify_command(dataset: str, as_json: bool) -> None:
    """Check every file of a converted dataset against its manifest."""
    from transforms_lib.dataset.verify import verify

    result = verify(dataset)
    if as_json:
        common.print_json(result)
    elif result["ok"]:
        common.say(f"All {result['files']:,} files are whole, with {result['records']:,} records.")
    else:
        for problem in result["problems"]:
            common.say(f"{problem['problem']}: {problem['path']} ({problem['detail']})")
        common.say("To mend it, delete these files and run the same `shardwright convert` again.")
    if not result["ok"]:
        raise click.exceptions.Exit(1)


@click.command("diff", epilog=common.BEAM_EPILOG)
@click.argument("old")
@click.argument("new")
@click.option("--ids", is_flag=True, help="List the records that were added, removed and changed.")
@common.json_option
def diff_command(old: str, new: str, ids: bool, as_json: bool) -> None:
    """Show what differs between two converted datasets.

    It compares captions and classes by their text and names, not their numbers, and decodes no pixels.
    """
    options = common.pipeline_options()
    with starting(options, None, None):
        from beam_pipelines.diff import diff

        summary = diff(old, new, ids=ids, pipeline_options=options)
    common.print_result(summary, as_json, _print_differences)


def _print_differences(summary: Json) -> None:
    common.print_splits(summary["splits"], "added", "removed", "changed", "unchanged")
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
