"""How an evaluation's figures are printed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from beam_pipelines.cli import common
from transforms_lib.errors import ScoreTooLowError

_THRESHOLDS = {"best_f1": "best F1", "at_precision": "at precision"}
_AT_A_THRESHOLD = ("precision", "recall", "f1")


def print_figures(metrics: dict[str, Any], out: str) -> None:
    figures = {name: value for name, value in metrics.items() if isinstance(value, float)}
    rows = ((name, f"{value:.4f}" if value >= 0 else "n/a") for name, value in figures.items())
    common.print_table((metrics["metric"], ""), rows)
    thresholds = [
        (title, str(point["conf"]), *(f"{point[name]:.4f}" for name in _AT_A_THRESHOLD))  # rounded, it would keep less
        for key, title in _THRESHOLDS.items()
        if (point := metrics.get(key)) and point["recall"]
    ]
    if thresholds:
        click.echo()
        common.print_table(("threshold", "conf", *_AT_A_THRESHOLD), thresholds)
    costs = sorted(metrics["errors"].items(), key=lambda item: -item[1])
    click.echo()
    common.say(f"AP lost by error type: {', '.join(f'{name} {cost:.3f}' for name, cost in costs)}")
    found = f"{metrics['detections']:,} detections in {metrics['images']:,} images"
    common.say(f"{found}, on {metrics['device']}: {out}/report.html")


@contextlib.contextmanager
def showing_low_scores(as_json: bool, out: str) -> Iterator[None]:
    """A run that falls short of --fail-under still has figures to print."""
    try:
        yield
    except ScoreTooLowError as error:
        result = error.metrics | {"error": str(error), "exit_code": error.exit_code}
        common.print_result(result, as_json, lambda metrics: print_figures(metrics, out))
        common.say(f"Error: {error}", err=True)
        raise click.exceptions.Exit(error.exit_code) from None
