import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.making import CORNERS, SIZE, Result, encoded, put
from tests.sources.reading import Read

JPEG = encoded()


def shape(kind="rectangle", points=((30, 20), (10, 5)), label="cat", **more):
    return {"label": label, "points": points, "shape_type": kind, **more}


def labelme(root, shapes, stem="a", image=JPEG, **more):
    document = {"shapes": shapes, "imagePath": f"{stem}.jpg", "imageWidth": SIZE[0], "imageHeight": SIZE[1], **more}
    put(root / f"{stem}.json", json.dumps(document))
    if image:
        put(root / f"{stem}.jpg", image)
    return root


@pytest.mark.parametrize("masks", [True, None])
def test_every_shape(tmp_path, masks):
    bitmap = base64.b64encode(encoded(Image.fromarray(np.eye(4, dtype=np.uint8)), "PNG")).decode()
    shapes = [
        shape(),
        shape("circle", [(20, 20), (23, 24)]),
        shape("polygon", [(0, 0), (10, 0), (10, 10), (0, 10)], group_id=1),
        shape("mask", [(50, 30), (53, 33)], mask=bitmap),
        shape("polygon", [(40, 0), (50, 0), (50, 10), (40, 10)], group_id=1),
        shape("linestrip", [(1, 1), (5, 9), (9, 2)]),
        shape("point", [(3, 3)]),
        shape("cuboid"),
        shape(label="__ignore__"),
        shape(points="none"),
    ]
    result = Result(labelme(tmp_path / "source", shapes), masks=masks)

    assert result.only.boxes.tolist() == [CORNERS, [15, 15, 25, 25], [0, 0, 50, 10], [50, 30, 54, 34], [1, 1, 9, 9]]
    assert result.only.masks.sum((1, 2)).tolist() == [300, pytest.approx(79, abs=3), 200, 4, 0]
    reasons = ["bad_label", "empty_box", "empty_mask", "ignore_region", "unsupported_shape"]
    assert sorted(line["reason"] for line in result.ledger) == reasons
    assert result.manifest["splits"]["train"]["objects_read"] == 9


@pytest.mark.usefixtures("either_runner")
def test_the_image_is_beside_it_or_where_it_says_or_inside_it(tmp_path):
    source = labelme(tmp_path / "source/labels", [shape()], "beside")
    labelme(source, [shape()], "named", image=None, imagePath="..\\pictures\\other.jpg")
    put(source / "../pictures/other.jpg", JPEG)
    labelme(source, [shape()], "inside", image=None, imageData=base64.b64encode(JPEG).decode())
    labelme(source, [shape()], "damaged", image=None, imageData="abc")
    put(source / "settings.json", "{}")
    result = Result(source.parent)

    assert [record.encoded.image for record in result.records.values()] == [JPEG] * 3
    assert [line["reason"] for line in result.ledger] == ["corrupt_image"]
    assert "1 files that are the label of no image: labels/settings.json" in result.warnings


def test_flags_are_a_class_or_are_mentioned(tmp_path):
    labelme(tmp_path, [], "a", flags={"cat": True, "dog": False})
    read = Read(labelme(tmp_path, [shape()], "b", flags={"night": True}))
    assert (read.by_id["a.jpg"].class_name, read.notes) == ("cat", [("field_left_out", "b.json has the flags night")])


def test_one_file_is_a_source(tmp_path):
    labelme(labelme(tmp_path, [shape()]), [shape()], "b")
    assert Read(tmp_path / "b.json").ids == {"train": ["b.jpg"]}


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)
POINTS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40)), min_size=3, max_size=6)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(["cat", "ü x"]), POINTS), max_size=4), st.sampled_from(["utf-8-sig", "utf-16"])
)
def test_a_random_file_reads_back(tmp_path_factory, polygons, encoding):
    root = labelme(tmp_path_factory.mktemp("labelme"), [shape("polygon", points, name) for name, points in polygons])
    put(root / "a.json", (root / "a.json").read_text().encode(encoding))
    expected = [(name, (*np.min(points, 0), *np.max(points, 0))) for name, points in polygons]
    assert [(item.name, item.box) for item in Read(root).only.objects] == expected


@settings(max_examples=60)
@given(st.sampled_from(["label", "points", "shape_type", "group_id", "mask", "flags", "shapes", "imageData"]), JSON)
def test_damage_is_told(tmp_path_factory, key, value):
    root = labelme(tmp_path_factory.mktemp("labelme"), [shape(label="dog"), shape() | {key: value}])
    put(root / "a.json", json.dumps(json.loads((root / "a.json").read_text()) | {key: value}))
    read = Read(root, source_format="labelme", masks=True)
    assert len(read.only.objects) == 2 or read.notes or value == []
