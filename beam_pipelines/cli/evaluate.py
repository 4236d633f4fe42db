from typing import Any

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.figures import print_figures, showing_low_scores
from beam_pipelines.cli.predict import MODEL_GROUPS
from beam_pipelines.cli.starting import starting
from transforms_lib.prediction.models import is_model
from transforms_lib.settings.prediction import EvaluationSettings, is_json

_GROUPS = {
    "The options that matter first": "dataset truth split out head protocol",
    "Scoring": "metric iou_type boxes only subset at_precision fail_under match_iou scored_det keypoint_sigmas scorer",
    "Reading the ground truth": "images source_format columns box_format",
}


@click.command(
    "evaluate",
    cls=common.GroupedCommand,
    groups=_GROUPS | MODEL_GROUPS,
    others="Running",
    epilog="Whatever follows -- goes to Beam as pipeline options.",
)
@click.argument("outputs")
@common.settings_options(EvaluationSettings)
@common.no_wait_option
@common.json_option
def command(outputs: str, no_wait: bool, as_json: bool, **flags: Any) -> None:
    """Score a detector, its saved outputs or its results.

    OUTPUTS is one of three things: a model, as `predict` takes it; a folder of the tensors that a model gave, in .npz,
    .npy, .pt or .safetensors files; or a COCO results file. Give the ground truth with --dataset or --truth.
    """
    flags = common.given(flags)
    settings, options = EvaluationSettings.of(**flags), common.pipeline_options()
    decoder = None if is_json(outputs) or is_model(outputs) else "transforms_lib.prediction.decoding"
    with showing_low_scores(as_json, settings.out), starting(options, settings.processes, decoder):
        from beam_pipelines.evaluation import evaluate

        metrics = evaluate(outputs, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(metrics, as_json, lambda figures: print_figures(figures, settings.out))
