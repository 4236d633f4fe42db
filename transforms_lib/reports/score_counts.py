"""The counts from which report.html works out its figures, and chooses its worst images, at any threshold."""

import decimal
from collections.abc import Collection, Iterable

import numpy as np

from transforms_lib.evaluation.analysis import Analysis
from transforms_lib.evaluation.metrics.matching import IGNORED
from transforms_lib.evaluation.tables import rows_of_each
from transforms_lib.json_values import Json

_STEPS = 1000
_NEAR_ONE = np.unique([(1 - np.arange(1, 100) / 10**digits).round(digits) for digits in range(5, 10)])


def best_thresholds(analysis: Analysis) -> dict[str, float]:
    """For each class of which anything is found, a short number that keeps just what its best threshold does."""
    found, names, best = analysis.matches.detections, analysis.matches.truth.class_names, {}
    for name, rows in zip(names, rows_of_each(found.classes, len(names)), strict=True):
        if (point := analysis.metrics["best_f1"]["per_class"].get(name)) and point["recall"]:
            scores = found.scores[rows]
            best[name] = _rounded_down(point["conf"], scores[scores < point["conf"]].max(initial=-np.inf))
    return best


def _rounded_down(value: float, above: float) -> float:
    exact = decimal.Decimal(repr(value))
    shorter = (float(exact.scaleb(places).to_integral(decimal.ROUND_FLOOR).scaleb(-places)) for places in range(3, 12))
    return next((each for each in shorter if each > above), value)


def thresholds_of(analysis: Analysis, named: Iterable[float]) -> np.ndarray:
    """Thousandths, unless scores lie outside 0 to 1; finer steps where they crowd below 1; and those that are named."""
    scores = analysis.matches.detections.scores
    low, high = np.floor(scores.min(initial=0)), np.ceil(scores.max(initial=1))
    steps = low + (high - low) * np.arange(_STEPS + 1) / _STEPS
    near_one = _NEAR_ONE[: _NEAR_ONE.searchsorted(scores[scores < 1].max(initial=0))]
    return np.unique(
        [*steps, *near_one, *named, analysis.conf, analysis.metrics.get("at_precision", {}).get("conf", low)]
    )


def levels_of(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The place of the highest threshold that keeps each score, or -1."""
    return thresholds.searchsorted(scores, side="right") - 1


def count_by_level(analysis: Analysis, thresholds: np.ndarray, pictured: Collection[int]) -> Json:
    matches = analysis.matches
    truth, found = matches.truth, matches.detections
    levels, hits, false = levels_of(found.scores, thresholds), matches.claimed >= 0, matches.false()
    excused = matches.claimed == IGNORED
    in_pictures = np.isin(found.images, list(pictured))
    objects = np.bincount(truth.images[truth.counted], minlength=len(truth.image_ids))
    # An object is confused from the level of the mistaken detection down to that of the one that finds it.
    mistaken = np.flatnonzero(matches.mistaken_by >= 0)
    by = matches.mistaken_by[mistaken]
    pairs = truth.classes[mistaken] * len(truth.class_names) + found.classes[by]
    ends = np.minimum(levels[by], levels_of(matches.found_with[mistaken], thresholds))
    return {
        "thresholds": thresholds.tolist(),
        "names": truth.class_names,
        "objects": truth.objects_per_class().tolist(),
        "hits": _table(found.classes[hits], levels[hits]),
        "falses": _table(found.classes[false], levels[false]),
        "excused": _table(found.classes[excused], levels[excused]),
        "confusions": _table(np.tile(pairs, 2), np.append(levels[by], ends), np.repeat([1, -1], len(pairs))),
        "image_objects": {image: int(objects[image]) for image in pictured},
        "image_hits": _table(found.images[hits & in_pictures], levels[hits & in_pictures]),
        "image_falses": _table(found.images[false & in_pictures], levels[false & in_pictures]),
    }


def _table(keys: np.ndarray, levels: np.ndarray, counts: np.ndarray | None = None) -> list[list[int]]:
    """Columns of key, level and count, with a row for each pair of the first two."""
    span = levels.max(initial=0) + 2
    cells, cell = np.unique(keys * span + levels + 1, return_inverse=True)
    return np.array([cells // span, cells % span - 1, np.bincount(cell, counts)], int).tolist()


def worst_by_level(analysis: Analysis, thresholds: np.ndarray, count: int) -> list[list[int]]:
    """At each threshold, and then above them all, the images with the most errors. Of equals, the earlier is first."""
    matches = analysis.matches
    truth, found = matches.truth, matches.detections
    errors = np.bincount(truth.images[truth.counted], minlength=len(truth.image_ids))
    changes, ranks = matches.false().astype(int) - (matches.claimed >= 0), np.arange(len(errors))
    worst: list[list[int]] = []
    for rows in reversed(rows_of_each(levels_of(found.scores, thresholds), len(thresholds) + 1)):
        if worst and not len(rows):
            worst.append(worst[-1])
            continue
        np.add.at(errors, found.images[rows], changes[rows])
        order = ranks - errors * len(errors)
        first = np.argpartition(order, min(count, len(order)) - 1)[:count]
        worst.append([image for image in first[order[first].argsort()].tolist() if errors[image]])
    return worst[::-1]
