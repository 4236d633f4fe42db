"""The keypoints of the ground truth and of a results file, as arrays of one shape."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.tables import Detections, Truth
from transforms_lib.records import Object


def with_keypoints(plan: EvaluationPlan, truth: Truth, objects: Sequence[Object]) -> Truth:
    """Where an object has fewer keypoints than the others, the rest are unlabelled."""
    stated = [item.keypoints or [] for item in objects]
    keypoints = np.zeros((len(stated), max(map(len, stated))))
    for row, values in enumerate(stated):
        if len(values) % 3 or not math.isfinite(sum(values)):
            raise InputError(
                f"{plan.truth_path}: an object of image {truth.image_ids[truth.images[row]]} has keypoints that are "
                "not triples of x, y and visibility, so they can't be scored. Correct them."
            )
        keypoints[row, : len(values)] = values
    if not keypoints[:, 2::3].any():
        raise InputError(
            f"{plan.truth_path} has no keypoints to score against. Give --truth a source that has them, "
            "such as person_keypoints_val2017.json."
        )
    count, sigmas = keypoints.shape[1] // 3, plan.settings.keypoint_sigmas or truth.sigmas
    if len(sigmas) != count:
        whose = "--keypoint-sigmas has" if plan.settings.keypoint_sigmas else "COCO's sigmas are for"
        raise InputError(
            f"{plan.truth_path} has {count} keypoints for an object, and {whose} {len(sigmas)}. "
            f"Give --keypoint-sigmas {count} numbers, which say how far off each keypoint may be."
        )
    return dataclasses.replace(truth, keypoints=keypoints.reshape(-1, count, 3), sigmas=sigmas)


def read_keypoints(path: str, truth: Truth, results: Sequence[Any]) -> np.ndarray | None:
    """None unless keypoints are scored. Also gives a result with no box the bounds of its keypoints."""
    if truth.keypoints is None:
        return None
    count = len(truth.sigmas)
    for row, result in enumerate(results):
        values = result.keypoints if isinstance(result.keypoints, list) else []
        if len(values) != 3 * count or not {int, float}.issuperset(map(type, values)):
            raise InputError(
                f"{path}: entry {row} does not have the truth's {count} keypoints. "
                f"Give each entry `keypoints`, as {3 * count} numbers: x, y and a score for each."
            )
        xs, ys = values[0::3], values[1::3]
        result.bbox = result.bbox or (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
    return np.array([result.keypoints for result in results], float).reshape(-1, count, 3)


def listed_keypoints(detections: Detections) -> list[Any]:
    """For each detection, as a results file has them."""
    if detections.keypoints is None:
        return [None] * len(detections)
    return [points.ravel().tolist() for points in detections.keypoints]
