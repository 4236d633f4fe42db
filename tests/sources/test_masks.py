import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from tests.making import SIZE, Result, encoded, picture, put
from tests.sources.reading import Read
from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.class_masks import ClassMask

INDICES = np.zeros(SIZE[::-1], np.uint8)
INDICES[8:24, 8:32], INDICES[30:, 40:] = 1, 2
COLORS = np.uint8([[0, 0, 0], [50, 110, 30], [200, 0, 9]])
VOC_COLORS = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])
BINARY = (INDICES == 1).astype(np.uint8)


def png(pixels):
    return encoded(pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels), "PNG")


def paletted(pixels):
    image = Image.fromarray(pixels).convert("P")
    image.putpalette(COLORS.tobytes())
    return png(image)


def indices_of(sample):
    return ClassMask(storage.content(sample.class_mask), 1 << 20).indices(sample.mask_colors)[0]


def one_mask(root, mask, **files):
    for name, content in {"images/a.jpg": encoded(), "masks/a.png": mask, **files}.items():
        put(root / name, content)
    return Read(root)


@pytest.mark.parametrize(
    ("mask", "files", "expected"),
    [
        (png(INDICES), {}, INDICES),
        (paletted(INDICES), {}, INDICES),
        (png(INDICES.astype(np.uint16)), {}, INDICES),
        (png(np.dstack([INDICES] * 3)), {}, INDICES),
        (png(VOC_COLORS[INDICES]), {}, INDICES),
        (png(COLORS[INDICES]), {"labelmap.txt": "# x\nsky:0,0,0::\ncar 2:50,110,30::\nbus:200,0,9::"}, INDICES),
        (png(COLORS[INDICES]), {"class_dict.csv": "name;r;g;b\r\nsky;0;0;0\r\ncar;50;110;30\r\nbus;200;0;9"}, INDICES),
        (png(COLORS[INDICES]), {"label_colors.txt": "0 0 0\tsky\n50 110 30\tcar\n200 0 9\tbus"}, INDICES),
        (png(BINARY * 255), {}, BINARY),
        (png(BINARY.astype(bool)), {}, BINARY),
        (encoded(Image.fromarray(BINARY * 255), quality=90), {}, BINARY),
        (png(BINARY * 255), {"classes.txt": "sky\ncar\nbus"}, BINARY * 255),
    ],
    ids=range(12),
)
def test_forms_of_mask(tmp_path, mask, files, expected):
    read = one_mask(tmp_path, mask, **files)
    assert read.catalog.format == "masks"
    np.testing.assert_array_equal(indices_of(read.only), expected)
    assert not files or read.names[2] == "bus"


def test_a_colour_that_nothing_names_is_not_guessed(tmp_path):
    with pytest.raises(UnusableImageError, match="such as 50,110,30"):
        indices_of(one_mask(tmp_path, png(COLORS[INDICES])).only)


@pytest.mark.usefixtures("either_runner")
def test_masks_need_no_flag_and_smoothed_edges_are_logged(tmp_path):
    smoothed = Image.fromarray(BINARY * 255).filter(ImageFilter.GaussianBlur(0.45))
    for split, mask in (("train", png(BINARY * 255)), ("val", png(smoothed))):
        put(tmp_path / f"source/{split}_images/1.jpg", encoded())
        put(tmp_path / f"source/{split}_masks/1_mask.png", mask)
    result = Result(tmp_path / "source")

    assert (result.ids, result.classes) == ({"train": ["1.jpg"], "val": ["1.jpg"]}, [(0, 0, "0"), (1, 1, "1")])
    assert all((record.class_mask == BINARY).all() for [record] in result.splits.values())
    assert [(line["split"], line["reason"]) for line in result.ledger] == [("val", "class_mask_repaired")]


@pytest.mark.parametrize("folders", [("mask", "no_mask"), ("mask", "face")])
def test_photographs_of_masks_are_a_class(tmp_path, folders):
    for seed, folder in enumerate(folders):
        put(tmp_path / folder / "1.png", png(picture(seed=seed)))
    assert Read(tmp_path).catalog.format == "folder"


def test_vocs_colours_go_by_the_tools_table(data, tmp_path):
    assert (Result(data / "untidy/colour_masks", tmp_path / "out", masks=True).only.class_mask == 1).sum() == 128


@settings(max_examples=20)
@given(st.integers(0, 1 << 30), st.integers(0, 90))
def test_a_random_mask_reads_back_and_damage_is_told(tmp_path_factory, seed, cut):
    indices = np.random.default_rng(seed).integers(0, 3, (4, 6), np.uint8).repeat(10, 0).repeat(10, 1)
    table = {"labelmap.txt": "".join(f"c{n}:{r},{g},{b}::\n" for n, (r, g, b) in enumerate(COLORS))}
    sample = one_mask(tmp_path_factory.mktemp("masks"), png(COLORS[indices]), **table).only
    np.testing.assert_array_equal(indices_of(sample), indices)
    with pytest.raises(UnusableImageError):
        ClassMask(png(COLORS[indices])[:cut], 1 << 20)
