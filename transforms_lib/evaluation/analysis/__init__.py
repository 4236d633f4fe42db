"""From the tables of truth and detections to figures, and to what should be done next. `analyse` is the way in."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from transforms_lib.evaluation.analysis import listings, outcomes_file, thresholds
from transforms_lib.evaluation.analysis.error_types import error_costs
from transforms_lib.evaluation.analysis.matches import Matches, Rules
from transforms_lib.evaluation.analysis.suspects import find_suspects
from transforms_lib.evaluation.metrics.coco import SCORED_DET, score_coco
from transforms_lib.evaluation.metrics.matching import CONFIDENT, capped, places
from transforms_lib.evaluation.metrics.tables import Detections, Scores, Truth
from transforms_lib.evaluation.metrics.voc import score_voc
from transforms_lib.evaluation.scoring_settings import ScoringSettings

_NOTICEABLE_LOSS = 0.001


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
            "errors.csv": listings.errors_csv(self.matches, self.conf),
            "suspects.csv": listings.suspects_csv(self.matches, find_suspects(self.matches, self.conf)),
            outcomes_file.NAME: outcomes_file.encode(self.matches, self.scored, self.conf),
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
    most = settings.scored_det or (SCORED_DET[detections.iou_type] if rules.metric == "coco" else None)
    counted = capped(truth, detections, most)
    if rules.metric == "coco":
        scores = score_coco(truth, counted, settings.scorer, scored_det=most)
    else:
        scores = score_voc(truth, counted, rules.iou, eleven_point=rules.metric == "voc07")
    matches = Matches.of(truth, counted, rules)
    points = {"best_f1": thresholds.best_f1(matches)}
    warnings = list(_cap_warnings(matches, detections, most))
    if settings.at_precision is not None:
        points["at_precision"] = reached = thresholds.at_precision(matches, settings.at_precision)
        if not reached["recall"]:
            warnings.append(f"No threshold reaches a precision of {settings.at_precision:g}.")
    metrics = {
        "metric": rules.metric,
        "images": int(scored.sum()),
        "images_left_out": int((~scored).sum()),
        "objects": len(truth.images),
        "detections": len(detections),
        **scores.figures,
        "per_class": {truth.class_names[index]: score.ap for index, score in scores.per_class.items()},
        **points,
        "errors": error_costs(matches),
        "warnings": warnings,
    }
    return Analysis(metrics, scores, matches, scored)


def _cap_warnings(matches: Matches, given: Detections, most: int | None) -> Iterator[str]:
    if cut := len(given) - len(matches.detections):
        ap, whole = matches.ap(), Matches.of(matches.truth, given, matches.rules, least=1).ap()
        if whole - ap >= _NOTICEABLE_LOSS:
            yield (
                f"The score is cut: only the best {most:,} detections of an image and class count, which leaves out "
                f"{cut:,}. With them, AP at IoU {matches.rules.iou:g} would be {whole:.3f} rather than {ap:.3f}. "
                f"To count all, give --scored-det {places(matches.truth, given).max() + 1}."
            )
