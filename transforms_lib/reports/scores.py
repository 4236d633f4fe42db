"""The files that an evaluation leaves in `--out`, with report.html."""

import json
from typing import NamedTuple

import numpy as np

from transforms_lib.evaluation.analysis import Analysis
from transforms_lib.evaluation.analysis.errors import MEANINGS
from transforms_lib.evaluation.analysis.slices import weakest_first
from transforms_lib.evaluation.image_scores import ImageEvaluation
from transforms_lib.evaluation.metrics.ranking import Ranking
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation
from transforms_lib.json_values import Json
from transforms_lib.prediction.results_folder import DETECTIONS, METRICS, ResultsFolder
from transforms_lib.reports import page
from transforms_lib.reports.image_scores import render_image_report
from transforms_lib.reports.score_counts import (
    best_thresholds,
    count_by_level,
    levels_of,
    thresholds_of,
    worst_by_level,
)
from transforms_lib.reports.score_pictures import WORST_IMAGES, Pixels, choose_worst, suspect_figures, worst_figures
from transforms_lib.settings.evaluation import EvaluationSettings
from transforms_lib.settings.options import flag, options_of


class _ClassRow(NamedTuple):
    position: int
    name: str
    objects: int
    ap: float
    curve: str


def render_report(evaluation: Evaluation) -> str:
    settings, analysis, matches = evaluation.plan.settings, evaluation.analysis, evaluation.analysis.matches
    objects, best = matches.truth.objects_per_class(), best_thresholds(analysis)
    thresholds = thresholds_of(analysis, best.values())
    [curves] = Ranking(matches.detections.classes, matches.claimed).curves(objects)
    pixels, by_level = (
        Pixels(evaluation.plan, evaluation.truth.images),
        worst_by_level(analysis, thresholds, WORST_IMAGES),
    )
    pictured = choose_worst(by_level, int(levels_of(np.array(analysis.conf), thresholds)))
    worst = worst_figures(analysis.findings, pixels, pictured, thresholds)
    suspects = suspect_figures(analysis.findings, pixels)
    ids = {image: matches.truth.image_ids[image] for images in by_level for image in images}
    return page.render(
        "evaluation.html",
        plan=evaluation.plan,
        metrics=evaluation.metrics(),
        figures=analysis.scores.figures,
        sliced=weakest_first(analysis.metrics),
        meanings=MEANINGS,
        iou=matches.rules.iou,
        conf=analysis.conf,
        counts=count_by_level(analysis, thresholds, pictured) | {"worst": by_level, "ids": ids},
        best=best,
        classes=_class_rows(analysis, curves),
        mean_curve=_curve(curves.sum(0) / max(np.count_nonzero(objects), 1)),
        worst=worst if pixels.are_at_hand else [],
        suspects=suspects if pixels.are_at_hand else [],
        has_errors=bool(ids),
        suspected=len(analysis.findings.suspects.rows),
        settings=_telling_settings(settings),
    )


def _telling_settings(settings: EvaluationSettings) -> Json:
    """Only what bears on the figures, so that the page is the same wherever it is made."""
    names = (
        name for name in options_of(settings) if name not in ("out", "workers", "batch_size", "device", "accelerator")
    )
    values = ((name, getattr(settings, name)) for name in names)
    return {flag(name): value for name, value in values if value not in (getattr(type(settings), name), "bbox")}


def _class_rows(analysis: Analysis, curves: np.ndarray) -> list[_ClassRow]:
    """The most frequent first."""
    names, objects = analysis.matches.truth.class_names, analysis.matches.truth.objects_per_class().tolist()
    rows = [
        _ClassRow(index, names[index], objects[index], score.ap, _curve(curves[index]))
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


def write_scores(evaluation: Evaluation | ImageEvaluation) -> None:
    if isinstance(evaluation, ImageEvaluation):
        report = render_image_report(evaluation, _telling_settings(evaluation.plan.settings))
        files = evaluation.files() | {"report.html": report.encode(errors="replace")}
    else:
        files = evaluation.files() | {"report.html": render_report(evaluation).encode(errors="replace")}
        files[DETECTIONS] = evaluation.results_json()
    files[METRICS] = json.dumps(evaluation.metrics(), indent=1).encode() + b"\n"
    scores_folder(evaluation.plan).replace({name: [content] for name, content in files.items()})
