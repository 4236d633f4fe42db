"""What confident detections got wrong, by class and by image."""

from typing import NamedTuple

import numpy as np

from transforms_lib.detection.matching import IGNORED, match, ranked
from transforms_lib.detection.tables import Detections, Truth

CONFIDENT = 0.25


class Outcomes(NamedTuple):
    """One row for each matched pair, missed object and false detection. -1 stands for background."""

    images: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


def outcomes(truth: Truth, detections: Detections, iou: float) -> Outcomes:
    """Match the detections that score CONFIDENT or more to objects, whatever their class."""
    confident = ranked(detections[detections.scores >= CONFIDENT])
    claimed = match(truth, confident, iou, any_class=True)
    confident, claimed = confident[claimed != IGNORED], claimed[claimed != IGNORED]
    missed = ~truth.ignored
    missed[claimed[claimed >= 0]] = False
    return Outcomes(
        np.concatenate([confident.images, truth.images[missed]]),
        np.concatenate([np.append(truth.classes, -1)[claimed], truth.classes[missed]]),
        np.concatenate([confident.classes, np.full(missed.sum(), -1)]),
    )
