from typing import Any

import click

from beam_pipelines.cli import common

_LISTED_CLASSES = 15
_LISTED_REPEATS = 5


@click.command("inspect")
@click.argument("dataset")
@click.option("--html", metavar="FILE", help="Also write a self-contained HTML page, with pictures and the ledger.")
@click.option("--all", "read_all", is_flag=True, help="Read every record, and not only a sample of them.")
@common.json_option
def command(dataset: str, html: str | None, read_all: bool, as_json: bool) -> None:
    """Summarise a converted dataset's classes, boxes and repairs."""
    from transforms_lib.reports.inspection import inspect

    summary = inspect(dataset, html=html, read_all=read_all)
    common.print_warnings(summary["warnings"])
    if as_json:
        common.print_json(summary)
        return
    common.say(f"{summary['path']}: {summary['description']}")
    _print_counts(summary)
    _print_figures(summary)
    _print_classes(summary)
    _print_repeats(summary)
    if summary["ledger"]:
        _print_heading("Ledger (exact)")
        common.print_ledger(summary["ledger"])
    if summary["html"]:
        common.say(f"Wrote {summary['html']}", err=True)


def _print_heading(text: str) -> None:
    click.echo()
    common.say(text, bold=True)


def _print_counts(summary: dict[str, Any]) -> None:
    _print_heading("Splits (exact)")
    columns = ("read", "written", "dropped", "objects", "objects_dropped", "captions")
    rows = ([name, *(split[column] for column in columns)] for name, split in summary["splits"].items())
    common.print_table(("split", *(column.replace("_", " ") for column in columns)), rows)


def _print_figures(summary: dict[str, Any]) -> None:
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


def _print_classes(summary: dict[str, Any]) -> None:
    classes = sorted(summary["classes"], key=lambda item: -sum(item["counts"].values()))
    if not classes:
        return
    _print_heading(f"Classes ({summary['basis']['records']})")
    rows = ([item["name"], *item["counts"].values()] for item in classes[:_LISTED_CLASSES])
    common.print_table(("class", *summary["splits"]), rows)
    if len(classes) > _LISTED_CLASSES:
        common.say(f"and {len(classes) - _LISTED_CLASSES:,} more, which --json and --html list")
    for name, split in summary["splits"].items():
        if split["records_sampled"] < split["written"]:
            common.say(f"{name}: counted in {split['records_sampled']:,} of {split['written']:,} images (see --all)")


def _print_repeats(summary: dict[str, Any]) -> None:
    if count := summary["repeated_across_splits"]:
        _print_heading(f"Images in more than one split: {count:,} (exact). For example")
        for copies in summary["repeats"][:_LISTED_REPEATS]:
            common.say(" = ".join(f"{copy['split']} {copy['id']}" for copy in copies))
