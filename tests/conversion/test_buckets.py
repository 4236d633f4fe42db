import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import InputError, open_dataset
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.settings.conversion import Settings

sources = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


@pytest.mark.parametrize(
    ("source", "bucket"),
    [((640, 480), (1152, 896)), ((1000, 1500), (832, 1216)), ((1920, 1080), (1344, 768)), ((99, 99), (1024, 1024))],
)
def test_usual_photographs_get_the_buckets_of_sdxl(source, bucket):
    assert Fit("bucket", (1024, 1024)).geometry(source).canvas == bucket


@given(sources, st.sampled_from([(128, 64), (224, 32), (500, 64), (512, 8)]))
def test_an_image_covers_the_nearest_bucket(source, sizes):
    side, step = sizes
    sides, square = range(step, side**2 // step + 1, step), side // step * step
    wide = [(long, side**2 // long // step * step) for long in sides if square < long <= 16_384]
    full = [size for size in wide if math.prod(size) >= 0.75 * side**2]
    buckets = [(square, square), *full, *(size[::-1] for size in full)]

    def distance(size):
        return abs(math.log(size[0] / size[1] * source[1] / source[0]))

    geometry = Fit("bucket", (side, side), bucket_step=step).geometry(source)

    assert geometry.canvas in buckets
    assert distance(geometry.canvas) == pytest.approx(min(map(distance, buckets)))
    assert geometry.content == (0, 0, *geometry.canvas)
    assert 0 in np.subtract(geometry.scaled, geometry.canvas)


@given(sources)
def test_no_upscale_gives_a_small_image_a_smaller_bucket(source):
    geometry = Fit("bucket", (512, 512), no_upscale=True).geometry(source)

    assert max(geometry.scale) <= 1
    assert geometry.canvas[0] % 64 == geometry.canvas[1] % 64 == 0
    assert min(source) < 64 or geometry.content == (0, 0, *geometry.canvas)


def test_labels_move_with_the_pixels(converted, sample):
    whole = open_dataset(converted(sample, masks=True), "val")
    bucketed = open_dataset(converted(sample, masks=True, resize="bucket", size=128, bucket_step=16), "val")

    assert len({record.size for record in bucketed}) > 1
    for record in bucketed:
        before, geometry = whole.get(record.id), Geometry.of(record.annotation)
        assert record.pixels.shape[1::-1] == record.masks.shape[:0:-1] == geometry.canvas
        np.testing.assert_allclose(record.boxes, geometry.clip_boxes(geometry.map_boxes(before.boxes)), atol=1e-3)
        for mask, box in zip(record.masks, record.boxes, strict=True):
            rows, columns = np.nonzero(mask)
            np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box, atol=3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bucket_step": 32}, "no effect without"),
        ({"resize": "bucket", "size": 32}, "smaller step"),
        ({"resize": "bucket", "size": 512, "crop": 224}, "need no buckets"),
    ],
)
def test_settings_that_clash_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Settings.of(**settings)
