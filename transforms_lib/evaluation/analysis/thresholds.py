"""Which confidence threshold to use. A threshold keeps the detections whose score is that or more."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.metrics.matching import IGNORED
from transforms_lib.evaluation.tables import rows_of_each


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


def best_f1(matches: Matches) -> dict[str, Any]:
    """The threshold of the highest F1. Where nothing is found, it is one that keeps nothing."""
    return _choose(matches, lambda curve: curve.f1)


def at_precision(matches: Matches, precision: float) -> dict[str, Any]:
    """The threshold of the highest recall at this precision or more. Where there is none, one that keeps nothing."""
    return _choose(matches, lambda curve: curve.recall * (curve.precision >= precision))


def _choose(matches: Matches, merit: Callable[[_Curve], np.ndarray]) -> dict[str, Any]:
    """For all classes together, and for each that has an object."""
    counted, objects = matches.claimed != IGNORED, matches.truth.objects_per_class().tolist()
    scores, hits = matches.detections.scores[counted], matches.claimed[counted] >= 0
    by_class = zip(
        matches.truth.class_names, rows_of_each(matches.detections.classes[counted], len(objects)), objects, strict=True
    )
    per_class = {
        name: _best(merit, _Curve.of(scores[rows], hits[rows], count)) for name, rows, count in by_class if count
    }
    return _best(merit, _Curve.of(scores, hits, sum(objects))) | {"per_class": per_class}


def _best(merit: Callable[[_Curve], np.ndarray], curve: _Curve) -> dict[str, Any]:
    best = merit(curve).argmax()
    return {name: float(values[best]) for name, values in curve._asdict().items()}
