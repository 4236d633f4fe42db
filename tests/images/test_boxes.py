import numpy as np
import torch
from torchvision.ops import box_iou

from transforms_lib.images.boxes import box_ious


def test_overlaps_agree_with_torchvision():
    starts, sides = np.random.default_rng(7).uniform(1, 60, (2, 2, 40, 2))
    one, other = np.concatenate([starts, starts + sides], -1)
    expected = box_iou(torch.from_numpy(one), torch.from_numpy(other)).numpy()
    assert 0 < np.count_nonzero(expected) < expected.size

    np.testing.assert_allclose(box_ious(one[:, None], other[None]), expected, atol=1e-12)


def test_boxes_of_no_area_overlap_nothing():
    point = np.array([5.0, 5, 5, 5])

    assert box_ious(point, point) == 0
