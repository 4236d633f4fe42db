"""The points and the limbs by which keypoints are drawn."""

import itertools
import re
from typing import NamedTuple

_JOINTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_ORDER = ["nose", *(f"{side}_{joint}" for joint in _JOINTS for side in ("left", "right"))]
_CHAINS = [
    *((f"left_{joint}", f"right_{joint}") for joint in ("eye", "shoulder", "hip")),
    *(("nose", *(f"{side}_{joint}" for joint in _JOINTS[:5])) for side in ("left", "right")),
    *(tuple(f"{side}_{joint}" for joint in ("shoulder", *_JOINTS[5:])) for side in ("left", "right")),
]


class Keypoint(NamedTuple):
    x: float
    y: float
    visible: bool
    name: str


class Pose(NamedTuple):
    points: list[Keypoint]  # those that are labelled
    limbs: list[tuple[Keypoint, Keypoint]]


def pose(values: list[float], names: list[str]) -> Pose:
    """Seventeen keypoints with no names are taken for COCO's."""
    triples = list(zip(values[0::3], values[1::3], values[2::3], strict=True))
    names = names or (_COCO_ORDER if len(triples) == len(_COCO_ORDER) else [])
    points = [
        Keypoint(round(x, 1), round(y, 1), visibility > 1, names[number] if number < len(names) else str(number))
        for number, (x, y, visibility) in enumerate(triples)
        if visibility
    ]
    named = {re.sub(r"[ -]", "_", point.name.lower()): point for point in points}
    limbs = (pair for chain in _CHAINS for pair in itertools.pairwise(chain))
    return Pose(points, [(named[start], named[end]) for start, end in limbs if start in named and end in named])
