import json
import math

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from shardwright import InputError
from tests.making import CORNERS, Result, annotation, coco, image_entry

POLYGON = [10, 5, 30, 5, 30, 20, 10, 20]
RLE = coco_mask.frPyObjects([POLYGON], 40, 60)[0]
STRING_RLE = {"size": [40, 60], "counts": RLE["counts"].decode()}
LIST_RLE = {"size": [40, 60], "counts": [405, *[15, 25] * 19, 15, 1220]}


def convert_cases(folder, cases, **settings):
    annotations = [annotation(name, **fields) for name, fields in cases.items()]
    return Result(coco(folder / "source", [image_entry(name) for name in cases], annotations), **settings)


def test_boxes(tmp_path):
    cases = {  # fields, stored boxes, ledger
        "fractions": ({"bbox": [10.25, 5.5, 20, 15]}, [[10.25, 5.5, 30.25, 20.5]], None),
        "strings": ({"bbox": ["10", " 5.0", "20", "15"], "area": "300", "iscrowd": "0"}, [CORNERS], None),
        "past": ({"bbox": [-3, 30, 70, 20]}, [[0, 30, 60, 40]], "repaired box_clipped"),
        "rounding": ({"bbox": [-0.25, 0, 60.5, 40.25]}, [[0, 0, 60, 40]], None),
        "swapped": ({"bbox": [30, 20, -20, -15]}, [CORNERS], "repaired corners_swapped"),
        "empty": ({"bbox": [10, 5, 0, 15]}, [], "dropped_object empty_box"),
        "outside": ({"bbox": [60, 5, 10, 10]}, [], "dropped_object box_outside"),
        "nan": ({"bbox": [math.nan, 5, 1, 1]}, [], "dropped_object invalid_box"),
        "infinite": ({"bbox": [1, 5, math.inf, 1]}, [], "dropped_object invalid_box"),
        "short": ({"bbox": [1, 5, 2]}, [], "dropped_object invalid_box"),
        "null": ({"bbox": [1, None, 2, 3]}, [], "dropped_object invalid_box"),
        "word": ({"bbox": "1234"}, [], "dropped_object invalid_box"),
        "none": ({"bbox": None}, [], "dropped_object invalid_box"),
        "polygon": ({"bbox": [], "segmentation": [POLYGON]}, [CORNERS], "repaired box_from_mask"),
        "rle": ({"bbox": None, "segmentation": STRING_RLE}, [CORNERS], "repaired box_from_mask"),
        "category": ({"category_id": 9}, [], "dropped_object unknown_category"),
        "keypoints": ({"keypoints": [1, 2]}, [CORNERS], "repaired keypoints_left_out"),
        "far": ({"keypoints": [99, 2, 2]}, [CORNERS], "repaired keypoint_outside"),
    }
    result = convert_cases(tmp_path, {name: case[0] for name, case in cases.items()})

    assert {name: record.boxes.tolist() for name, record in result.records.items()} == {
        name: case[1] for name, case in cases.items()
    }
    assert result.reasons == {name: [case[2]] for name, case in cases.items() if case[2]}
    assert not result.records["strings"].annotation.objects[0].crowd
    assert all(item["remedy"] and item["example"] for item in result.summary["ledger"])


def test_segmentations(tmp_path):
    good = {"polygon": [POLYGON], "flat": POLYGON, "string": STRING_RLE, "list": LIST_RLE, "stub": [POLYGON, [1, 2]]}
    bad = {
        "empty": [],
        "null": None,
        "two-points": [[1, 2, 30, 40]],
        "other-size": {"size": [4, 6], "counts": [0, 24]},
        "short-runs": {"size": [40, 60], "counts": [5, 5]},
        "negative-run": {"size": [40, 60], "counts": [2500, -100]},
        "garbage": {"size": [40, 60], "counts": "é~~"},
        "word": "none",
    }
    cases = {name: {"segmentation": shape} for name, shape in (good | bad).items()}
    result = convert_cases(tmp_path, cases, masks=True)

    for name, record in result.records.items():
        assert record.boxes.tolist() == [CORNERS]
        np.testing.assert_array_equal(record.masks[0], coco_mask.decode(RLE) * (name in good))
    assert result.reasons == {"stub": ["repaired polygon_left_out"]} | {name: ["repaired empty_mask"] for name in bad}
    assert convert_cases(tmp_path, cases).ledger == []


def test_a_crop_clips_boxes_drops_those_outside_and_hides_keypoints(tmp_path):
    annotations = [
        annotation(bbox=[10, 10, 20, 20], area=200, keypoints=[12, 12, 2, 25, 15, 1]),
        annotation(bbox=[0, 0, 5, 5]),
    ]
    result = Result(coco(tmp_path / "source", annotations=annotations), crop=20)

    assert result.only.boxes.tolist() == [[0, 0, 10, 20]]
    assert result.only.annotation.objects[0].area == 100
    assert result.only.keypoints.tolist() == [[[0, 0, 0], [5, 5, 1]]]
    assert result.reasons == {"1": ["dropped_object cropped_away"]}


def test_normalised_boxes_are_refused(tmp_path):
    with pytest.raises(InputError, match="look normalised"):
        convert_cases(tmp_path, {"a": {"bbox": [0.7, 0.5, 0.6, 0.2]}, "b": {"bbox": [0, 0, 1, 1]}})
    assert len(convert_cases(tmp_path, {"a": {"bbox": [0, 0, 1, 1]}, "b": {}}).records) == 2


def test_annotations_of_an_unknown_image_are_objects_but_not_an_image(tmp_path):
    annotations = [annotation(), annotation(404), {"image_id": 404, "caption": "Lost."}]
    result = Result(coco(tmp_path / "source", annotations=annotations))

    assert result.reasons == {"404": ["dropped_object unknown_image", "dropped_object caption_of_unknown_image"]}
    split = result.manifest["splits"]["train"]
    assert [split[key] for key in ("read", "written", "objects_read", "objects", "objects_dropped")] == [1, 1, 2, 1, 1]


def test_drop_empty_and_classes_do_not_count_as_unusable(tmp_path):
    images = [image_entry(number) for number in range(4)]
    annotations = [annotation(0), annotation(0, category_id=2), annotation(1, category_id=2)]
    annotations.append(annotation(2, bbox=[70, 0, 5, 5]))
    source = coco(tmp_path / "source", images, annotations, [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}])
    (tmp_path / "names.txt").write_text("bird\ncat\n")
    result = Result(source, classes=tmp_path / "names.txt", drop_empty=True, max_dropped=0)

    assert result.only.labels.tolist() == [2]
    assert result.reasons == {
        "0": ["dropped_object class_not_chosen"],
        "1": ["dropped_object class_not_chosen", "dropped_image no_objects"],
        "2": ["dropped_object box_outside", "dropped_image no_objects"],
        "3": ["dropped_image no_objects"],
    }


def test_names_stay_text(tmp_path):
    names = ["<script>", 'it\'s "x"', "../x", "[bold]", "貓\n"]
    categories = [{"id": label, "name": name} for label, name in enumerate(names, 1)]
    images = [image_entry(name, file_name=f"{label}.jpg") for label, name in enumerate([*names, "x" * 300, ".._x"])]
    annotations = [annotation(name, category_id=label) for label, name in enumerate(names, 1)]
    result = Result(coco(tmp_path / "source", images, annotations, categories))

    for name in map(str.strip, names):
        assert result.records[name].annotation.objects[0].name == name
    index = (result.path / "webdataset/index/train-00000.idx").read_text().split()
    keys = {name.removesuffix(".json") for name in index if name.endswith(".json")}
    assert len(keys) == len(images)
    assert not any(set(key) & set("./<'\" ") or len(key) > 90 for key in keys)
    assert json.loads((result.path / "manifest.json").read_text())["classes"][2]["name"] == "../x"


def test_a_polygon_is_drawn_however_it_is_nested(tmp_path):
    flat, pairs = [5, 10, 25, 10, 25, 20, 5, 20], [[5, 10], [25, 10], [25, 20], [5, 20]]
    halves = [[[5, 10], [15, 10], [15, 20], [5, 20]], [15, 10, 25, 10, 25, 20, 15, 20]]
    forms = [flat, [flat], [[flat]], pairs, [pairs], [[pairs]], [[[point] for point in pairs]], halves]
    annotations = [annotation(bbox=None, segmentation=form) for form in forms]
    result = Result(coco(tmp_path / "source", annotations=annotations), masks=True)

    assert result.only.boxes.tolist() == [[5, 10, 25, 20]] * len(forms)
    assert [(mask.sum(), mask[10:20, 5:25].all()) for mask in result.only.masks] == [(200, True)] * len(forms)
