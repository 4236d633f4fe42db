import io
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from transforms_lib.images import jpeg
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.images.resizing import map_mask

sizes = st.tuples(st.integers(1, 300), st.integers(1, 300))
resizes = st.sampled_from(["stretch", "letterbox", "longest", "shortest"])
fits = st.builds(
    lambda *given: Fit(*given),  # or Hypothesis would draw the other fields too, without bounds
    resizes,
    sizes,
    st.sampled_from(["top-left", "center"]),
    st.sampled_from(["floor", "nearest"]),
    st.none() | st.integers(1, 200),
    st.booleans(),
)


@pytest.mark.parametrize(
    ("fit", "scaled", "offset", "canvas"),
    [
        (Fit("letterbox", (256, 256)), (256, 170), (0, 0), (256, 256)),
        (Fit("letterbox", (256, 255), "center"), (256, 170), (0, 42), (256, 255)),
        (Fit("longest", (320, 320), round="nearest"), (320, 213), (0, 0), (320, 213)),
        (Fit("shortest", (256, 256), crop=223), (384, 256), (-81, -17), (223, 223)),
        (Fit("letterbox", (640, 640), "center", stride=32), (640, 426), (0, 11), (640, 448)),
        (Fit("letterbox", (640, 640), "center", stride=32, stride_pad=0.5), (640, 426), (16, 11), (672, 448)),
        (Fit(crop=501), (640, 426), (-70, 37), (501, 501)),
        (Fit("letterbox", (800, 800), "center", no_upscale=True), (640, 426), (80, 187), (800, 800)),
        (Fit("stretch", (500, 500), no_upscale=True), (500, 426), (0, 0), (500, 500)),
    ],
)
def test_worked_examples(fit, scaled, offset, canvas):
    assert fit.geometry((640, 426)) == Geometry((640, 426), scaled, offset, canvas)


@given(fits, sizes)
def test_no_upscale_changes_only_what_would_be_enlarged(fit, source):
    free, held = (fit._replace(no_upscale=flag).geometry(source) for flag in (False, True))

    assert max(held.scale) <= 1
    assert held.canvas == (fit.fixed_size or held.scaled)
    if max(free.scale) <= 1:
        assert held == free
    elif fit.resize != "stretch":
        assert held.scaled == source


@given(sizes, sizes, st.sampled_from(["longest", "shortest"]), st.booleans())
def test_sides_are_rounded_exactly(source, size, resize, nearest):
    ratios = [Fraction(wanted, side) for wanted, side in zip(size, source, strict=True)]
    ratio = min(ratios) if resize == "longest" else max(ratios)
    expected = tuple(max(1, math.floor(side * ratio + Fraction(nearest, 2))) for side in source)

    assert Fit(resize, size, round="nearest" if nearest else "floor").geometry(source).scaled == expected


@given(
    fits,
    st.tuples(st.integers(20, 90), st.integers(20, 90)),
    st.lists(st.integers(0, 20), min_size=4, max_size=4, unique=True),
)
def test_a_box_lands_where_its_pixels_do(fit, source, numbers):
    (x1, x2), (y1, y2) = sorted(numbers[:2]), sorted(numbers[2:])
    mask, box = np.zeros(source[::-1], np.uint8), np.array([[x1, y1, x2, y2]], float)
    mask[y1:y2, x1:x2] = 1
    geometry = fit.geometry(source)
    [mapped] = geometry.clip_boxes(geometry.map_boxes(box))
    rows, columns = np.nonzero(map_mask(mask, geometry))

    if rows.size:
        np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], mapped, atol=0.501)
    else:
        assert min(mapped[2:] - mapped[:2]) <= 1
    np.testing.assert_allclose(geometry.unmap_boxes(geometry.map_boxes(box)), box, atol=1e-9)


@given(fits, fits, st.tuples(st.integers(20, 90), st.integers(20, 90)), st.booleans())
def test_a_box_comes_back_through_several_steps_and_their_array(first, second, source, flip):
    box = np.array([[3.0, 5, 17, 11]])
    stored = first.geometry(source)
    loaded = second.geometry(stored.canvas)
    whole, moved = stored.then(loaded), loaded.map_boxes(stored.map_boxes(box))
    if flip:
        width = loaded.canvas[0]
        whole, moved = whole.mirrored(width), moved[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)

    np.testing.assert_allclose(Geometry.from_array(whole.to_array()).unmap_boxes(moved), box, atol=1e-6)


@given(st.integers(1, 4), st.none() | st.integers(1, 90))
def test_an_enlarged_mask_comes_back_but_for_what_was_cropped(factor, crop):
    mask = np.random.default_rng(0).integers(0, 2, (12, 20), np.uint8)
    geometry = Fit("letterbox", (20 * factor, 20 * factor), "center", crop=crop).geometry((20, 12))
    shown = geometry.unmap_mask(np.ones(geometry.canvas[::-1], np.uint8))

    np.testing.assert_array_equal(geometry.unmap_mask(map_mask(mask, geometry)), mask * shown)
    assert shown.all() or crop < 20 * factor


@given(st.tuples(st.integers(1, 700), st.integers(1, 700)), sizes)
def test_the_fast_jpeg_path_gives_the_wanted_size_and_shifts_nothing(source, wanted):
    across, down = np.meshgrid(np.linspace(40, 200, source[0]), np.linspace(40, 200, source[1]))
    image, buffer = Image.fromarray(np.dstack([across, down, down]).round().astype(np.uint8)), io.BytesIO()
    image.save(buffer, "JPEG", quality=100, subsampling=0)

    pixels = jpeg.decode_to(buffer.getvalue(), source, wanted)

    assert pixels is None or pixels.shape == (*wanted[::-1], 3)
    if min(*source, *wanted) >= 32:
        expected = np.asarray(image.resize(wanted, Image.Resampling.BILINEAR), float)
        assert np.abs((pixels - expected).mean(axis=(0, 1))).max() < 160 / min(wanted) / 2 + 0.5  # half a pixel
