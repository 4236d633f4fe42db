from typing import Any

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.starting import starting
from transforms_lib.settings.prediction import PredictionSettings

MODEL_GROUPS = {
    "Reading the model's outputs": "cfg anchors anchor_masks names numbering",
    "The model's input": "resize size align round stride stride_pad rect_batch crop no_upscale fill "
    "interpolation input_scale normalize mean std bgr",
    "Choosing detections (--protocol and heads without NMS have other defaults)": "conf iou max_det single_label "
    "agnostic diou",
}


@click.command(
    "predict",
    cls=common.GroupedCommand,
    groups={"The options that matter first": "dataset split out head protocol"} | MODEL_GROUPS,
    others="Running",
    epilog="Whatever follows -- goes to Beam as pipeline options.",
)
@click.argument("model")
@common.settings_options(PredictionSettings)
@common.no_wait_option
@common.json_option
def command(model: str, no_wait: bool, as_json: bool, **flags: Any) -> None:
    """Run a detector on a converted dataset.

    MODEL is FILE.onnx, FILE.pt2, hf:NAME or module:name. It is code, so run only one that you trust.
    """
    flags = common.given(flags)
    settings, options = PredictionSettings.of(**flags), common.pipeline_options()
    with starting(options, settings.processes, None):
        from beam_pipelines.prediction import predict

        summary = predict(model, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(summary, as_json, _print_summary)


def _print_summary(summary: dict[str, Any]) -> None:
    resumed = f" ({summary['images_resumed']:,} from a stopped run)" if summary["images_resumed"] else ""
    found = f"{summary['detections']:,} detections in {summary['images']:,} images{resumed}"
    common.say(f"{found}, on {summary['device']}: {summary['output']}/detections.json")
