"""What the page's script needs in order to count correct, false and missed at the threshold that the reader chooses."""

from collections.abc import Collection
from typing import Any

import numpy as np

from transforms_lib.evaluation.analysis import Analysis

_STEPS = 1000


def thresholds_of(analysis: Analysis) -> np.ndarray:
    """Thousandths, unless scores lie outside 0 to 1, and those that metrics.json names for all classes."""
    scores = analysis.matches.detections.scores
    low, high = np.floor(scores.min(initial=0)), np.ceil(scores.max(initial=1))
    named = [analysis.conf, analysis.metrics.get("at_precision", {}).get("conf", analysis.conf)]
    return np.union1d(low + (high - low) * np.arange(_STEPS + 1) / _STEPS, named)


def levels_of(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The place of the highest threshold that keeps each score, or -1."""
    return thresholds.searchsorted(scores, side="right") - 1


def count_by_level(analysis: Analysis, thresholds: np.ndarray, pictured: Collection[int]) -> dict[str, Any]:
    matches = analysis.matches
    truth, found = matches.truth, matches.detections
    levels, hits, false = levels_of(found.scores, thresholds), matches.claimed >= 0, matches.false()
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
