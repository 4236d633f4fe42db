"""The settings of `evaluate` and `compare`."""

import dataclasses
import re
from typing import Any

from transforms_lib.errors import InputError, ScoreTooLowError
from transforms_lib.json_values import Json, flattened
from transforms_lib.settings import parsers
from transforms_lib.settings.options import (
    integer,
    number,
    one_of,
    option,
    path,
    switch,
)
from transforms_lib.settings.prediction import PredictionSettings, TaskSettings, as_in_convert

_FIGURE = re.compile(
    r"mAP|mIoU|pixel_accuracy|top[15]|A[PR](\d*|[smlrcf])|(per_class|best_f1|at_precision|slices)\..+", re.DOTALL
)


def _floor(value: object) -> tuple[str, float]:
    name, _, least = str(value).rpartition("=")
    if not _FIGURE.fullmatch(name):
        raise ValueError(
            "expected NAME=VALUE, such as AP=0.4, mIoU=0.7, top1=0.8, per_class.person=0.5 or best_f1.recall=0.6"
        )
    return name, number(0, 1)(least)


def _sigmas(value: Any) -> tuple[float, ...]:
    sigmas = tuple(map(number(0), value.split(",") if isinstance(value, str) else value))
    if not sigmas or not all(sigmas):
        raise ValueError("expected a number above 0 for each keypoint, such as 0.026,0.025,0.025")
    return sigmas


@dataclasses.dataclass(frozen=True)
class ScoringSettings(TaskSettings):
    metric: str | None = one_of(
        None,
        ("coco", "lvis", "voc", "voc07", "dota"),
        "The metric. voc07 has 11 points. Default: voc for VOC, lvis for LVIS, dota for obb, else coco.",
    )
    match_iou: float = option(
        0.5,
        number(0, 1),
        "The IoU that counts as a match in VOC's mAP, the thresholds and the error analysis. Default: 0.5.",
        "P",
    )
    keypoint_sigmas: tuple[float, ...] | None = option(
        None, _sigmas, "The OKS sigma of each keypoint. Default: COCO's, for the 17 keypoints of a person.", "S,S,..."
    )
    scored_det: int | None = option(
        None,
        integer(1),
        "Score at most N detections for each image and class. Default: the metric's own, but all in dense scenes.",
        "N",
    )
    at_precision: float | None = option(
        None, number(0, 1), "Also find the confidence threshold that reaches this precision.", "P"
    )
    by: tuple[str, ...] = option(
        (),
        parsers.group_by,
        "Also give the figures for each value of an image's field, for ranges as in height:50,100, or for the first "
        "group of an expression in its file name. Repeatable.",
        "FIELD|REGEX",
        repeatable=True,
    )
    model_truth: bool = option(False, switch, "Score against labels that are marked as a model's.")
    fail_under: tuple[tuple[str, float], ...] = option(
        (),
        _floor,
        "Exit with code 4 if a metric is below this value, as in AP=0.4. Repeatable.",
        "NAME=VALUE",
        repeatable=True,
    )

    def __post_init__(self) -> None:
        if self.keypoint_sigmas and self.iou_type not in (None, "keypoints"):
            raise InputError("--keypoint-sigmas has no effect without --iou-type keypoints. Give both, or neither.")
        if self.at_precision is None and any(name.startswith("at_precision.") for name, _ in self.fail_under):
            raise InputError("--fail-under names a figure of --at-precision, which is not given. Add it.")

    def refuse_predicted(self, truth: str) -> None:
        if not self.model_truth:
            raise InputError(
                f"The labels of {truth} are a model's predictions, so a score would show only how far two models "
                "agree. Score against checked labels, or give --model-truth."
            )

    def check_figures(self, metrics: dict[str, object]) -> Json:
        """The metrics, unless a figure is below its `fail_under`."""
        figures = {name: value for name, value in flattened(metrics) if isinstance(value, float)}
        if unknown := [name for name, _ in self.fail_under if name not in figures]:
            raise InputError(
                f"--fail-under names {unknown[0]!r}, which this run does not give. "
                f"Choose a figure of its metrics.json, such as {next(iter(figures))}."
            )
        shortfalls = [
            f"{name} is {f'{figures[name]:.6g}' if figures[name] >= 0 else 'not known, as no object counts for it'}, "
            f"and --fail-under asks for {least:g}."
            for name, least in self.fail_under
            if round(figures[name], 12) < least  # a mean of tenths may fall short of itself
        ]
        if shortfalls:
            raise ScoreTooLowError(" ".join(shortfalls), metrics)
        return metrics


@dataclasses.dataclass(frozen=True)
class ComparisonSettings:
    resamples: int = option(
        1000, integer(20, 100_000), "The number of bootstrap samples for the confidence interval. Default: 1000.", "N"
    )
    seed: int = option(0, integer(0), "The seed of the bootstrap. Default: 0.", "N")
    group_by: str | None = option(
        None,
        parsers.group_by,
        "Resample together the images that share this field, or this expression's first group in their file name.",
        "FIELD|REGEX",
    )
    fail_if_worse: bool = option(False, switch, "Exit with code 4 if B is clearly worse than A.")


@dataclasses.dataclass(frozen=True)
class _TruthSettings:
    truth: str | None = option(
        None, path, "The ground truth, in any format that convert reads. Default: the source of --dataset.", "SOURCE"
    )
    images: str | None = as_in_convert("images")
    source_format: str | None = as_in_convert("source_format")
    columns: tuple[tuple[str, str], ...] = as_in_convert("columns", ())
    box_format: str | None = as_in_convert("box_format")
    only: str | None = option(
        None, path, "Score only the images that this file lists, with one id on each line.", "FILE"
    )
    subset: bool | None = option(
        None, switch, "Score only the images that have outputs. --no-subset says that nothing was found in the others."
    )


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(ScoringSettings, PredictionSettings, _TruthSettings):
    boxes: str = one_of(
        "source",
        ("source", "resized", "fractions"),
        "Whether a results file's boxes are in source pixels, resized pixels or fractions. Default: source.",
    )

    def __post_init__(self) -> None:
        PredictionSettings.__post_init__(self)
        if not (self.truth or self.dataset):
            raise InputError("There is nothing to score against. Add --truth SOURCE or --dataset DIR.")
        if self.boxes != "source" and self.task != "bbox":
            raise InputError(f"--boxes {self.boxes} moves only boxes. Leave it out, or leave out --iou-type.")
        ScoringSettings.__post_init__(self)
