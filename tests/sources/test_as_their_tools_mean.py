"""Forms that a tool's own documents or source define, and that are easy to misread."""

import base64
import gzip
import json

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError
from tests.making import CORNERS, Result, annotation, coco, encoded, image_entry, put, voc, voc_object, voc_xml
from tests.sources.containers.writers import JPEGS, parquet, tar, tfrecord
from tests.sources.reading import Read
from tests.sources.test_labelme import labelme, shape
from transforms_lib import storage

A, B = JPEGS[:2]


def mask_of(*values):
    """Upright stripes."""
    return encoded(Image.fromarray(np.tile(np.repeat(np.array(values, "u1"), 60 // len(values)), (40, 1))), "PNG")


def test_open_images_unknown_is_no_crowd(tmp_path):
    sides = {
        f"image/object/bbox/{side}": [0.2 if "min" in side else 0.6] * 3 for side in ("xmin", "ymin", "xmax", "ymax")
    }
    features = {"image/encoded": A, "image/object/class/label": [1] * 3, "image/object/group_of": [-1, 0, 1]}

    objects = Read(tfrecord(tmp_path / "a.tfrecord", [features | sides])).only.objects

    assert [item.crowd for item in objects] == [False, False, True]


def test_label_studio_gives_each_image_of_a_task_its_own_regions(tmp_path):
    def region(image, name):
        value = {"x": 0, "y": 0, "width": 50, "height": 50, "rectanglelabels": [name]}
        return {"type": "rectanglelabels", "from_name": f"on_{image}", "to_name": image, "value": value}

    results = [region("after", "hole"), region("before", "tree")]
    task = {"data": {"before": "a.jpg", "after": "b.jpg"}, "annotations": [{"result": results}]}
    put(tmp_path / "a.jpg", A), put(tmp_path / "b.jpg", B), put(tmp_path / "export.json", json.dumps([task]))

    found = {sample.id: [item.name for item in sample.objects] for sample in Read(tmp_path).samples}
    assert found == {"a.jpg": ["tree"], "b.jpg": ["hole"]}


def test_a_json_min_task_that_no_one_annotated_is_no_background(tmp_path):
    box = {"x": 0, "y": 0, "width": 50, "height": 50, "rectanglelabels": ["cat"]}
    tasks = [
        {"id": 1, "image": "a.jpg", "annotation_id": 1, "label": [box]},
        {"id": 2, "image": "b.jpg", "annotation_id": 2},
        {"id": 3, "image": "c.jpg", "annotation_id": None},
    ]
    for name in "abc":
        put(tmp_path / f"{name}.jpg", A)
    put(tmp_path / "export.json", json.dumps(tasks))

    assert [sample.id for sample in Read(tmp_path).samples if not sample.dropped] == ["1", "2"]


def test_a_cvat_box_and_its_skeleton_are_one_object(tmp_path):
    points = '<points label="nose" points="12,8"/><points label="tail" points="25,18"/>'
    shapes = '<box label="cat" group_id="1" xtl="10" ytl="5" xbr="30" ybr="20"/>'
    shapes += f'<skeleton label="cat" group_id="1">{points}</skeleton>'
    image = f'<image name="a.jpg" width="60" height="40">{shapes}</image>'
    put(tmp_path / "a.jpg", A)
    put(tmp_path / "annotations.xml", f"<annotations><version>1.1</version>{image}</annotations>")

    [item] = Read(tmp_path).only.objects
    assert (list(item.box), item.keypoints) == (CORNERS, [12, 8, 2, 25, 18, 2])


def test_labelme_points_in_a_group_are_keypoints_in_one_order(tmp_path):
    nose, tail = (shape("point", [at], name, group_id=4) for name, at in (("nose", (12, 8)), ("tail", (25, 18))))
    labelme(tmp_path, [tail, shape(group_id=4), nose], "a")
    labelme(tmp_path, [shape(group_id=4), tail], "b")

    found = {sample.id: [item.keypoints for item in sample.objects] for sample in Read(tmp_path).samples}
    assert found == {"a.jpg": [[12, 8, 2, 25, 18, 2]], "b.jpg": [[0, 0, 0, 25, 18, 2]]}


def test_coco_files_that_number_the_same_names_differently(tmp_path):
    for name, first, number in (("train", 1, 1), ("val", 7, 2)):
        categories = [{"id": first, "name": "ant"}, {"id": first + 1, "name": "bee"}]
        objects = [annotation(number, category_id=first + 1)]
        coco(tmp_path / "source", [image_entry(number)], objects, categories, name=f"instances_{name}.json")

    result = Result(tmp_path / "source")

    assert result.classes == [(1, 0, "ant"), (2, 1, "bee")]
    assert [record.labels.tolist() for record in result.records.values()] == [[2], [2]]


def test_panoptic_masks_in_subfolders(tmp_path):
    segment = {"id": 5, "category_id": 1, "bbox": [0, 0, 30, 40], "area": 1200, "iscrowd": 0}
    entries = [{"image_id": 1, "file_name": "1.png", "segments_info": [segment]}]
    source = coco(tmp_path / "source", annotations=entries, name="annotations/panoptic_val.json")
    colours = Image.new("RGB", (60, 40))
    colours.paste((5, 0, 0), (0, 0, 30, 40))
    put(source / "annotations/panoptic_val/city/1.png", encoded(colours, "PNG"))

    assert Result(source, masks=True).only.masks.sum() == 1200


def test_webdataset_labels_may_be_gzipped_and_a_caption_may_have_two_lines(tmp_path):
    members = {"a.jpg": A, "a.json.gz": gzip.compress(b'{"label": "cat"}'), "a.txt": "A cat.\nIt sleeps."}

    sample = Read(tar(tmp_path / "a.tar", members)).only

    assert (sample.class_name, sample.captions) == ("cat", ["A cat.\nIt sleeps."])


def test_a_record_keeps_its_class_and_caption_beside_its_box(tmp_path):
    row = {"image": A, "label": "wren", "text": "A wren.", "bbox": [10, 5, 20, 15]}

    sample = Read(parquet(tmp_path / "a.parquet", [row])).only

    assert (sample.class_name, sample.captions, sample.objects[0].name) == ("wren", ["A wren."], "wren")


def test_a_hugging_face_card_names_the_classes_under_any_column(tmp_path):
    card = "---\ndataset_info:\n  features:\n  - name: bird\n    dtype:\n      class_label:\n        names:\n"
    put(tmp_path / "README.md", card + "          '0': wren\n          '1': rook\n---\n")
    parquet(tmp_path / "data/train.parquet", [{"image": A, "bird": 1}])

    assert Read(tmp_path).only.class_name == "rook"


def test_the_summary_names_the_columns_that_are_not_stored(tmp_path):
    put(tmp_path / "source/a.jpg", A)
    put(tmp_path / "source/labels.csv", "file,label,camera,lux\na.jpg,cat,north,3\n")

    assert Result(tmp_path / "source").summary["columns_left_out"] == ["camera", "lux"]
    assert Result(tmp_path / "source", fields="lux").summary["columns_left_out"] == ["camera"]


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_an_image_with_several_classes_survives_two_conversions(tmp_path, format):
    put(tmp_path / "source/a.jpg", A), put(tmp_path / "source/b.jpg", B)
    put(tmp_path / "source/labels.csv", "file,label\na.jpg,ant\na.jpg,cow\nb.jpg,bee\n")
    first = Result(tmp_path / "source", format=format)

    for result in (first, Result(first.path)):
        assert {name: record.labels.tolist() for name, record in result.records.items()} == {
            "a.jpg": [0, 2],
            "b.jpg": [1],
        }


def test_a_dataset_that_is_converted_again_keeps_its_masks_and_fields(tmp_path):
    objects = [annotation(segmentation=[[10, 5, 30, 5, 30, 20]], weight=2)]
    first = Result(coco(tmp_path / "source", [image_entry(place="zoo")], objects), masks=True, fields="all")

    again = Result(first.path).only

    assert (again.fields, again.object_fields) == (first.only.fields, first.only.object_fields)
    assert again.masks.any() and np.array_equal(again.masks, first.only.masks)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [0, 1, 2]), ({"rename": {"ant": "bee"}}, None), ({"classes": "background\nbee\n"}, [0, 255, 1])],
)
def test_class_masks_have_the_numbers_of_their_classes(tmp_path, settings, expected):
    source = put(tmp_path / "source/class_names.txt", "background\nant\nbee\n").parent
    put(source / "images/a.jpg", A), put(source / "masks/a.png", mask_of(0, 1, 2))
    if "classes" in settings:
        settings = {"classes": put(tmp_path / "chosen.txt", settings["classes"])}

    result = Result(source, **settings)

    labels = {name: label for label, _, name in result.classes}
    assert result.only.class_mask[0, ::20].tolist() == (expected or [0, labels["bee"], labels["bee"]])
    assert result.only.class_mask[0, -1] == labels["bee"]


@pytest.mark.parametrize(
    "table",
    ["Pixel Value, Class\n0, soil\n1, weed", "Class;Checked;Pixel Value\nsoil;yes;0.0\nweed;no;1.0", "0,soil\n1,weed"],
)
def test_roboflows_table_names_the_values_of_masks(tmp_path, table):
    put(tmp_path / "train/a.jpg", A), put(tmp_path / "train/a_mask.png", mask_of(0, 1))
    put(tmp_path / "train/_classes.csv", table)

    assert Read(tmp_path).names == {0: "soil", 1: "weed"}


def test_a_value_with_no_class_is_a_fault(tmp_path):
    source = put(tmp_path / "source/class_names.txt", "background\nant\n").parent
    for name, values in (("a", (0, 1)), ("b", (0, 1)), ("c", (0, 7))):
        put(source / f"images/{name}.jpg", A), put(source / f"masks/{name}.png", mask_of(*values))

    assert Result(source).reasons == {"c.jpg": ["dropped_image bad_class_mask"]}


def test_vocs_masks_follow_its_boxes_into_another_numbering(tmp_path):
    source = voc(tmp_path / "VOC2012", {"a": voc_xml(voc_object("dog"))})
    put(source / "SegmentationClass/a.png", mask_of(0, 12))

    record = Result(source, masks=True, classes=put(tmp_path / "chosen.txt", "cat\ndog\n")).only

    assert record.class_mask[0, ::30].tolist() == [0, *record.labels] == [0, 2]


def test_an_embedded_image_beats_a_namesake(tmp_path):
    labelme(tmp_path / "east", [shape()], image=None, imageData=base64.b64encode(A).decode())
    put(tmp_path / "west/a.jpg", B)

    assert [storage.content(sample.image) for sample in Read(tmp_path).samples if sample.objects] == [A]


def test_merged_sources_need_names_for_their_numbers(tmp_path):
    for name in "ab":
        put(tmp_path / name / "images/1.jpg", A), put(tmp_path / name / "labels/1.txt", "0 0.5 0.5 0.2 0.2")

    with pytest.raises(InputError, match="only numbers for its classes"):
        Result([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    for name in "ab":
        put(tmp_path / name / "classes.txt", name)
    assert len(Result([tmp_path / "a", tmp_path / "b"], tmp_path / "out").classes) == 2


def test_unlabelled_images_become_backgrounds_only_on_request(tmp_path):
    sources = [coco(tmp_path / "boxed"), put(tmp_path / "bare/x.jpg", B).parent]

    with pytest.raises(InputError, match="--keep-unannotated"):
        Result(sources, tmp_path / "out")
    assert Result(sources, tmp_path / "out", keep_unannotated=True).ids == {"train": ["bare/x.jpg", "boxed/1"]}
