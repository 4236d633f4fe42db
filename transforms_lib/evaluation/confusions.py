"""The arithmetic of the tasks that label whole images or their pixels: how often each class was taken for each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

NONE = -1  # where nothing, or no class of the truth's, was labelled or predicted


class Confusions(NamedTuple):
    """A sparse confusion matrix for each image. A row counts the image itself, or some of its pixels."""

    images: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray

    def where(self, rows: np.ndarray) -> "Confusions":
        return Confusions(*(column[rows] for column in self))

    @property
    def wrong(self) -> np.ndarray:
        return self.actual != self.predicted

    def totals(self, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
        """Rows of the hits, the labels and the predictions of each class. `weights` are those of the images."""
        counts = self.counts if weights is None else self.counts * weights[self.images]
        sums = (self.actual, counts * ~self.wrong), (self.actual, counts), (self.predicted, counts)
        return np.array([np.bincount(column - NONE, own, classes + 1)[1:] for column, own in sums])

    def pairs(self) -> np.ndarray:
        """Rows of the actual class, the predicted class and their count over all images, the commonest first."""
        pairs, pair = np.unique([self.actual, self.predicted], axis=1, return_inverse=True)
        counts = np.bincount(pair.ravel(), self.counts, pairs.shape[1]).astype(int)
        return np.vstack([pairs, counts])[:, np.argsort(-counts, kind="stable")]


def shares(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """NaN where there is no whole."""
    return np.divide(parts, wholes, out=np.full(np.shape(parts), np.nan), where=wholes > 0)


def ious(totals: np.ndarray) -> np.ndarray:
    hits, labelled, predicted = totals
    return shares(hits, labelled + predicted - hits)


def mean(values: np.ndarray) -> float:
    return float(np.nanmean(values)) if np.isfinite(values).any() else 0.0


class Rankings:
    """The images in the order of each class's scores, from images × classes of those and of the labels."""

    def __init__(self, scores: np.ndarray, labelled: np.ndarray) -> None:
        self._classes = []
        for own, is_labelled in zip(scores.T, labelled.T, strict=True):
            order = np.argsort(-own, kind="stable")[: np.isfinite(own).sum()]
            ends = np.flatnonzero(np.diff(own[order], append=-np.inf))  # equal scores go together
            self._classes.append((order, is_labelled[order], ends, np.flatnonzero(is_labelled)))

    def aps(self, weights: np.ndarray) -> np.ndarray:
        """Not interpolated, as scikit-learn has it. NaN for a class that no image has."""
        sums, totals = [], []
        for order, hits, ends, positives in self._classes:
            found, tried = (weights[order] * hits).cumsum()[ends], weights[order].cumsum()[ends]
            sums.append(np.diff(found, prepend=0) @ (found / tried.clip(1)))
            totals.append(weights[positives].sum())
        return shares(np.array(sums, float), np.array(totals))


class Verdict(NamedTuple):
    """What such a task makes of its predictions."""

    metric: str
    figures: dict[str, float]  # the first is the one that `compare` resamples
    per_class: np.ndarray  # NaN for a class that does not count
    confusions: Confusions
    scores: np.ndarray  # for each of their rows: how sure the model was, or for pixels their share of the label's
    suspects: np.ndarray  # rows whose label is in doubt, the surest first
    arrays: Mapping[str, np.ndarray] = {}  # any others that `compare` needs, with a row for each image
    more: Mapping[str, object] = {}  # for metrics.json
