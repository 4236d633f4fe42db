"""What is exported, as pycocotools, supervision and `convert` read it."""

import json

import numpy as np
import pytest
import supervision as sv
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardwright import InputError, export
from tests.making import SIZE, Result, annotation, coco, encoded, image_entry, picture, put, voc, voc_object, voc_xml
from transforms_lib.export import yolo

POINTS = ["nose", "left_eye", "right_eye"]
CATEGORIES = [{"id": 3, "name": "person", "keypoints": POINTS}, {"id": 7, "name": "no"}, {"id": 9, "name": "<a&b>: é"}]


def ring():
    mask = np.zeros(SIZE[::-1], np.uint8, order="F")
    mask[5:20, 10:30], mask[9:12, 14:20] = 1, 0
    return {"size": SIZE[::-1], "counts": coco_mask.encode(mask)["counts"].decode()}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    source = tmp_path_factory.mktemp("export") / "source"
    square = [[10, 5, 30, 5, 30, 20, 10, 20]]
    annotations = [
        annotation(1, category_id=3, segmentation=square, keypoints=[12, 6, 2, 20.5, 9, 1, 0, 0, 0], source="me"),
        annotation(1, category_id=9, segmentation=ring(), area=282),
        annotation(2, category_id=7, bbox=[0.25, 1.5, 59.75, 7], segmentation=[[0, 1, 60, 1, 60, 9]]),
        annotation(2, category_id=3, iscrowd=1, segmentation=ring()),
        {"id": 9, "image_id": 2, "caption": 'A "cat"\nand é.'},
    ]
    coco(source, [image_entry(1), image_entry(2), image_entry(3)], annotations, CATEGORIES, name="train2017.json")
    coco(source, [image_entry(4)], [annotation(4, category_id=7, segmentation=square)], CATEGORIES, name="valid.json")
    return Result(source, masks=True, fields="source")


def exported(stored, out, **settings):
    return export(stored.path, out, workers=1, **settings)


def by_stem(result):
    return {record.annotation.file_name.rpartition(".")[0]: record for record in result.records.values()}


def names(record):
    return [item.name for item in record.annotation.objects]


def test_coco_holds_it_all(stored, tmp_path):
    summary = exported(stored, tmp_path / "out", to="coco")
    again = Result(tmp_path / "out", masks=True, fields="source")

    assert summary["not_held"] == {} and summary["warnings"] == []
    assert again.ids == stored.ids and again.classes == stored.classes and not again.ledger
    assert again.manifest["keypoint_names"] == {"3": POINTS}
    assert all(again.records[key].encoded == record.encoded for key, record in stored.records.items())


def test_pycocotools_and_supervision_read_coco(stored, tmp_path):
    exported(stored, tmp_path, to="coco")
    [split] = [name for name in stored.splits if name.startswith("train")]
    path = tmp_path / "annotations" / f"instances_{split}.json"
    truth, captions = COCO(path), COCO(path.with_name(f"captions_{split}.json"))
    theirs = sv.DetectionDataset.from_coco(str(tmp_path / split), str(path))

    assert sorted(truth.anns) == [1, 2, 3, 4]
    assert [item["caption"] for item in captions.imgToAnns[2]] == ['A "cat"\nand é.']
    assert truth.imgToAnns[1][0]["num_keypoints"] == 2
    for key in (1, 2):
        record, found = stored.records[str(key)], theirs.annotations[str(tmp_path / split / f"{key}.jpg")]
        np.testing.assert_array_equal([truth.annToMask(item) for item in truth.imgToAnns[key]], record.masks)
        np.testing.assert_array_equal(found.mask, record.masks)
        np.testing.assert_allclose(found.xyxy, record.boxes)
        assert [theirs.classes[number] for number in found.class_id] == names(record)


def test_voc_keeps_boxes_and_says_what_it_lacks(stored, tmp_path):
    out = tmp_path / "out"
    summary, again = exported(stored, out, to="voc"), Result(out)
    theirs = sv.DetectionDataset.from_pascal_voc(str(out / "JPEGImages"), str(out / "Annotations"))

    assert summary["not_held"] == {"captions": 1, "crowds_as_difficult": 1, "fields": 1, "keypoints": 1, "masks": 5}
    assert len(summary["warnings"]) == 5
    assert exported(stored, tmp_path / "val", to="voc", split="valid")["not_held"]["unused_classes"] == 2
    assert again.ids == {"train": ["1", "2", "3"], "val": ["4"]} and "Skipped" not in again.warnings
    assert [item.difficult for item in again.records["2"].annotation.objects] == [False, True]
    for key, record in stored.records.items():
        found = theirs.annotations[str(out / "JPEGImages" / f"{key}.jpg")]
        assert again.records[key].encoded.image == record.encoded.image
        assert names(again.records[key]) == [theirs.classes[number] for number in found.class_id] == names(record)
        np.testing.assert_array_equal(again.records[key].boxes, record.boxes)
        np.testing.assert_allclose(found.xyxy + np.array([1, 1, 0, 0]), record.boxes)  # it counts from 1


def test_voc_keeps_class_masks_and_flags(tmp_path):
    extra = "<difficult>1</difficult><truncated>1</truncated><pose>Left</pose>"
    source = voc(tmp_path / "source", {"a": voc_xml(voc_object(extra=extra)), "b": voc_xml()})
    indices = np.random.default_rng(0).choice(np.uint8([0, 1, 255]), SIZE[::-1])
    put(source / "SegmentationClass" / "a.png", encoded(Image.fromarray(indices), "PNG"))
    first = Result(source, masks=True)
    summary = exported(first, tmp_path / "out", to="voc")
    again = Result(tmp_path / "out", masks=True)

    assert "class_masks" not in summary["not_held"]
    assert again.records["a"].annotation.objects == first.records["a"].annotation.objects
    np.testing.assert_array_equal(again.records["a"].class_mask, indices)
    with Image.open(tmp_path / "out" / "SegmentationClass" / "a.png") as mask:
        assert mask.getpalette()[3:6] + mask.getpalette()[-3:] == [128, 0, 0, 224, 224, 192]
    assert (tmp_path / "out" / "ImageSets" / "Segmentation" / "train.txt").read_text() == "a\n"
    assert exported(first, tmp_path / "coco", to="coco")["not_held"] == {"class_masks": 1, "flags": 1}


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_yolo_converts_again(stored, tmp_path, task):
    summary = exported(stored, tmp_path / "out", to="yolo", task=task)
    again = Result(tmp_path / "out", masks=task == "segment")

    assert summary["not_held"]["crowds"] == 1
    assert ("masks" in summary["not_held"], "keypoints" in summary["not_held"]) == (task != "segment", task != "pose")
    assert [name for *_, name in again.classes] == [item["name"] for item in CATEGORIES] and not again.ledger
    assert sorted(map(len, again.splits.values())) == [1, 3]
    for stem, record in by_stem(stored).items():
        kept, found = [not item.crowd for item in record.annotation.objects], by_stem(again)[stem]
        assert found.encoded.image == record.encoded.image
        assert names(found) == np.array(names(record))[kept].tolist()
        if task == "segment":
            np.testing.assert_array_equal(found.masks, record.masks[kept])
        else:
            np.testing.assert_allclose(found.boxes, record.boxes[kept], atol=1e-4)
        if task == "pose":
            np.testing.assert_allclose(found.keypoints, record.keypoints[kept], atol=1e-4)
            assert again.manifest["keypoint_names"]["0"] == POINTS


def test_supervision_reads_yolo(stored, tmp_path):
    exported(stored, tmp_path, to="yolo", task="detect")
    folder = yaml.safe_load((tmp_path / "data.yaml").read_text())["train"]
    paths = (folder, folder.replace("images", "labels"), "data.yaml")
    theirs = sv.DetectionDataset.from_yolo(*(str(tmp_path / path) for path in paths))
    found = theirs.annotations[str(tmp_path / folder / "1.jpg")]

    assert len(theirs) == 3
    assert [theirs.classes[number] for number in found.class_id] == names(stored.records["1"])
    np.testing.assert_allclose(found.xyxy, stored.records["1"].boxes, atol=1e-3)


def test_yolo_pose_says_how_keypoints_flip(stored, tmp_path):
    exported(stored, tmp_path, to="yolo", task="pose")
    content = yaml.safe_load((tmp_path / "data.yaml").read_text())

    assert (content["kpt_shape"], content["flip_idx"], content["kpt_names"]) == ([3, 3], [0, 2, 1], {0: POINTS})


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=24), elements=st.integers(0, 1)).filter(np.any))
def test_any_mask_is_one_polygon_of_the_same_pixels(mask):
    polygon = yolo.joined(yolo.rings_of(mask)).ravel().astype(float).tolist()

    np.testing.assert_array_equal(coco_mask.decode(coco_mask.frPyObjects([polygon], *mask.shape))[..., 0], mask)


@pytest.mark.parametrize("encoding", ["png", "raw", "float32"])
def test_other_encodings_give_the_pixels_as_png(tmp_path, encoding):
    source = coco(tmp_path / "source", files={"1.jpg": encoded(format="PNG")})
    summary = exported(Result(source, encoding=encoding, normalize="vgg"), tmp_path / "out", to="coco")

    np.testing.assert_array_equal(Image.open(tmp_path / "out" / "train" / "1.png"), picture())
    assert summary["not_held"] == ({"float_pixels": 1} if encoding == "float32" else {})


def test_the_classes_of_whole_images_are_said_to_be_left_out(tmp_path):
    for name in ("cat", "dog"):
        put(tmp_path / "source" / name / f"{name}.jpg", encoded())
    first = Result(tmp_path / "source")

    assert exported(first, tmp_path / "out", to="coco")["not_held"] == {"image_labels": 2}
    assert len(json.loads((tmp_path / "out" / "annotations" / "instances_train.json").read_text())["images"]) == 2
    with pytest.raises(InputError, match="needs keypoints"):
        exported(first, tmp_path / "pose", to="yolo", task="pose")


def test_coco_has_no_category_zero_which_cvat_refuses(tmp_path):
    for number, (name, categories) in enumerate(
        [
            ("cat", [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]),
            ("dog", [{"id": 0, "name": "pets"}, {"id": 1, "name": "dog", "supercategory": "pets"}]),
        ]
    ):
        source = coco(tmp_path / name, annotations=[annotation(category_id=number)], categories=categories)
        exported(Result(source), tmp_path / f"{name}-coco", to="coco")
        read = COCO(tmp_path / f"{name}-coco/annotations/instances_train.json")
        assert min(read.cats) == 1 and [read.cats[item["category_id"]]["name"] for item in read.anns.values()] == [name]


def test_pycocotools_scores_the_keypoints_of_an_export(stored, tmp_path):
    exported(stored, tmp_path, to="coco")
    truth = COCO(tmp_path / "annotations/instances_train2017.json")
    scoring = COCOeval(truth, truth.loadRes([item | {"score": 1} for item in truth.anns.values()]), "keypoints")
    scoring.params.kpt_oks_sigmas = np.full(3, 0.05)
    scoring.evaluate()
    assert sorted(item["num_keypoints"] for item in truth.anns.values()) == [0, 0, 0, 2]
    assert any(each and each["dtMatches"].all() for each in scoring.evalImgs)


@pytest.mark.parametrize("encoding", ["jpeg", "png", "float32"])
def test_torchvision_reads_voc_of_any_encoding(tmp_path, encoding):
    import torchvision

    stored = Result(coco(tmp_path / "source", files={"1.jpg": encoded(format="PNG")}), encoding=encoding)
    summary = exported(stored, tmp_path / "VOCdevkit/VOC2012", to="voc")

    [(image, target)] = (torchvision.datasets.VOCDetection(tmp_path)[0],)
    assert np.abs(np.asarray(image, int) - picture()).mean() < 3 and target["annotation"]["object"][0]["name"] == "cat"
    assert ("lossless_pixels" in summary["not_held"]) == (encoding != "jpeg")


@pytest.mark.parametrize("name", ["a\x85b", "a\u2028b", "né", "no"])
def test_data_yaml_keeps_any_name(tmp_path, name):
    stored = Result(coco(tmp_path / "source", categories=[{"id": 1, "name": name}]))
    exported(stored, tmp_path / "out", to="yolo")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {0: stored.classes[0][2]}
