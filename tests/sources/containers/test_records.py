"""TFRecord features and Parquet columns, as each family of writers has them."""

import json

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError
from tests.making import Result, encoded, put
from tests.sources.containers.writers import JPEGS, Read, content_id, parquet, tfrecord

A, B = JPEGS[:2]
SIDES = {"xmin": 0.25, "ymin": 0.125, "xmax": 0.5, "ymax": 0.75}
BOXED = {"image/encoded": A, **{f"image/object/bbox/{side}": value for side, value in SIDES.items()}}
IMAGE = {"bytes": A, "path": None}


def test_the_object_detection_api_with_masks_and_keypoints(tmp_path):
    mask = np.zeros((40, 60), np.uint8)
    mask[5:30, 15:30] = 1
    features = {
        **BOXED,
        "image/width": 60,
        "image/height": 40,
        "image/source_id": "42",
        "image/object/class/label": 3,
        "image/object/area": 375.0,
        "image/object/is_crowd": 1,
        "image/object/weight": 0.5,
        "image/object/mask": encoded(Image.fromarray(mask), "PNG"),
        "image/object/keypoint/x": [0.25, 0.5],
        "image/object/keypoint/y": [0.5, 0.5],
        "image/object/keypoint/visibility": [2, 1],
    }
    tfrecord(tmp_path / "in" / "coco_val.record-00000-of-00002", [features])
    put(tmp_path / "in" / "map.pbtxt", 'item {id: 3 name: "/m/0k4j" display_name: "car"} item {id: 1 name: "man"}')

    result = Result(tmp_path / "in", masks=True, fields="all")

    [item] = result.only.annotation.objects
    assert result.ids == {"val": ["coco_val.record-00000/42"]}
    assert (item.name, item.label, item.box, item.area, item.crowd) == ("car", 3, [15, 5, 30, 30], 375, True)
    assert (item.keypoints, item.fields) == ([15, 20, 2, 30, 20, 1], {"weight": 0.5})
    assert np.array_equal(result.only.masks[0], mask)
    assert result.classes == [(1, 0, "man"), (3, 1, "car")]
    assert "Only 1 of the 2 shards" in result.warnings


def test_the_imagenet_scripts(tmp_path):
    named = {"image/class/label": 135, "image/class/synset": "n02012849", "image/class/text": "crane"}
    features = {**BOXED, **named, "image/object/bbox/label": 135, "image/filename": "a.JPEG", "image/channels": 3}
    tfrecord(tmp_path / "validation-00000-of-00001", [features])

    read = Read(tmp_path)

    assert (read.only.split, read.only.class_name, read.only.objects[0].name) == ("validation", *["n02012849"] * 2)
    assert (read.classes, read.warnings) == ([(135, "n02012849")], "")


def test_lists_of_unequal_length_cost_that_record_and_many_classes_are_named(tmp_path):
    uneven = BOXED | {"image/object/class/text": ["a", "b"], "image/class/label": [1, 2]}
    shard = tfrecord(tmp_path / "s.tfrecord", [BOXED | {"image/class/label": 1}, uneven])

    read = Read(shard)

    assert read.kept[content_id(A)].class_name is None
    assert "--columns ROLE=class/label" in read.warnings
    assert "s.tfrecord, record 1 at byte" in read.drops["s/1"].detail


def test_a_damaged_length_costs_one_record(tmp_path):
    shard = tfrecord(tmp_path / "s.tfrecord", [{"image": image, "label": 1} for image in JPEGS[:3]])
    data = bytearray(shard.read_bytes())
    data[16 + int.from_bytes(data[:8], "little")] ^= 1
    put(shard, bytes(data))

    read = Read(shard)

    assert (read.images, list(read.drops)) == ({content_id(image): image for image in JPEGS[0:3:2]}, ["s/1"])


@pytest.mark.parametrize(
    "labels",
    [
        {"objects": {"bbox": [[10, 5, 20, 15]], "category": ["cat"]}},
        {"objects": [{"bbox": [10, 5, 20, 15], "label": "cat"}]},
        {"objects": [{"xmin": 10, "ymin": 5, "xmax": 30, "ymax": 20, "name": "cat"}]},
        {"bboxes": [[10, 5, 20, 15]], "labels": ["cat"]},
        {"BBox": [10, 5, 20, 15], "label": "cat"},
    ],
)
def test_objects_in_any_shape(tmp_path, labels):
    read = Read(parquet(tmp_path / "s.parquet", [{"image": IMAGE, **labels}]))

    assert [(item.name, item.box) for item in read.only.objects] == [("cat", (10, 5, 30, 20))]
    assert read.warnings == ""


@pytest.mark.parametrize(("box", "form"), [([30, 20, 54, 36], "xyxy"), ([0.7, 0.7, 0.4, 0.4], "cxcywh")])
def test_boxes_that_are_not_corner_and_size_need_the_flag(tmp_path, box, form):
    row = {"image": IMAGE, "width": 60, "height": 40, "objects": {"bbox": [box], "category": [0]}}
    shard = parquet(tmp_path / "s.parquet", [row])

    with pytest.raises(InputError, match="--box-format"):
        Read(shard)
    assert Read(shard, box_format=form).only.in_pixels(60, 40).objects[0].box == pytest.approx((30, 20, 54, 36))


def test_rows_without_an_image_and_ids_that_repeat(tmp_path):
    rows = [{"key": "k", "jpg": image, "txt": "a"} for image in (A, None, B)]

    read = Read(parquet(tmp_path / "s.parquet", rows), tmp_path / "scratch")

    assert read.images == {"s/k": A, "s/k#3": B}
    assert read.drops["s/k#2"].reason == "missing_image"


def test_a_damaged_row_group_costs_its_own_rows(tmp_path):
    rows = [{"image": image, "label": 1} for image in JPEGS[:6]]
    options = {"row_group_size": 2, "compression": "none", "write_page_checksum": True, "write_statistics": False}
    shard = parquet(tmp_path / "s.parquet", rows, **options)
    put(shard, shard.read_bytes().replace(JPEGS[2], JPEGS[2][::-1]))

    read = Read(shard)

    assert (list(read.kept), sorted(read.drops)) == ([content_id(JPEGS[row]) for row in (0, 1, 4, 5)], ["s/2", "s/3"])


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["train07-98.tfrec", "val00-98.tfrec"], ["train", "val"]),
        (["a/train2017-0.tfrec", "test/0.tfrec"], ["test", "train2017"]),
        (["test_a-00000-of-00001", "unlabeled-00000-of-00001"], ["test_a", "unlabeled"]),
        (["a-0.tfrecord", "b-0.tfrecord"], ["train"]),
    ],
)
def test_splits_come_from_names(tmp_path, names, splits):
    for name in names:
        tfrecord(tmp_path / name, [{"image": A, "class": 1}])

    assert Read(tmp_path).catalog.splits == splits


def test_tfds_counts_show_a_cut_between_records(tmp_path):
    tfrecord(tmp_path / "pets-train.tfrecord-00000-of-00001", [{"image": A, "label": 1}])
    put(tmp_path / "dataset_info.json", json.dumps({"splits": [{"name": "train", "shardLengths": ["2"]}]}))

    assert "cut short" in Read(tmp_path).warnings


def test_a_column_of_splits_is_followed_and_a_value_within_a_struct_is_named(tmp_path):
    rows = [{"image": IMAGE, "split": split, "meta": {"caption": "A cat."}} for split in ("train", "val")]
    shard = parquet(tmp_path / "test-00000-of-00001.parquet", rows)

    read = Read(shard, columns="caption=meta.caption", split="val")

    assert "ROLE=meta.caption" in Read(shard).warnings
    assert (read.only.split, read.only.captions, read.warnings) == ("val", ["A cat."], "")


def test_a_record_s_own_name_beats_a_list_that_is_numbered_otherwise(tmp_path):
    tfrecord(tmp_path / "s.tfrecord", [BOXED | {"image/object/class/label": 1, "image/object/class/text": "cat"}])
    put(tmp_path / "classes.txt", "cat\ndog\n")

    read = Read(tmp_path)

    assert (read.only.objects[0].name, read.classes) == ("cat", [(1, "cat")])
