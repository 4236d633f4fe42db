"""What is particular to CVAT, Label Studio, VIA and Karpathy's JSON."""

import contextlib
import copy
import json
import random
import re

import numpy as np
import pytest

from shardwright import InputError
from tests.making import encoded
from tests.sources.tabled import (
    HEIGHT,
    WIDTH,
    Read,
    cvat_image,
    cvat_xml,
    folder_with,
    rectangle,
    result,
    task,
    via_image,
)
from tests.sources.test_table_properties import with_a_value_replaced
from transforms_lib.conversion.repairs import screen
from transforms_lib.images import masks
from transforms_lib.sources.parsers.shapes import painted

BOX = '<box label="cat" xtl="17" ytl="19" xbr="47" ybr="29" {}/>'
STROKE = np.pad(np.ones((10, 64), int), ((20, HEIGHT - 30), (10, WIDTH - 74)))
ROUNDS = 60
RECT = {"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4}


@pytest.fixture
def read(tmp_path):
    def read_this(content, images=("a.jpg",), **settings):
        name = "annotations.xml" if isinstance(content, str) and content.startswith("<") else "export.json"
        return Read(folder_with(tmp_path / str(len(list(tmp_path.iterdir()))), {name: content}, images), **settings)

    return read_this


def pixels(item):
    return masks.draw(item.segmentation, (WIDTH, HEIGHT))


def test_a_painted_patch_is_the_mask_that_pycocotools_decodes():
    draws = np.random.default_rng(0)
    for _ in range(50):
        patch, (left, top) = draws.random(draws.integers(1, 9, 2)) < 0.7, draws.integers(-3, 6, 2).tolist()
        canvas = np.zeros((26, 27), bool)
        canvas[10 + top :, 10 + left :][: patch.shape[0], : patch.shape[1]] = patch
        expected, item = canvas[10:16, 10:17], painted("a", patch, (7, 6), (left, top))
        if expected.any():
            assert (masks.draw(item.segmentation, (7, 6)) == expected).all()
            assert (item.box, item.area) == (masks.bounds(item.segmentation), expected.sum())


def cvat_shapes():
    shapes = [
        BOX.format('rotation="90.00"'),
        '<polygon label="a" points="0,0;20,0;20,10"/>',
        '<polyline label="b" points="1,2;3,9;5,4"/>',
        '<points label="c" occluded="1" points="1,2;3,9"/>',
        '<ellipse label="d" cx="50" cy="50" rx="20" ry="10" rotation="90"/>',
        '<mask label="e" rle="1, 3, 2" left="10" top="20" width="3" height="2"/>',
        '<cuboid label="f"/>',
        '<box label="g" xtl="?"/>',
        '<mask label="h" rle="1, 3" left="10" top="20" width="3" height="2"/>',
        '<tag label="indoors"/>',
    ]
    return cvat_xml(cvat_image("\n".join(shapes)))


def test_cvats_shapes(read):
    found = read(cvat_shapes(), masks=True)

    assert found.boxes["a.jpg"] == [
        ("cat", 27, 9, 37, 39),
        ("a", 0, 0, 20, 10),
        ("b", 1, 2, 5, 9),
        ("c", 1, 2, 3, 9),
        ("d", 40, 30, 60, 70),
        ("e", 10, 20, 13, 22),
    ]
    assert found.only.objects[3].keypoints == [1, 2, 1, 3, 9, 1]
    assert pixels(found.only.objects[5])[20:22, 10:13].tolist() == [[0, 1, 1], [1, 0, 0]]
    assert (found.only.class_name, "tags beside its shapes" in found.warnings) == (None, True)
    assert found.reasons == ["bad_label", "bad_label", "unsupported_shape"]
    assert found.notes[0][1] == "annotations.xml, line 12: <box> has '?' in xtl, which is not a number"


def test_cvats_tags_are_classes_where_there_are_no_shapes(read):
    tagged = cvat_image('<tag label="indoors"/>')
    found = read(cvat_xml(tagged + cvat_image("", "b.jpg")), ["a.jpg", "b.jpg"])
    assert (found.each("class_name"), found.reasons) == ({"a.jpg": "indoors"}, ["missing_label"])

    found = read(cvat_xml(tagged + cvat_image(BOX.format(""))), fields="classes")
    assert (found.only.class_name, found.only.fields, found.warnings) == (None, {"classes": ["indoors"]}, "")


def cvat_groups():
    labels = "".join(f"<label><name>{name}</name><parent>cat</parent></label>" for name in ("nose", "tail", "ear"))
    points = '<points label="tail" occluded="1" points="30,25"/><points label="ear" outside="1" points="9,9"/>'
    shapes = [
        BOX.format('group_id="1"'),
        f'<skeleton label="cat" group_id="1">{points}<points label="nose" points="20,20"/></skeleton>',
        '<polygon label="dog" group_id="1" points="0,0;10,0;10,10;0,10"><attribute name="age">3</attribute></polygon>',
        '<mask label="dog" group_id="1" rle="0, 6" left="50" top="20" width="3" height="2"/>',
        BOX.format('group_id="2"') * 2,
    ]
    meta = f"<task><labels><label><name>dog</name></label><label><name>cat</name></label>{labels}</labels></task>"
    return cvat_xml(cvat_image("".join(shapes)), meta)


def test_cvats_skeletons_and_groups(read):
    found = read(cvat_groups(), masks=True, fields="attributes")
    cat, dog, *pair = found.only.objects

    assert (cat.box, cat.keypoints) == ((17, 19, 47, 29), [20, 20, 2, 30, 25, 1, 0, 0, 0])
    assert (dog.box, pixels(dog).sum(), dog.fields, len(pair)) == ((0, 0, 53, 22), 106, {"attributes.age": 3}, 2)
    assert {(item.label, item.name, item.keypoints) for item in found.catalog.categories} == {
        (1, "dog", ()),
        (2, "cat", ("nose", "tail", "ear")),
    }


def test_cvats_subsets_each_have_their_own_images(read):
    subsets = {"train": "Train", "hard_ones": "hard ones", "default": "default"}
    images = "".join(cvat_image("", more=f'subset="{name}"') for name in subsets.values())
    samples = read(cvat_xml(images), [f"images/{name}/a.jpg" for name in subsets.values()]).samples
    assert {sample.split: sample.image.path.split("/")[-2] for sample in samples} == subsets


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (cvat_xml('<track id="0" label="car"/>'), "line 4, has a video track"),
        ([task([result({"sequence": []})], "a.mp4")], "task 1, is of a video"),
        ({"project": {"vid_list": ["1"]}, "file": {}}, "VIA 3"),
        ([task([result({"choices": ["x"]}, control) for control in ("kind", "mood")])], "--columns class=kind"),
        (via_image([(RECT, {"name": "Tom", "type": "cat"})]), "--columns class=name"),
        ([task([result({"text": ["\ud83d"]})])], "half a surrogate pair"),
        (via_image([(RECT, {"name": "\udc00"})]), "half a surrogate pair"),
        ({"images": [{"filename": "a.jpg", "sentences": [{"raw": "\ud83d"}]}]}, "half a surrogate pair"),
    ],
)
def test_what_is_refused_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def brush(mask):
    """As runs of up to 256 values, with a lone value listed and not repeated."""
    values = np.repeat(mask.ravel() * 255, 4)
    runs = [
        run
        for whole in np.split(values, np.flatnonzero(np.diff(values)) + 1)
        for run in np.split(whole, range(255, len(whole), 255))
    ]
    bits = f"{len(values):032b}{7:05b}" + f"{7:04b}" * 4
    bits += "".join(f"{len(run) > 1:b}11{len(run) - 1:08b}{run[0]:08b}" for run in runs)
    return [int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8)]


def label_studio_regions():
    results = [
        result(rectangle("cat", 50, 20, 80, 30) | {"rotation": 90}),
        result({"points": [[0, 0], [10, 0], [10, 10]], "polygonlabels": ["a"]}),
        result({"x": 25, "y": 50, "radiusX": 10, "radiusY": 10, "rotation": 90, "ellipselabels": ["b"]}),
        result({"format": "rle", "rle": brush(STROKE), "brushlabels": ["c"]}),
        result({"x": 50, "y": 50, "width": 10, "height": 10}, "box", id="r"),
        result({"x": 50, "y": 50, "width": 10, "height": 10, "labels": ["d"]}, id="r"),
        result({"x": 50, "y": 50, "width": 10, "height": 10, "text": ["STOP"]}, "words", id="r"),
        result({"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["tail"]}, parentID="r"),
        result({"x": 55, "y": 55, "width": 0.3, "keypointlabels": ["nose"]}),
        result({"x": 99, "y": 99, "width": 0.3, "keypointlabels": ["nose"]}),
        result({"format": "rle", "rle": brush(STROKE)[:-9], "brushlabels": ["e"]}),
        result({"choices": ["indoors"]}, "place"),
        result({"text": ["One.", "Two."]}, "about"),
    ]
    return [task(results)]


def test_label_studios_regions(read):
    found = read(label_studio_regions(), masks=True)
    sample = found.only

    assert found.boxes["a.jpg"] == [
        ("cat", 40, 20, 50, 50),
        ("a", 0, 0, 20, 10),
        ("b", 40, 30, 60, 70),
        ("c", 10, 20, 74, 30),
        ("d", 100, 50, 120, 60),
    ]
    assert (pixels(sample.objects[3]) == STROKE).all()
    assert (sample.objects[4].keypoints, sample.keypoint_names) == ([110, 55, 2, 10, 5, 2], {"d": ("nose", "tail")})
    assert (sample.class_name, sample.captions) == (None, ["One.", "Two."])
    assert found.reasons == ["bad_label", "unsupported_shape"]
    assert "not read: place, words. Read one with --columns" in found.warnings
    sample = read(label_studio_regions(), fields="words", columns="class=place").only
    assert (sample.class_name, sample.objects[4].fields) == ("indoors", {"words": ["STOP"]})


def test_one_annotation_of_a_task_counts(read):
    def said(name, **more):
        return {"result": [result({"choices": [name]})], **more}

    annotations = {
        "a.jpg": [said("new", updated_at="2024"), said("old", updated_at="2023"), said("no", was_cancelled=True)],
        "b.jpg": [said("true", ground_truth=True), said("later")],
        "c.jpg": [said("no", was_cancelled=True)],
    }
    tasks = [task([], name, at) | {"annotations": own} for at, (name, own) in enumerate(annotations.items())]
    found = read(tasks, annotations)

    assert found.each("class_name") == {"a.jpg": "new", "b.jpg": "true"}
    assert "Skipped 2 annotations" in found.warnings
    assert "Skipped 1 tasks with no annotation" in found.warnings
    assert len(read(tasks, annotations, keep_unannotated=True).samples) == 3


def test_uploads_are_found_under_either_name(read):
    stated = {
        "/data/upload/3/0a1b2c3d-kept.jpg": "0a1b2c3d-kept.jpg",
        "/data/upload/3/0a1b2c3d-my_pic_1.jpg": "my pic (1).jpg",
        "/data/local-files/?d=set%201/local.jpg": "local.jpg",
        "s3://bucket/far.jpg": "far.jpg",
    }
    tasks = [task([], name, at) for at, name in enumerate([*stated, "/data/upload/3/ffffffff-kept.jpg"])]
    found = read(tasks, [f"images/{name}" for name in stated.values()])
    assert (sorted(found.by_name), found.reasons) == (sorted(stated.values()), ["missing_image"])


def test_a_flat_exports_strings_need_a_name(read):
    rows = [{"image": "a.jpg", "id": 1, "sentiment": "sad", "caption": "Rain.", "lead_time": 1, "annotation_id": 1}]
    assert "not read: sentiment. Read one with --columns" in read(rows).warnings
    sample = read(rows, columns="class=sentiment").only
    assert (sample.class_name, sample.captions) == ("sad", ["Rain."])


def via_shapes():
    shapes = [
        {"name": "circle", "cx": 20, "cy": 20, "r": 10},
        {"name": "ellipse", "cx": 50, "cy": 50, "rx": 20, "ry": 10, "theta": np.pi / 2},
        {"name": "polyline", "all_points_x": [1, 3, 5], "all_points_y": [2, 9, 4]},
        {"name": "point", "cx": 7, "cy": 8},
        {"name": "polygon", "all_points_x": [1, 3, 5], "all_points_y": [2]},
        {"name": "star"},
    ]
    return {"_via_img_metadata": via_image([(shape, {}) for shape in shapes], caption="Shapes.")}


def test_vias_shapes(read):
    found = read(via_shapes())

    assert [box for _, *box in found.boxes["a.jpg"]] == [[10, 10, 30, 30], [40, 30, 60, 70], [1, 2, 5, 9], [7, 8, 7, 8]]
    assert ({item.name for item in found.only.objects}, found.only.captions) == ({"object"}, ["Shapes."])
    assert found.reasons == ["bad_label", "unsupported_shape"]


def test_vias_attributes(read):
    image = via_image([(RECT, {"name": "Tom", "type": {"cat": True, "dog": False}})])
    assert "not read: name" in read(image, columns="class=type").warnings
    [item] = read(image, columns="class=type", fields="name").only.objects
    assert (item.name, item.fields) == ("cat", {"name": "Tom"})
    assert read(via_image([], label="indoors")).only.class_name == "indoors"


def test_karpathys_coco_layout(read):
    sentences = [{"tokens": ["a", "cat"]}, {"raw": "A cat."}, {}]
    image = {"filepath": "val2014", "filename": "a.jpg", "imgid": 0, "cocoid": 42, "split": "restval"}
    found = read({"images": [image | {"sentences": sentences}]}, ["train2014/a.jpg", "val2014/a.jpg"])
    sample = found.only

    assert (sample.id, sample.split, sample.captions) == ("42", "restval", ["a cat", "A cat."])
    assert (sample.image.path.split("/")[-2], found.reasons) == ("val2014", ["bad_label"])


def panoptic():
    segments = [{"id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "area": 5, "iscrowd": 0}, {"id": 2, "category_id": 1}]
    turned = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "attributes": {"rotation": 30}}
    annotations = [{"image_id": 1, "file_name": "a.png", "segments_info": segments}, turned]
    return {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}


def rich_rows():
    objects = [{"bbox": [1, 2, 3, 4], "label": "cat", "area": 1, "segmentation": [[1, 2]], "keypoints": [[1, 2, 2]]}]
    row = {
        "file_name": "a.jpg",
        "image_id": 1,
        "split": "val",
        "width": 9,
        "height": 9,
        "objects": objects,
        "text": "A",
    }
    return [row, row | {"image_id": 2, "objects": {"bbox": [[1, 2, 3, 4]], "category_id": [1]}}]


@pytest.mark.parametrize("make", [cvat_shapes, cvat_groups, label_studio_regions, via_shapes, panoptic, rich_rows])
def test_no_strange_value_in_any_shape_gives_a_traceback(tmp_path, make):
    draws, whole, kept = random.Random(0), make(), 0
    folder_with(tmp_path, {"export/a.png": encoded(format="PNG")}, ["a.jpg"])
    for _ in range(ROUNDS):
        if isinstance(whole, str):
            start, end = draws.choice([match.span(1) for match in re.finditer('="(.*?)"', whole)])
            strange = draws.choice(["", "-1", "0", "nan", "1e308", "9" * 30, "1,2", "1;2", "cat"])
            folder_with(tmp_path, {"export.xml": whole[:start] + strange + whole[end:]}, ())
        else:
            folder_with(tmp_path, {"export.json": json.dumps(with_a_value_replaced(copy.deepcopy(whole), draws))}, ())
        with contextlib.suppress(InputError):
            samples = Read(tmp_path, masks=True, fields="all").samples
            kept += sum(len(screen(sample, None, False).objects) + len(sample.notes) for sample in samples)
    assert kept > ROUNDS / 6
