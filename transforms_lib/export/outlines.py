"""A mask as one polygon, which pycocotools draws as the very same pixels."""

import itertools

import cv2
import numpy as np

_POINTS_COMPARED = 64  # of each ring, in looking for a short seam


def rings_of(mask: np.ndarray) -> list[np.ndarray]:
    """The outline (N, 2) of each part and each hole, along the edges of the pixels."""
    left, top, width, height = cv2.boundingRect(mask)
    # OpenCV joins the centres of the outermost pixels. At twice the size, each of those is nearest to one corner.
    doubled = mask[top : top + height, left : left + width].repeat(2, axis=0).repeat(2, axis=1)
    contours = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0] if width else ()
    rings = ((contour[:, 0] + 1) // 2 + (left, top) for contour in contours)
    return [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)] for ring in rings]


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """Out along one side of each ring and back along the other, so that each seam is walked twice and has no area."""
    outward, back, entrance = [], [], 0
    for ring, following in itertools.pairwise(rings):
        ring = np.roll(ring, -entrance, axis=0)
        way_out, entrance = _nearest(ring, following)
        outward.append(ring[: way_out + 1])
        back += [ring[:1], ring[way_out:]]
    last = np.roll(rings[-1], -entrance, axis=0)
    return np.concatenate([*outward, last, last[:1], *reversed(back)])[:-1]


def _nearest(one: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    step, other_step = (1 + len(ring) // _POINTS_COMPARED for ring in (one, other))
    distances = np.abs(one[::step, None] - other[None, ::other_step]).sum(axis=2)
    row, column = divmod(int(distances.argmin()), distances.shape[1])
    return row * step, column * other_step
