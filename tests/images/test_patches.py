"""Masks that are only the pixels of their boxes, and oriented boxes, against whole-image references."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from transforms_lib.images.geometry import Fit
from transforms_lib.images.patches import Patch
from transforms_lib.images.polygons import Polygons, corners_of

PLANES = arrays(bool, st.tuples(st.integers(1, 7), st.integers(1, 7)))


@pytest.mark.filterwarnings("ignore:__array__")
@given(PLANES, st.integers(-3, 5), st.integers(-3, 5))
def test_run_lengths_are_those_of_pycocotools(columns, left, top):
    whole = np.zeros((30, 30), np.uint8, order="F")
    whole[10 + top :, 10 + left :][: columns.shape[1], : columns.shape[0]] = columns.T
    expected = coco_mask.encode(np.asfortranarray(whole[10:15, 10:16]))

    rle = Patch(left, top, columns).as_rle((6, 5))

    assert rle["counts"] == expected["counts"].decode()
    assert Patch.of_rle(rle).as_rle((6, 5)) == rle


@pytest.mark.parametrize("seed", range(5))
def test_a_plane_goes_to_the_source_as_if_all_of_it_were_scaled(seed):
    plane = cv2.resize(np.random.default_rng(seed).normal(size=(4, 4)).astype(np.float32), (16, 16))
    geometry = Fit("letterbox", (64, 64), "center").geometry((320, 160))
    scaled = torch.nn.functional.interpolate(torch.tensor(plane)[None, None], 64, mode="bilinear")[0, 0] > 0
    boxed = np.zeros((64, 64), np.float32)
    boxed[10:40, 5:50] = scaled[10:40, 5:50]
    expected = cv2.resize(boxed[16:48], (320, 160)) > 0.5

    rle = Patch.of_plane(plane, [5, 10, 50, 40], (64, 64)).unmapped(geometry).as_rle((320, 160))

    assert (coco_mask.decode(rle) != expected).mean() < 0.002


BOXES = st.tuples(*[st.integers(10, 30)] * 4, st.integers(-180, 180))


@given(BOXES, BOXES)
def test_the_overlap_of_oriented_boxes_is_opencvs(first, second):
    rectangles = [((x, y), (width, height), degrees) for x, y, width, height, degrees in (first, second)]
    shared = cv2.intersectConvexConvex(*map(cv2.boxPoints, rectangles))[0]
    values = np.array([first, second], float)
    upright = np.hstack([values[:, :2] - values[:, 2:4] / 2, values[:, :2] + values[:, 2:4] / 2])
    polygons = Polygons(corners_of(upright, np.radians(values[:, 4])))
    if (first[4] - second[4]) % 90:  # OpenCV goes wrong where two edges lie on one another
        [[iou]] = polygons.ious(np.array([0]), polygons, np.array([1]))
        assert iou == pytest.approx(shared / (values[:, 2:4].prod(1).sum() - shared), abs=1e-3)


@given(PLANES, st.integers(0, 5), st.integers(0, 5))
def test_outlines_go_round_exactly_the_pixels(columns, left, top):
    rings, inside = Patch(left, top, columns).outlines(), np.zeros(columns.shape, bool)
    for ring in rings:
        assert (ring[0] == ring[-1]).all() and (np.diff(ring, axis=0) == 0).any(1).all()
        for x, y in np.ndindex(columns.shape):
            inside[x, y] ^= cv2.pointPolygonTest(ring.astype(np.float32), (left + x + 0.5, top + y + 0.5), False) > 0
    assert np.array_equal(inside, columns)
