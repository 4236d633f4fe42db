"""The commands that run and score a model: predict, evaluate and compare."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.common import starting
from transforms_lib.errors import ScoreTooLowError
from transforms_lib.json_values import Json
from transforms_lib.prediction.models import is_model
from transforms_lib.settings.evaluation import ComparisonSettings, EvaluationSettings
from transforms_lib.settings.prediction import PredictionSettings, is_json

MODEL_GROUPS = {
    "Reading the model's outputs": "cfg anchors anchor_masks iou_type names numbering reduce_zero_label",
    "The model's input": "resize size align round stride stride_pad rect_batch crop no_upscale fill "
    "interpolation input_scale normalize mean std bgr",
    "Large images": "tile overlap",
    "Choosing detections (--protocol and heads without NMS have other defaults)": "conf iou max_det single_label "
    "agnostic diou",
}
_THRESHOLDS = {"best_f1": "best F1", "at_precision": "at precision"}
_AT_A_THRESHOLD = ("precision", "recall", "f1")
_GROUPS = {
    "The options that matter first": "dataset truth split out head protocol",
    "Scoring": "metric by boxes only subset at_precision fail_under match_iou scored_det keypoint_sigmas",
    "Reading the ground truth": "images source_format columns box_format",
}
_LISTED, _SLICES_LISTED = 5, 20


@click.command(
    "predict",
    cls=common.GroupedCommand,
    groups={"The options that matter first": "dataset split out head protocol"} | MODEL_GROUPS,
    others="Running",
    epilog=common.BEAM_EPILOG,
)
@click.argument("model")
@common.settings_options(PredictionSettings)
@common.no_wait_option
@common.json_option
def predict_command(model: str, no_wait: bool, as_json: bool, **flags: object) -> None:
    """Run a model on a converted dataset.

    MODEL is FILE.onnx, FILE.pt2, hf:NAME or module:name. It is code, so run only one that you trust.
    """
    flags = common.given(flags)
    settings, options = PredictionSettings.of(**flags), common.pipeline_options()
    with starting(options, settings.processes, None):
        from beam_pipelines.prediction import predict

        summary = predict(model, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(summary, as_json, _print_summary)


def _print_summary(summary: dict[str, object]) -> None:
    resumed = f" ({summary['images_resumed']:,} from a stopped run)" if summary["images_resumed"] else ""
    file = summary.get("predictions", "detections.json")
    common.say(f"{_found(summary)}{resumed}, on {summary['device']}: {summary['output']}/{file}")


def _found(result: dict[str, object]) -> str:
    has_detections = "detections" in result and "predictions" not in result
    return (f"{result['detections']:,} detections in " if has_detections else "") + f"{result['images']:,} images"


def print_figures(metrics: Json, out: str) -> None:
    figures = {name: value for name, value in metrics.items() if isinstance(value, float)}
    rows = ((name, f"{value:.4f}" if value >= 0 else "n/a") for name, value in figures.items())
    common.print_table((metrics["metric"], ""), rows)
    _print_slices(metrics)
    thresholds = [
        (title, str(point["conf"]), *(f"{point[name]:.4f}" for name in _AT_A_THRESHOLD))  # rounded, it would keep less
        for key, title in _THRESHOLDS.items()
        if (point := metrics.get(key)) and point["recall"]
    ]
    if thresholds:
        click.echo()
        common.print_table(("threshold", "conf", *_AT_A_THRESHOLD), thresholds)
    click.echo()
    if costs := sorted(metrics.get("errors", {}).items(), key=lambda item: -item[1]):
        common.say(f"AP lost by error type: {', '.join(f'{name} {cost:.3f}' for name, cost in costs)}")
    if pairs := metrics.get("confusions", [])[:3]:
        pairs = [{key: value or "none of the classes" for key, value in each.items()} for each in pairs]
        taken = (f"{each['label']} taken for {each['predicted']} ({each['count']:,})" for each in pairs)
        common.say(f"Most confused: {', '.join(taken)}")
    common.say(f"{_found(metrics)}, on {metrics['device']}: {out}/report.html")


def _print_slices(metrics: dict[str, object]) -> None:
    from transforms_lib.evaluation.analysis.slices import weakest_first

    figure, slices = weakest_first(metrics)
    rows = [
        (
            f"{each['field']} = {each['value']}",
            each["images"],
            f"{each[figure]:.4f}" if each[figure] >= 0 else "n/a",
            " to ".join(f"{end:.4f}" for end in each["interval"] or ()),
        )
        for each in slices[:_SLICES_LISTED]
    ]
    if rows:
        click.echo()
        common.print_table(("weakest slices", "images", figure, "95% interval"), rows)


@contextlib.contextmanager
def showing_low_scores(as_json: bool, show: Callable[[Json], None]) -> Iterator[None]:
    """A run that fails on its scores still has figures to print."""
    try:
        yield
    except ScoreTooLowError as error:
        result = error.metrics | {"error": str(error), "exit_code": error.exit_code}
        common.print_result(result, as_json, show)
        common.say(f"Error: {error}", err=True)
        raise click.exceptions.Exit(error.exit_code) from None


@click.command(
    "evaluate",
    cls=common.GroupedCommand,
    groups=_GROUPS | MODEL_GROUPS,
    others="Running",
    epilog=common.BEAM_EPILOG,
)
@click.argument("outputs")
@common.settings_options(EvaluationSettings)
@common.no_wait_option
@common.json_option
def evaluate_command(outputs: str, no_wait: bool, as_json: bool, **flags: object) -> None:
    """Score a model, its saved outputs or its results.

    OUTPUTS is one of three things: a model, as `predict` takes it; a folder of the tensors that a model gave, in .npz,
    .npy, .pt or .safetensors files; or another tool's results: COCO's JSON, DOTA's text files, PNG masks or a CSV
    of classes. Give the ground truth with --dataset or --truth.
    """
    flags = common.given(flags)
    settings, options = EvaluationSettings.of(**flags), common.pipeline_options()
    has_tensors = (settings.head or settings.cfg or settings.protocol) and not (is_json(outputs) or is_model(outputs))
    decoder = "transforms_lib.prediction.decoding" if has_tensors and not settings.head_spec.task else None
    with (
        showing_low_scores(as_json, functools.partial(print_figures, out=settings.out)),
        starting(options, settings.processes, decoder),
    ):
        from beam_pipelines.evaluation import evaluate

        metrics = evaluate(outputs, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(metrics, as_json, lambda figures: print_figures(figures, settings.out))


@click.command("compare")
@click.argument("a")
@click.argument("b")
@common.settings_options(ComparisonSettings)
@common.json_option
def compare_command(a: str, b: str, as_json: bool, **flags: object) -> None:
    """Say whether model B is better than model A, and where.

    A and B are folders that evaluate wrote, for the same images and labels.
    """
    from transforms_lib.evaluation.analysis.comparison import compare

    with showing_low_scores(as_json, _print_comparison):
        common.print_result(compare(a, b, **common.given(flags)), as_json, _print_comparison)


def _print_comparison(result: Json) -> None:
    _print_changes("figure", result["figures"], ".4f")
    _print_changes(f"{result['figure']} of class", {item["name"]: item for item in result["classes"][:_LISTED]}, ".4f")
    _print_changes("errors in image", {item["id"]: item for item in result["images"][:_LISTED]}, ",")
    low, high = result["interval"]
    groups = f" in {result['groups']:,} groups" if "groups" in result else ""
    verdict = "B is better" if low > 0 else "B is worse" if high < 0 else "No clear difference"
    common.say(
        f"{verdict}: {result['figure']} changes by {result['delta']:+.4f}, with a 95% interval of {low:+.4f} to "
        f"{high:+.4f} over {result['images_compared']:,} images{groups}.",
        bold=True,
    )


def _print_changes(title: str, changes: Json, form: str) -> None:
    rows = [(name, f"{of['a']:{form}}", f"{of['b']:{form}}", f"{of['delta']:+{form}}") for name, of in changes.items()]
    if rows:
        common.print_table((title, "A", "B", "change"), rows)
        click.echo()
