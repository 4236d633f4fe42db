from typing import Any

import click

from beam_pipelines.cli import common
from transforms_lib.settings.evaluation import ComparisonSettings

_LISTED = 5


@click.command("compare")
@click.argument("a")
@click.argument("b")
@common.settings_options(ComparisonSettings)
@common.json_option
def command(a: str, b: str, as_json: bool, **flags: Any) -> None:
    """Say whether model B is better than model A, and where.

    A and B are folders that evaluate wrote, for the same images and labels.
    """
    from transforms_lib.evaluation.analysis.comparing import compare

    common.print_result(compare(a, b, **common.given(flags)), as_json, _print_comparison)


def _print_comparison(result: dict[str, Any]) -> None:
    _print_changes("figure", result["figures"], ".4f")
    _print_changes("AP of class", {item["name"]: item for item in result["classes"][:_LISTED]}, ".4f")
    _print_changes("errors in image", {item["id"]: item for item in result["images"][:_LISTED]}, ",")
    low, high = result["interval"]
    verdict = "B is better" if low > 0 else "B is worse" if high < 0 else "No clear difference"
    common.say(
        f"{verdict}: {result['figure']} changes by {result['delta']:+.4f}, with a 95% interval of {low:+.4f} to "
        f"{high:+.4f} over {result['images_compared']:,} images.",
        bold=True,
    )


def _print_changes(title: str, changes: dict[str, Any], form: str) -> None:
    rows = [(name, f"{of['a']:{form}}", f"{of['b']:{form}}", f"{of['delta']:+{form}}") for name, of in changes.items()]
    if rows:
        common.print_table((title, "A", "B", "change"), rows)
        click.echo()
