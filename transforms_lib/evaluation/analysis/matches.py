"""What became of each detection and each object, and which confidence threshold to use."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.evaluation.metrics.matching import IGNORED, NO_OBJECT, excused, match_coco, match_voc, ranked
from transforms_lib.evaluation.metrics.overlaps import Overlaps, find_overlaps
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS, Ranking, mean_ap
from transforms_lib.evaluation.tables import Truth, rows_of_each
from transforms_lib.json_values import Json

BACKGROUND_IOU = 0.1  # TIDE's: a detection that overlaps nothing by more lies on the background


class Rules(NamedTuple):
    metric: str
    iou: float

    @property
    def least_iou(self) -> float:
        """DOTA's devkit asks for more than `iou`."""
        return float(np.nextafter(self.iou, 1)) if self.metric == "dota" else self.iou

    @property
    def are_vocs(self) -> bool:
        return self.metric in ("voc", "voc07", "dota")


class Nearest(NamedTuple):
    """For each detection, the object that counts which it overlaps most, or -1 and 0."""

    objects: np.ndarray
    ious: np.ndarray


@dataclasses.dataclass(frozen=True)
class Matches:
    """A match does not depend on the detections below it, so it holds at every threshold."""

    truth: Truth
    detections: Detections  # ranked
    rules: Rules
    overlaps: Overlaps

    @classmethod
    def of(cls, truth: Truth, detections: Detections, rules: Rules, least: float = BACKGROUND_IOU) -> "Matches":
        """Overlaps below `least` are left out, unless they make a match."""
        detections = ranked(detections)
        overlaps = find_overlaps(truth, detections, min(least, rules.iou), voc=rules.are_vocs)
        return cls(truth, detections, rules, overlaps)

    def claimed_at(self, ious: Sequence[float]) -> np.ndarray:
        count, overlaps = len(self.detections), self.overlaps.where(self._of_same_class)
        if self.rules.are_vocs:
            return np.array([match_voc(self.truth, count, overlaps, iou) for iou in ious])
        claimed = match_coco(self.truth, count, overlaps, ious, self.truth.counted)
        claimed[(claimed == NO_OBJECT) & excused(self.truth, self.detections)] = IGNORED
        return claimed

    @cached_property
    def claimed(self) -> np.ndarray:
        return self.claimed_at([self.rules.least_iou])[0]

    @cached_property
    def found_with(self) -> np.ndarray:
        """For each object, the score of the detection that claims it, or -inf."""
        hits, scores = self.claimed >= 0, np.full(len(self.truth.images), -np.inf)
        scores[self.claimed[hits]] = self.detections.scores[hits]
        return scores

    @cached_property
    def of_own_class(self) -> Nearest:
        return self._nearest(self._of_same_class)

    @cached_property
    def of_other_class(self) -> Nearest:
        return self._nearest(~self._of_same_class)

    @cached_property
    def mistaken_by(self) -> np.ndarray:
        """For each object, the best false detection that would match it but for its class, or -1."""
        objects, ious = self.of_other_class
        return self.best_for_each_object(objects, self.false() & (objects >= 0) & (ious >= self.rules.iou))

    def best_for_each_object(self, objects: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The first of the `chosen` detections whose entry in `objects` it is, or -1."""
        named, first = np.unique(objects[chosen], return_index=True)
        best = np.full(len(self.truth.images), -1)
        best[named] = np.flatnonzero(chosen)[first]
        return best

    def false(self, conf: float = -np.inf) -> np.ndarray:
        return (self.claimed == NO_OBJECT) & (self.detections.scores >= conf)

    def missed(self, conf: float) -> np.ndarray:
        return self.truth.counted & (self.found_with < conf)

    def errors_per_image(self, conf: float) -> np.ndarray:
        images = np.concatenate([self.truth.images[self.missed(conf)], self.detections.images[self.false(conf)]])
        return np.bincount(images, minlength=len(self.truth.image_ids))

    def ap(self) -> float:
        objects = self.truth.objects_per_class()
        aps = Ranking(self.detections.classes, self.claimed).aps(objects, RECALL_POINTS[self.rules.metric])
        return mean_ap(aps, objects)

    @cached_property
    def _of_same_class(self) -> np.ndarray:
        return self.overlaps.of_same_class(self.truth, self.detections)

    def _nearest(self, pairs: np.ndarray) -> Nearest:
        counted = self.truth.counted[self.overlaps.objects]
        return Nearest(*self.overlaps.where(pairs & counted).nearest(len(self.detections)))


class _Curve(NamedTuple):
    """An entry for each threshold, from the highest, which keeps nothing."""

    conf: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, hits: np.ndarray, objects: int) -> "_Curve":
        kept = np.append(0, np.flatnonzero(np.diff(scores, append=-np.inf)) + 1)  # equal scores go together
        found, above_all = np.append(0, hits.cumsum())[kept], max(1.0, np.nextafter(scores.max(initial=0), np.inf))
        conf = np.append(above_all, scores)[kept]
        return cls(conf, found / kept.clip(1), found / max(objects, 1), 2 * found / (kept + objects).clip(1))


class Ranked(NamedTuple):
    """All that a threshold is chosen from: the predictions that count, best first, and the labels of each class."""

    names: Sequence[str]
    labels: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, matches: Matches) -> "Ranked":
        truth, counted = matches.truth, matches.claimed != IGNORED
        found = matches.detections.only_boxes()[counted]
        return cls(
            truth.class_names, truth.objects_per_class(), found.classes, found.scores, matches.claimed[counted] >= 0
        )


def thresholds(ranked: Ranked, precision: float | None) -> tuple[Json, list[str]]:
    """Those of the highest F1, and of the highest recall at a precision; and a warning where none reaches that.

    Where nothing is found, it is one that keeps nothing.
    """
    points = {"best_f1": _choose(ranked, lambda curve: curve.f1)}
    if precision is None:
        return points, []
    points["at_precision"] = reached = _choose(ranked, lambda curve: curve.recall * (curve.precision >= precision))
    return points, [] if reached["recall"] else [f"No threshold reaches a precision of {precision:g}."]


def _choose(ranked: Ranked, merit: Callable[[_Curve], np.ndarray]) -> Json:
    """For all classes together, and for each that has an object."""
    names, labels, classes, scores, hits = ranked
    by_class = zip(names, rows_of_each(classes, len(names)), labels.tolist(), strict=True)
    per_class = {
        name: _best(merit, _Curve.of(scores[rows], hits[rows], count)) for name, rows, count in by_class if count
    }
    return _best(merit, _Curve.of(scores, hits, int(labels.sum()))) | {"per_class": per_class}


def _best(merit: Callable[[_Curve], np.ndarray], curve: _Curve) -> Json:
    best = merit(curve).argmax()
    return {name: float(values[best]) for name, values in curve._asdict().items()}
