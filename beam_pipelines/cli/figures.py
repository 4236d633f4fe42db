"""How an evaluation's figures are printed."""

from typing import Any

from beam_pipelines.cli import common


def print_figures(metrics: dict[str, Any], out: str) -> None:
    figures = {name: value for name, value in metrics.items() if isinstance(value, float)}
    rows = ((name, f"{value:.4f}" if value >= 0 else "n/a") for name, value in figures.items())
    common.print_table((metrics["metric"], ""), rows)
    found = f"{metrics['detections']:,} detections in {metrics['images']:,} images"
    common.say(f"{found}, on {metrics['device']}: {out}/report.html")
