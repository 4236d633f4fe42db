"""From the tables of truth and detections to figures, and to what should be done next. `analyse` is the way in."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import CONFIDENT, Detections
from transforms_lib.evaluation.analysis.errors import error_costs
from transforms_lib.evaluation.analysis.findings import ObjectFindings
from transforms_lib.evaluation.analysis.matches import Matches, Ranked, Rules, thresholds
from transforms_lib.evaluation.analysis.outcomes import Outcomes
from transforms_lib.evaluation.analysis.slices import Slice, score_slices
from transforms_lib.evaluation.metrics.coco import as_lvis, coco_scorer, counted_in_lvis, score_coco
from transforms_lib.evaluation.metrics.matching import capped, groups, places
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS, Ranking, mean_ap, score_as_voc
from transforms_lib.evaluation.tables import ClassScore, Scores, Truth
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.json_values import Json
from transforms_lib.prediction.protocols import LVIS_DETECTIONS
from transforms_lib.settings.evaluation import ScoringSettings

_NOTICEABLE_LOSS = 0.001
_TRIED_TIMES = 5  # the cap, in telling what it costs


@dataclasses.dataclass(frozen=True)
class Analysis:
    metrics: Json  # the content of metrics.json, less the device
    scores: Scores
    matches: Matches
    scored: np.ndarray  # for each image, whether it counts

    @property
    def conf(self) -> float:
        """The threshold at which errors are listed. Where nothing is found, the confident detections show why."""
        best = self.metrics["best_f1"]
        return best["conf"] if best["f1"] else CONFIDENT

    @functools.cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.matches, self.scored, self.conf)

    @functools.cached_property
    def findings(self) -> ObjectFindings:
        return ObjectFindings.of(self.matches, self.scored, self.conf)

    def files(self) -> dict[str, bytes]:
        """The tables that go beside metrics.json, by name."""
        return self.findings.files()


def analyse(
    truth: Truth,
    detections: Detections,
    settings: ScoringSettings | None = None,
    scored: np.ndarray | None = None,
    slices: Mapping[str, Slice] | None = None,
) -> Analysis:
    """Score by the `settings`, whose metric is COCO's unless they say otherwise. Class names must be distinct.

    `scored` says which images count, by default all. The tables hold the rows of those images only.
    """
    settings = settings or ScoringSettings()
    scored = np.ones(len(truth.image_ids), bool) if scored is None else scored
    rules = Rules(settings.metric or "coco", settings.match_iou)
    truth = truth if rules.metric == "lvis" else dataclasses.replace(truth, exhaustive=None)
    counted, most, named, warnings = _counting(truth, detections, settings, rules)
    if rules.are_vocs:
        scores = score_as_voc(truth, counted, rules.least_iou, RECALL_POINTS[rules.metric])
    else:
        scores = named(score_coco(truth, counted, scored_det=most))
    matches = Matches.of(truth, counted, rules)
    points, unreached = thresholds(Ranked.of(matches), settings.at_precision)
    warnings += tuple(_cap_warnings(matches, detections)) if rules.metric != "lvis" else ()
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
        "warnings": [*warnings, *unreached],
    }
    analysis = Analysis(metrics, scores, matches, scored)
    if slices:
        scorer = functools.partial(_voc_scores, matches) if rules.are_vocs else coco_scorer(truth, counted, most)

        def figures(images: np.ndarray) -> Json:
            own = named(scorer(images))
            per_class = {truth.class_names[index]: score.ap for index, score in own.per_class.items()}
            return {"objects": int(images[truth.images].sum()), **own.figures, "per_class": per_class}

        metrics |= score_slices(slices, scored, analysis.outcomes, figures)
    return analysis


def _voc_scores(matches: Matches, images: np.ndarray) -> Scores:
    truth, rows = matches.truth, images[matches.detections.images]
    objects = truth.objects(images[truth.images]).objects_per_class()
    aps = Ranking(matches.detections.classes[rows], matches.claimed[rows]).aps(
        objects, RECALL_POINTS[matches.rules.metric]
    )
    per_class = {index: ClassScore(float(aps[0, index]), np.zeros(0)) for index in np.flatnonzero(objects).tolist()}
    return Scores({"mAP": mean_ap(aps, objects) if objects.any() else -1.0}, per_class)


class _Counting(NamedTuple):
    detections: Detections  # that count
    most: int  # of an image and class
    named: Callable[[Scores], Scores] = lambda scores: scores  # from COCO's figures to the metric's own
    warnings: tuple[str, ...] = ()  # where more count than usual


def _counting(truth: Truth, detections: Detections, settings: ScoringSettings, rules: Rules) -> _Counting:
    if rules.are_vocs:
        return _Counting(capped(truth, detections, settings.scored_det), 0)
    if rules.metric == "lvis":
        most = settings.scored_det or LVIS_DETECTIONS
        return _Counting(counted_in_lvis(truth, detections, most), most, functools.partial(as_lvis, truth, most))
    most = settings.scored_det or task_of(detections.iou_type).scored_det
    densest = np.unique(groups(truth, truth)[truth.counted], return_counts=True)[1].max(initial=0)
    if settings.scored_det or densest <= most:
        return _Counting(capped(truth, detections, most), most)
    every = max(len(detections), most + 1)
    warning = (
        f"All detections count, since an image has {densest:,} objects of one class. "
        f"For the figures of pycocotools, which counts {most}, give --scored-det {most}."
    )

    def named(scores: Scores) -> Scores:
        figures = {"AR" if name == f"AR{every}" else name: value for name, value in scores.figures.items()}
        return scores._replace(figures=figures)

    return _Counting(detections, every, named, (warning,))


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
