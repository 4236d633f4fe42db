"""The files that an evaluation leaves in `--out`, with report.html."""

import json
from typing import NamedTuple

import numpy as np

from transforms_lib.evaluation.analysis import Analysis
from transforms_lib.evaluation.analysis.errors import MEANINGS
from transforms_lib.evaluation.metrics.ranking import Ranking
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation
from transforms_lib.prediction.results_folder import DETECTIONS, METRICS, ResultsFolder
from transforms_lib.reports import page
from transforms_lib.reports.score_pictures import MOST_BOXES, Pictures, count_by_level, thresholds_of
from transforms_lib.settings.options import flag, options_of


class _ClassRow(NamedTuple):
    position: int
    name: str
    objects: int
    detections: int
    ap: float
    curve: str


def render_report(evaluation: Evaluation) -> str:
    settings, analysis, matches = evaluation.plan.settings, evaluation.analysis, evaluation.analysis.matches
    objects, thresholds = matches.truth.objects_per_class(), thresholds_of(analysis)
    [curves] = Ranking(matches.detections.classes, matches.claimed).curves(objects)
    pictures = Pictures(evaluation, thresholds)
    worst = pictures.worst()
    return page.render(
        "evaluation.html",
        plan=evaluation.plan,
        metrics=evaluation.metrics(),
        figures=analysis.scores.figures,
        meanings=MEANINGS,
        iou=matches.rules.iou,
        conf=analysis.conf,
        counts=count_by_level(analysis, thresholds, [figure.image for figure in worst]),
        classes=_class_rows(analysis, curves),
        mean_curve=_curve(curves.sum(0) / max(np.count_nonzero(objects), 1)),
        worst=worst,
        suspects=list(pictures.suspects()),
        most_boxes=MOST_BOXES,
        settings={flag(name): getattr(settings, name) for name in options_of(settings) if _matters(evaluation, name)},
    )


def _matters(evaluation: Evaluation, name: str) -> bool:
    """Only what bears on the figures, so that the page is the same wherever it is made."""
    settings = evaluation.plan.settings
    if name in ("out", "workers", "batch_size", "device", "accelerator"):
        return False
    return getattr(settings, name) != getattr(type(settings), name)


def _class_rows(analysis: Analysis, curves: np.ndarray) -> list[_ClassRow]:
    """The most frequent first."""
    names, objects = analysis.matches.truth.class_names, analysis.matches.truth.objects_per_class().tolist()
    found = np.bincount(analysis.matches.detections.classes, minlength=len(names)).tolist()
    rows = [
        _ClassRow(index, names[index], objects[index], found[index], score.ap, _curve(curves[index]))
        for index, score in analysis.scores.per_class.items()
    ]
    return sorted(rows, key=lambda row: -row.objects)


def _curve(precisions: np.ndarray) -> str:
    """SVG points in a square of 100, without those inside a level run."""
    heights = (100 * (1 - precisions)).round(1)
    bends = np.flatnonzero(np.diff(heights, prepend=np.inf) != 0)
    return " ".join(f"{step},{heights[step]:g}" for step in np.unique([*bends, *bends[1:] - 1, len(heights) - 1]))


def scores_folder(plan: EvaluationPlan) -> ResultsFolder:
    return ResultsFolder(
        plan.settings.out, inputs=(plan.outputs if plan.is_results_file else None, plan.settings.names)
    )


def write_scores(evaluation: Evaluation) -> None:
    files = evaluation.analysis.files() | {
        "report.html": render_report(evaluation).encode(errors="replace"),
        DETECTIONS: evaluation.results_json(),
        METRICS: json.dumps(evaluation.metrics(), indent=1).encode() + b"\n",
    }
    scores_folder(evaluation.plan).replace({name: [content] for name, content in files.items()})
