"""From matched detections to precision curves and AP, and Pascal VOC's mAP."""

from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.evaluation.metrics.matching import IGNORED, match_voc, ranked
from transforms_lib.evaluation.metrics.overlaps import find_overlaps
from transforms_lib.evaluation.tables import RECALLS, ClassScore, Scores, Truth, stable_order

TENTHS = np.arange(11) / 10  # not i * 0.1, which overshoots a recall of exactly 3, 6 or 7 in 10
# None is for the area under the whole curve. DOTA's devkit does overshoot.
RECALL_POINTS = {"coco": RECALLS, "lvis": RECALLS, "voc07": TENTHS, "voc": None, "dota": np.arange(11) * 0.1}


class _Spans(NamedTuple):
    """For each hit, a span of `rows`: those of its class that rank with it or above it."""

    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def sums(self, weights: np.ndarray | None) -> np.ndarray:
        if weights is None:
            return self.ends - self.starts
        totals = np.append(0, weights[self.rows].cumsum())
        return totals[self.ends] - totals[self.starts]


class Ranking:
    """Precision peaks at each hit, so the hits alone give a curve.

    `classes` are those of ranked detections, and `claimed` is their match, or a row of matches for each of several
    IoUs. `objects` counts those of each class. With `weights`, each detection counts that many times.
    """

    def __init__(self, classes: np.ndarray, claimed: np.ndarray) -> None:
        order = stable_order(classes)
        classes, claimed = classes[order], np.atleast_2d(claimed)[:, order]
        self._levels, ranks = np.nonzero(claimed >= 0)
        self._level_count, self._classes = len(claimed), classes[ranks].astype(int)
        self._all = _Spans(order, np.searchsorted(classes, self._classes), ranks + 1)
        self._hits, self._ignored = self._among(claimed >= 0), self._among(claimed == IGNORED)

    def curves(
        self, objects: np.ndarray, points: np.ndarray = RECALLS, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """IoU × class × point: the best precision at that recall or more."""
        curve, recalls, precisions = self._peaks(objects, weights)
        best = np.zeros(self._level_count * len(objects) * len(points))
        np.maximum.at(best, curve * len(points) + np.searchsorted(points, recalls, side="right") - 1, precisions)
        return np.maximum.accumulate(best.reshape(self._level_count, -1, len(points))[..., ::-1], axis=-1)[..., ::-1]

    def aps(self, objects: np.ndarray, points: np.ndarray | None, weights: np.ndarray | None = None) -> np.ndarray:
        """IoU × class. A class with no objects has 0."""
        if points is not None:
            return self.curves(objects, points, weights).mean(-1)
        curve, _, precisions = self._peaks(objects, weights)
        # Complex numbers compare by their real part first, so the running maximum starts afresh at each curve.
        envelope = np.maximum.accumulate((1j * precisions - curve)[::-1])[::-1].imag
        widths = 1 if weights is None else weights[self._hits.rows]
        sums = np.bincount(curve, envelope * widths, self._level_count * len(objects))
        return sums.reshape(self._level_count, -1) / objects.clip(1)

    def _among(self, chosen: np.ndarray) -> _Spans:
        flat, offsets = np.flatnonzero(chosen), self._levels * chosen.shape[1]
        order, starts, ends = self._all
        return _Spans(
            order[np.nonzero(chosen)[1]], flat.searchsorted(offsets + starts), flat.searchsorted(offsets + ends)
        )

    def _peaks(self, objects: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The curve, recall and precision of each hit."""
        found, tried = self._hits.sums(weights), self._all.sums(weights) - self._ignored.sums(weights)
        curve = self._levels * len(objects) + self._classes
        return curve, found / objects.clip(1)[self._classes], found / tried.clip(1)


def mean_ap(aps: np.ndarray, counts: np.ndarray) -> float:
    """Over all IoUs, and the classes whose count is not 0."""
    return float(aps[:, counts > 0].mean()) if counts.any() else 0.0


def score_voc(truth: Truth, detections: Detections, iou: float = 0.5, *, eleven_point: bool = False) -> Scores:
    """`mAP` over the classes that have an object that counts: all-point, or at VOC2007's eleven.

    Widths are inclusive (xmax - xmin + 1), and a match needs an IoU of `iou` or more.
    """
    boxes = detections if detections.iou_type == "obb" else detections.only_boxes()
    return score_as_voc(truth, boxes, iou, TENTHS if eleven_point else None)


def score_as_voc(truth: Truth, detections: Detections, iou: float, points: np.ndarray | None) -> Scores:
    detections, objects = ranked(detections), truth.objects_per_class()
    overlaps = find_overlaps(truth, detections, iou, voc=True)
    claimed = match_voc(truth, len(detections), overlaps.where(overlaps.of_same_class(truth, detections)), iou)
    ranking = Ranking(detections.classes, claimed)
    aps, [curves] = ranking.aps(objects, points), ranking.curves(objects)
    per_class = {index: ClassScore(float(aps[0, index]), curves[index]) for index in np.flatnonzero(objects).tolist()}
    return Scores({"mAP": mean_ap(aps, objects)}, per_class)
