"""Scoring the classes of whole images: accuracy where each has one, and average precision where some have several."""

from collections.abc import Sequence

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.evaluation.confusions import NONE, Confusions, Rankings, Verdict, mean, shares
from transforms_lib.evaluation.tables import Truth
from transforms_lib.evaluation.tasks.base import Task
from transforms_lib.records import Object, Sample

_TOP = 5
_SURE = 0.5  # a probability that outweighs all the others


class Classification(Task):
    title = "classes of whole images"
    label = "image_labels"

    def objects_of(self, sample: Sample) -> Sequence[Object]:
        return [Object(name, (0, 0, 0, 0)) for name in sample.classes]

    def judge_one_label(self, truth: Truth, found: Detections) -> Verdict:
        """A prediction of no class of the truth's takes its place in the ranking, and is wrong."""
        found = found[np.lexsort((-found.scores, found.images))]
        places, actual = (
            np.arange(len(found)) - found.images.searchsorted(found.images),
            np.full(len(truth.image_ids), -2),
        )
        actual[truth.images] = truth.classes
        predicted, scores = np.full(len(actual), NONE), np.zeros(len(actual))
        best = found[places == 0]
        predicted[best.images], scores[best.images] = best.classes, best.scores
        confusions = Confusions(truth.images, truth.classes, predicted[truth.images], np.ones_like(truth.images))
        hits, labelled, _ = confusions.totals(len(truth.class_names))
        figures = {"top1": float(hits.sum() / labelled.sum())}
        if places.max(initial=0) + 1 >= min(_TOP, len(truth.class_names)):  # a file may have only the best
            in_top = np.unique(found.images[(found.classes == actual[found.images]) & (places < _TOP)])
            figures["top5"] = len(in_top) / len(truth.images)
        scores = scores[truth.images]
        suspects = _surest(confusions.wrong & (confusions.predicted != NONE) & (scores >= _SURE), scores)
        return Verdict("classification", figures, shares(hits, labelled), confusions, scores, suspects)

    def judge_several_labels(self, truth: Truth, found: Detections, scored: np.ndarray, conf: float) -> Verdict:
        """The confusions are those at the threshold `conf`."""
        shape = len(truth.image_ids), len(truth.class_names)
        scores, labelled = np.full(shape, -np.inf), np.zeros(shape, bool)
        np.maximum.at(scores, (found.images, found.classes), found.scores)
        labelled[truth.images, truth.classes] = True
        per_class = Rankings(scores, labelled).aps(scored.astype(int))
        images, classes = np.nonzero(labelled | (scores >= conf))
        own = scores[images, classes]
        actual, predicted = np.where(labelled[images, classes], classes, NONE), np.where(own >= conf, classes, NONE)
        confusions = Confusions(images, actual, predicted, np.ones_like(images))
        suspects = _surest((actual == NONE) & (own >= _SURE), own)
        arrays = {"scores": scores, "labelled": labelled}
        return Verdict("multilabel", {"mAP": mean(per_class)}, per_class, confusions, own.clip(0), suspects, arrays)


def _surest(chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(-scores[rows], kind="stable")]
