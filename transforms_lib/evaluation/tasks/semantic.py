"""Scoring class masks, by the IoU of each class over all the pixels of a split that are not void."""

from collections.abc import Sequence

import numpy as np

from transforms_lib.evaluation.confusions import NONE, Confusions, Verdict, ious, mean, shares
from transforms_lib.evaluation.tasks.base import Task
from transforms_lib.records import Object, Sample

# A label is in doubt where most of a sizeable region is taken for one other class, and the model knows both well.
_MOST_OF_IT, _SIZEABLE, _WELL_KNOWN = 0.8, 0.01, 0.5


class Semantic(Task):
    title = "class masks"
    label = "class_masks"

    def objects_of(self, sample: Sample) -> Sequence[Object]:
        return ()

    def count(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Rows of a true value, a predicted value and their pixels. Masks have long runs, so it counts those."""
        truth, predicted = truth.ravel(), predicted.ravel()
        ends = np.append(np.flatnonzero((truth[1:] != truth[:-1]) | (predicted[1:] != predicted[:-1])), truth.size - 1)
        pairs, pair = np.unique(truth[ends].astype(np.int64) << 16 | predicted[ends], return_inverse=True)
        return np.array([pairs >> 16, pairs & 0xFFFF, np.bincount(pair, np.diff(ends, prepend=-1))], np.int64)

    def judge(self, confusions: Confusions, classes: int) -> Verdict:
        totals = confusions.totals(classes)
        per_class = ious(totals)
        figures = {"mIoU": mean(per_class), "pixel_accuracy": float(totals[0].sum() / totals[1].sum())}
        images, actual, predicted, counts = confusions
        region = np.unique(images * classes + actual, return_inverse=True)[1]
        of_region, of_image = (shares(counts, np.bincount(group, counts)[group]) for group in (region, images))
        is_known = np.append(per_class, 0) >= _WELL_KNOWN
        is_doubtful = confusions.wrong & (predicted != NONE) & is_known[actual] & is_known[predicted]
        rows = np.flatnonzero(is_doubtful & (of_region >= _MOST_OF_IT) & (of_image >= _SIZEABLE))
        suspects = rows[np.argsort(-(of_region * of_image)[rows], kind="stable")]
        return Verdict("semantic", figures, per_class, confusions, of_region.round(4), suspects)
