"""What a source's files leave open is settled from all of them, or the run stops with a remedy that works."""

import json
import random

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError, convert
from tests.making import CORNERS, SIZE, Result, annotation, coco, encoded, picture, put
from tests.sources.containers.writers import JPEGS, parquet
from tests.sources.reading import Read


def random_corners(seed, count=24):
    """Within the image, and so far right that as x, y, width, height they would leave it."""
    rng = random.Random(seed)
    starts = [(rng.randrange(30, 45), rng.randrange(10, 28)) for _ in range(count)]
    return [[x, y, x + rng.randrange(6, 15), y + rng.randrange(6, 12)] for x, y in starts]


def boxed(root, kind, boxes, **more):
    """The same four numbers for each box, in a format that does not say what they mean."""
    if kind == "coco":
        return coco(root, annotations=[annotation(bbox=box, **more) for box in boxes])
    row = {"width": 60, "height": 40, "objects": [{"bbox": box, "category": "cat", **more} for box in boxes]}
    if kind == "parquet":
        return parquet(root / "a.parquet", [{"image": JPEGS[0], **row}]).parent
    put(root / "1.jpg", JPEGS[0])
    return put(root / "metadata.jsonl", json.dumps({"file_name": "1.jpg", **row})).parent


def boxes_in(read):
    return [list(item.box) for sample in read.samples for item in sample.in_pixels(*SIZE).objects]


each_kind = pytest.mark.parametrize("kind", ["coco", "jsonl", "parquet"])


@each_kind
@pytest.mark.parametrize("seed", range(5))
def test_corners_stop_the_run_and_sizes_do_not(tmp_path, kind, seed):
    corners = random_corners(seed)
    source = boxed(tmp_path / "corners", kind, corners)
    sized = boxed(tmp_path / "sizes", kind, [[x, y, right - x, bottom - y] for x, y, right, bottom in corners])

    with pytest.raises(InputError, match=r"fit as xyxy.*--box-format"):
        Read(source)
    assert boxes_in(Read(source, box_format="xyxy")) == boxes_in(Read(sized)) == corners


@each_kind
def test_areas_settle_the_order(tmp_path, kind):
    assert boxes_in(Read(boxed(tmp_path, kind, [CORNERS], area=300))) == [CORNERS]


@each_kind
def test_one_pixel_among_pixels_is_not_the_whole_image(tmp_path, kind):
    assert boxes_in(Read(boxed(tmp_path, kind, [[10, 5, 20, 15], [0, 0, 1, 1]]))) == [CORNERS, [0, 0, 1, 1]]


@each_kind
def test_fractions_need_their_order(tmp_path, kind):
    source = boxed(tmp_path, kind, [[0.5, 0.5, 0.5, 0.25]])
    with pytest.raises(InputError, match="--box-format"):
        Read(source)
    assert boxes_in(Read(source, box_format="cxcywh")) == [[15, 15, 45, 25]]


@each_kind
def test_detections_need_a_least_score(tmp_path, kind):
    source = boxed(tmp_path / "source", kind, [[10, 5, 20, 15]], score=0.5)
    with pytest.raises(InputError, match="--conf"):
        Read(source)

    assert Result(source, conf=0.5).only.object_fields == {"score": [0.5]}
    assert [line["reason"] for line in Result(source, conf=0.6).ledger] == ["low_score"]


@each_kind
def test_nothing_but_crowds(tmp_path, kind):
    source = boxed(tmp_path, kind, [[10, 5, 20, 15], [5, 5, 9, 9]], iscrowd=1)
    with pytest.raises(InputError, match="--crowds objects"):
        Read(source)
    for crowds, expected in (("keep", True), ("objects", False)):
        assert [item.crowd for item in Read(source, crowds=crowds).only.objects] == [expected] * 2


def test_the_answers_are_shown_recorded_and_kept(tmp_path):
    source = boxed(tmp_path / "source", "coco", [CORNERS], area=300)
    planned, first = convert(source, tmp_path / "dry", dry_run=True, workers=1), Result(source)
    boxed(source, "coco", [CORNERS])  # which alone would be a corner and a size

    assert planned["decisions"] == first.manifest["decisions"]
    assert first.manifest["decisions"][""].items() >= {"format": "coco", "box_format": "xyxy"}.items()
    assert Result(source, reuse=first.path).only.boxes.tolist() == [CORNERS]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_one_range_serves_bright_and_dark_images(tmp_path, bits):
    grey = np.asarray(picture().convert("L"))
    levels = {"bright": np.where(grey == grey.max(), 255, grey), "mid": grey // 2, "dark": grey // 4}
    for name, own in levels.items():
        put(tmp_path / f"source/{name}.png", encoded(Image.fromarray((own / 255 * (2**bits - 1)).astype("u2")), "PNG"))

    records = Result(tmp_path / "source", encoding="png").records

    for name, own in levels.items():
        np.testing.assert_allclose(records[f"{name}.png"].pixels[..., 0], own, atol=1)


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_drawing_shows_against_its_ground(tmp_path, ink, ground, name):
    drawn = np.asarray(picture().convert("L")) > 128
    alpha = Image.fromarray(drawn.astype("u1") * 255)
    put(tmp_path / "source" / name, encoded(Image.merge("LA", [Image.new("L", SIZE, ink), alpha]), "PNG"))

    pixels = Result(tmp_path / "source", encoding="png").only.pixels

    np.testing.assert_array_equal(pixels[..., 0], np.where(drawn, ink, ground))


def yolo(root, labels):
    for seed, (path, text) in enumerate(labels.items()):
        put(root / f"images/{path}.jpg", encoded(picture(seed=seed)))
        if text is not None:
            put(root / f"labels/{path}.txt", text)
    return put(root / "classes.txt", "cat\n").parent


def test_yolo_in_pixels(tmp_path):
    source = yolo(tmp_path, {"a": "0 10 5 30 20"})
    with pytest.raises(InputError, match=r"look like pixels.*--box-format"):
        Read(source)
    assert boxes_in(Read(source, box_format="xyxy")) == [CORNERS]


def test_a_polygon_of_eight_points_on_the_edges_is_no_pose(tmp_path):
    points = [0.2, 0.1, 0.6, 0.1, 0.9, 0.3, 1, 0.6, 0.8, 1, 0.4, 0.9, 0, 0.7, 0.1, 0]
    [item] = Read(yolo(tmp_path, {"a": " ".join(map(str, [0, *points]))})).only.objects

    assert (item.keypoints, json.loads(item.segmentation)) == (None, [points])


def test_points_within_a_box_could_be_either(tmp_path):
    source = yolo(tmp_path, {"a": "0 0.5 0.5 0.4 0.4 0.4 0.4 0.6 0.4 0.5 0.6"})
    with pytest.raises(InputError, match=r"kpt_shape: \[3, 2\]"):
        Read(source)
    put(source / "data.yaml", "names: [cat]\nkpt_shape: [3, 2]")
    assert Read(source).only.objects[0].keypoints == [0.4, 0.4, 2, 0.6, 0.4, 2, 0.5, 0.6, 2]


def test_a_split_with_few_label_files_is_doubtful_unless_it_is_a_test_with_none(tmp_path):
    line = "0 0.5 0.5 0.2 0.2"
    source = yolo(tmp_path, {"train/a": line, "test/b": None})
    assert Read(source).catalog.decisions[""].unlabelled_splits == ("test",)

    yolo(source, {"val/c": line, "val/d": None, "val/e": None})
    with pytest.raises(InputError, match=r"2 of the 3 images of split 'val'.*--keep-unannotated"):
        Read(source)
    assert Read(source, keep_unannotated=True).ids["val"] == ["c.jpg", "d.jpg", "e.jpg"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train/_annotations.createml.json", '[{"image": "a.jpg", "annotations": [{"coordinates": {}}]}]', "CreateML"),
        ("ann/a.jpg.json", '{"size": {}, "objects": [{"classTitle": "cat"}]}', "Supervisely"),
        ("train/_annotations.txt", "a.jpg 1,2,30,40,0", "Keras"),
        ("gt/gt_a.txt", "1,2,30,2,30,40,1,40,word", "ICDAR"),
        ("gt/gt.txt", "1,1,10,10,20,20,1,1,1", "MOT"),
        ("set.ndjson", '{"type": "dataset", "task": "detect"}\n{"type": "image", "file": "a.jpg"}', "NDJSON"),
    ],
)
def test_a_layout_that_is_not_read_is_named(tmp_path, name, text, message):
    put(tmp_path / "train/a.jpg", encoded())
    put(tmp_path / name, text)

    with pytest.raises(InputError, match=message) as raised:
        Read(tmp_path)
    assert name in str(raised.value)


def test_masks_in_a_folder_of_any_name_are_no_class(tmp_path):
    for seed in range(3):
        put(tmp_path / f"scans/{seed}.jpg", encoded(picture(seed=seed)))
        put(tmp_path / f"lesions/m{seed}.png", encoded(Image.fromarray(np.tri(40, 60, seed, "u1") * 255), "PNG"))

    with pytest.raises(InputError, match="looks like a class mask"):
        Read(tmp_path)
    assert {sample.class_name for sample in Read(tmp_path, source_format="folder").samples} == {"scans", "lesions"}


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("labels", ["car person", "car", "person"], ["car", "person"]),
        ("labels", ["Pleural Thickening|Mass", "Edema"], ["Pleural Thickening", "Mass"]),
        ("labels", ["traffic light;car", "car", "traffic light"], ["traffic light", "car"]),
        ("labels", ["hot dog", "dog", "traffic light"], ["hot dog"]),
        ("label", ["orange juice", "orange", "juice"], ["orange juice"]),
    ],
)
def test_a_cell_may_list_several_classes(tmp_path, column, cells, expected):
    for number in range(len(cells)):
        put(tmp_path / f"{number}.jpg", JPEGS[0])
    put(tmp_path / "train.csv", f"fname,{column}\n" + "".join(f"{at}.jpg,{cell}\n" for at, cell in enumerate(cells)))

    assert Read(tmp_path).by_id["0.jpg"].classes == expected


def test_one_folder_beside_a_binary_file_is_no_class(tmp_path):
    put(tmp_path / "jpg/1.jpg", JPEGS[0]), put(tmp_path / "imagelabels.mat", b"MATLAB 5.0")

    with pytest.raises(InputError, match=r"imagelabels\.mat may hold the images' labels"):
        Read(tmp_path)
