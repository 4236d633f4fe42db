"""From the tables of truth and detections to figures, and to what should be done next. `analyse` is the way in."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from transforms_lib.detection.detections import CONFIDENT, Detections
from transforms_lib.evaluation.analysis import comparison, errors
from transforms_lib.evaluation.analysis.errors import error_costs, find_suspects
from transforms_lib.evaluation.analysis.matches import Matches, Ranked, Rules, thresholds
from transforms_lib.evaluation.metrics.coco import counted_in_lvis, score_coco, score_lvis
from transforms_lib.evaluation.metrics.matching import capped, groups, places
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS, score_as_voc
from transforms_lib.evaluation.tables import Scores, Truth
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.prediction.protocols import LVIS_DETECTIONS
from transforms_lib.settings.evaluation import ScoringSettings

_NOTICEABLE_LOSS = 0.001
_TRIED_TIMES = 5  # the cap, in telling what it costs


@dataclasses.dataclass(frozen=True)
class Analysis:
    metrics: dict[str, Any]  # the content of metrics.json, less the device
    scores: Scores
    matches: Matches
    scored: np.ndarray  # for each image, whether it counts

    @property
    def conf(self) -> float:
        """The threshold at which errors are listed. Where nothing is found, the confident detections show why."""
        best = self.metrics["best_f1"]
        return best["conf"] if best["f1"] else CONFIDENT

    def files(self) -> dict[str, bytes]:
        """What goes beside metrics.json, by name."""
        return {
            "errors.csv": errors.errors_csv(self.matches, self.conf),
            "suspects.csv": errors.suspects_csv(self.matches, find_suspects(self.matches, self.conf)),
            comparison.NAME: comparison.encode(self.matches, self.scored, self.conf),
        }


def analyse(
    truth: Truth, detections: Detections, settings: ScoringSettings | None = None, scored: np.ndarray | None = None
) -> Analysis:
    """Score by the `settings`, whose metric is COCO's unless they say otherwise. Class names must be distinct.

    `scored` says which images count, by default all. The tables hold the rows of those images only.
    """
    settings = settings or ScoringSettings()
    scored = np.ones(len(truth.image_ids), bool) if scored is None else scored
    rules = Rules(settings.metric or "coco", settings.match_iou)
    truth = truth if rules.metric == "lvis" else dataclasses.replace(truth, exhaustive=None)
    counted, scores, warnings = _score(truth, detections, settings, rules)
    matches = Matches.of(truth, counted, rules)
    points, unreached = thresholds(Ranked.of(matches), settings.at_precision)
    if rules.metric != "lvis":
        warnings += _cap_warnings(matches, detections)
    warnings += unreached
    metrics = {
        "metric": rules.metric,
        "images": int(scored.sum()),
        "images_left_out": int((~scored).sum()),
        **({} if detections.iou_type == "bbox" else {"iou_type": detections.iou_type}),
        "objects": len(truth.images),
        "detections": len(detections),
        **scores.figures,
        "per_class": {truth.class_names[index]: score.ap for index, score in scores.per_class.items()},
        **points,
        "errors": error_costs(matches),
        "warnings": warnings,
    }
    return Analysis(metrics, scores, matches, scored)


def _score(
    truth: Truth, detections: Detections, settings: ScoringSettings, rules: Rules
) -> tuple[Detections, Scores, list[str]]:
    """The detections that count, their figures, and a warning where more count than usual."""
    if rules.are_vocs:
        counted = capped(truth, detections, settings.scored_det)
        return counted, score_as_voc(truth, counted, rules.least_iou, RECALL_POINTS[rules.metric]), []
    if rules.metric == "lvis":
        most = settings.scored_det or LVIS_DETECTIONS
        counted = counted_in_lvis(truth, detections, most)
        return counted, score_lvis(truth, counted, most), []
    most = settings.scored_det or task_of(detections.iou_type).scored_det
    densest = np.unique(groups(truth, truth)[truth.counted], return_counts=True)[1].max(initial=0)
    if settings.scored_det or densest <= most:
        counted = capped(truth, detections, most)
        return counted, score_coco(truth, counted, scored_det=most), []
    every = max(len(detections), most + 1)
    figures, per_class = score_coco(truth, detections, scored_det=every)
    warning = (
        f"All detections count, since an image has {densest:,} objects of one class. "
        f"For the figures of pycocotools, which counts {most}, give --scored-det {most}."
    )
    figures = {"AR" if name == f"AR{every}" else name: value for name, value in figures.items()}
    return detections, Scores(figures, per_class), [warning]


def _cap_warnings(matches: Matches, given: Detections) -> Iterator[str]:
    if cut := len(given) - len(matches.detections):
        most, ap = places(matches.truth, matches.detections).max() + 1, matches.ap()
        more = capped(matches.truth, given, _TRIED_TIMES * most)
        whole = Matches.of(matches.truth, more, matches.rules, least=1).ap()
        if whole - ap >= _NOTICEABLE_LOSS:
            yield (
                f"The score is cut: only the best {most:,} detections of an image and class count, which leaves out "
                f"{cut:,}. With more, AP at IoU {matches.rules.iou:g} would be {whole:.3f} rather than {ap:.3f}. "
                f"To count all, give --scored-det {places(matches.truth, given).max() + 1}."
            )
