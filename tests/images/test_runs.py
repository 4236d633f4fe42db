"""Masks that are moved as run lengths equal those that pycocotools and Pillow make from pixels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from transforms_lib.images import masks
from transforms_lib.images.geometry import Fit
from transforms_lib.images.resizing import map_mask

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
fits = st.builds(
    lambda *given, crop: Fit(*given, crop=crop),
    st.sampled_from([None, "stretch", "letterbox", "longest", "shortest"]),
    sizes,
    st.sampled_from(["top-left", "center"]),
    crop=st.none() | st.integers(1, 50),
)


@settings(max_examples=200)
@given(sizes, fits, st.sampled_from([0, 0.02, 0.5, 0.98, 1]), st.integers(0, 99))
def test_any_mask_through_any_geometry(size, fit, share, seed):
    mask = np.asfortranarray(np.random.default_rng(seed).random(size[::-1]) < share, np.uint8)
    geometry = fit.geometry(size)

    moved = masks.map_runs(masks.unpack(coco_mask.encode(mask)["counts"].decode()), geometry)

    expected = coco_mask.encode(np.asfortranarray(map_mask(np.ascontiguousarray(mask), geometry)))
    assert masks.rle_of(moved, geometry.canvas)["counts"] == expected["counts"].decode()


@given(st.lists(st.integers(0, 1 << 24), min_size=1, max_size=30))
def test_the_string_of_any_runs(lengths):
    rle = coco_mask.frPyObjects({"size": [sum(lengths), 1], "counts": lengths}, sum(lengths), 1)
    assert masks.unpack(rle["counts"].decode()).tolist() == lengths


def test_runs_of_no_length_leave_no_trace():
    assert masks.map_runs(np.array([2, 0, 1, 2, 0, 1, 0]), Fit().geometry((2, 3))).tolist() == [3, 3]


@pytest.mark.parametrize("counts", ["", "o", "1 2", "1é", "oooooooo0"])
def test_a_damaged_string(counts):
    with pytest.raises(ValueError, match="damaged"):
        masks.unpack(counts)
