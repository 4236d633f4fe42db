"""The loop: export to a labelling tool, edit there as it would, and bring the labels back."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

import shardwright as sw
from tests.making import checksums
from transforms_lib.export.label_studio import _brush as encode_brush
from transforms_lib.export.labelling import Rectangle
from transforms_lib.records import StoredObject
from transforms_lib.sources.formats.label_studio.objects import _brush as decode_brush
from transforms_lib.sources.parsers.shapes import corners, turned

BOXED = {"resize": "letterbox", "size": 200, "align": "center", "shards": 4, "masks": True, "fields": "all"}


def exported(dataset, folder, to, **flags):
    sw.export(dataset, folder, to=to, workers=1, **flags)
    return folder


def from_cvat(folder, edit=lambda root: None):
    """As CVAT gives it back: with no images, two decimals, and the shapes in another order."""
    root = etree.parse(folder / "annotations.xml").getroot()
    edit(root)
    for image in root.iter("image"):
        image[:] = sorted(image, key=lambda shape: (shape.tag, shape.get("label")))
        for shape in image.iter("box", "polygon", "points"):
            for name in {"xtl", "ytl", "xbr", "ybr", "rotation", "points"}.intersection(shape.attrib):
                pairs = (pair.split(",") for pair in shape.get(name).split(";"))
                shape.set(name, ";".join(",".join(f"{float(value):.2f}" for value in pair) for pair in pairs))
    fixes = folder.parent / "returned" / "annotations.xml"
    fixes.parent.mkdir(exist_ok=True)
    fixes.write_bytes(etree.tostring(root))
    return fixes


def from_label_studio(folder, edit=lambda tasks: None):
    tasks = json.loads((folder / "tasks.json").read_text())
    edit(tasks)
    for number, task in enumerate(tasks, 1):
        task |= {"id": number, "annotations": task.get("annotations", []), "total_annotations": 1}
    fixes = folder.parent / "returned" / "project-1.json"
    fixes.parent.mkdir(exist_ok=True)
    fixes.write_text(json.dumps(tasks))
    return fixes


RETURNS = {"cvat": from_cvat, "label-studio": from_label_studio}


def update(dataset, new, fixes, **flags):
    return sw.convert(dataset, new, update=fixes, workers=1, **flags)


def changed(old, new):
    difference = sw.diff(old, new, ids=True)
    assert sw.verify(new)["ok"] and not difference["settings"] and difference["added"] == difference["removed"] == 0
    return difference["ids"]["changed"]


@pytest.mark.parametrize("to", RETURNS)
@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("coco", BOXED | {"limit": 12}),
        ("voc/VOCdevkit/VOC2007", {"resize": "stretch", "size": "150x90", "limit": 12, "format": "tfrecord"}),
        ("formats/yolo-pose", {"resize": "shortest", "size": 128, "crop": 120}),
        ("formats/yolo-obb", {"resize": "longest", "size": 300}),
        ("tasks/dota", {"resize": "longest", "size": 400}),
        ("formats/webdataset-classes", {}),
    ],
)
def test_labels_that_no_one_touched_come_back_as_they_were(data, converted, tmp_path, source, flags, to):
    dataset = converted(data / source, **flags)
    summary = update(dataset, tmp_path / "new", RETURNS[to](exported(dataset, tmp_path / "out", to)))
    assert summary["images_returned"] >= 2
    assert (summary["images_changed"], summary["shards_written"]) == (0, 0)


def test_datumaro_reads_the_export_for_cvat(data, converted, tmp_path):
    import datumaro

    dataset = converted(data / "coco", **BOXED | {"limit": 12})
    theirs = datumaro.Dataset.import_from(str(exported(dataset, tmp_path / "out", "cvat")), "cvat")
    names = [label.name for label in theirs.categories()[datumaro.AnnotationType.label]]
    items = {int(item.id): item for item in theirs}
    records = [record for split in ("train2017", "val2017") for record in sw.open_dataset(dataset, split)]
    assert len(items) == len(records) == 24
    for record in records:
        item = items[int(record.id)]
        boxes, masks = ([each for each in item.annotations if each.type.name == kind] for kind in ("bbox", "mask"))
        assert item.media.bytes == record.encoded.image
        assert [names[box.label] for box in boxes] == [each.name for each in record.annotation.objects]
        assert [box.attributes["iscrowd"] for box in boxes] == [each.crowd for each in record.annotation.objects]
        np.testing.assert_allclose(np.reshape([box.points for box in boxes], (-1, 4)), record.boxes, atol=0.01)
        assert [each.image.tolist() for each in masks] == [each.tolist() for each in record.masks if each.any()]


def test_edits_in_cvat_change_those_objects_and_their_shard_alone(data, converted, tmp_path):
    dataset, new = converted(data / "coco", **BOXED | {"limit": 12}), tmp_path / "new"
    before = next(each for each in sw.open_dataset(dataset, "val2017") if len(each.boxes) >= 4)
    (tmp_path / "suspects.csv").write_text(f"\ufeffimage_id;problem\r\n{before.id};missed\r\n")

    def edit(root):
        [image] = root.iter("image")
        moved, renamed, deleted = image.findall("box")[:3]
        moved.set("xbr", str(float(moved.get("xbr")) - 1))
        renamed.set("label", "toaster")  # and not its mask
        for shape in image.findall(f"*[@group_id='{deleted.get('group_id')}']"):
            image.remove(shape)
        etree.SubElement(image, "polygon", label="dog", points="90,90;110,90;110,110;90,110")

    out = exported(dataset, tmp_path / "out", "cvat", only=tmp_path / "suspects.csv")
    fixes, untouched = from_cvat(out, edit), checksums(dataset)
    assert update(dataset, new, fixes)["shards_written"] == 2
    assert changed(dataset, new) == {"val2017": [before.id]} and checksums(dataset) == untouched
    after = sw.open_dataset(new, "val2017").get(before.id)
    was, now = before.annotation.objects, after.annotation.objects
    assert now[0].box == pytest.approx(np.subtract(was[0].box, [0, 0, 1, 0]), abs=0.01) and now[0].mask == was[0].mask
    assert (now[1].name, now[1].label, now[1].box, now[1].area) == ("toaster", 80, was[1].box, was[1].area)
    assert now[2:-1] == was[3:]
    assert (now[-1].name, now[-1].box, after.masks[-1].sum()) == ("dog", [90, 90, 110, 110], 400)
    assert after.encoded.image == before.encoded.image
    for name in ("captions", "tokens", "fields", "scale", "offset", "source_width"):
        assert getattr(after.annotation, name) == getattr(before.annotation, name)
    assert sw.open_dataset(new, "val2017", format="tfrecord").get(before.id).labels.tolist() == after.labels.tolist()
    assert update(dataset, new, fixes)["shards_written"] == 0
    with pytest.raises(sw.InputError, match="would lose"):
        sw.convert(data / "coco", tmp_path / "night", reuse=new)


def test_a_score_is_against_the_corrected_labels(sample, converted, tmp_path):
    dataset = converted(sample, resize="letterbox", size=128)

    def edit(root):
        for box in root.iter("box"):
            box.set("label", "circle")

    update(dataset, tmp_path / "new", from_cvat(exported(dataset, tmp_path / "out", "cvat", split="val"), edit))
    truth = json.loads((sample / "annotations/instances_val.json").read_text())
    circle = next(each["id"] for each in truth["categories"] if each["name"] == "circle")
    found = [{**each, "category_id": circle, "score": 1} for each in truth["annotations"]]
    (tmp_path / "found.json").write_text(json.dumps(found))
    metrics = sw.evaluate(tmp_path / "found.json", dataset=tmp_path / "new", split="val", out=tmp_path / "s", workers=1)
    assert metrics["AP"] == pytest.approx(1)


def test_an_image_with_nothing_on_it_keeps_its_labels_unless_someone_said_so(sample, converted, tmp_path):
    dataset = converted(sample, resize="letterbox", size=128)
    first, second = (record.id for record in sw.open_dataset(dataset, "val")[:2])

    def in_cvat(root):
        skipped, cleared = root.findall("image")[:2]
        skipped[:], cleared[:] = [], [etree.Element("tag", label="no objects")]

    def in_label_studio(tasks):
        tasks[0]["annotations"], tasks[1]["annotations"] = [], [{"result": []}]

    for to, edit in (("cvat", in_cvat), ("label-studio", in_label_studio)):
        new, out = tmp_path / to / "new", exported(dataset, tmp_path / to / "out", to, split="val")
        update(dataset, new, RETURNS[to](out, edit))
        assert changed(dataset, new) == {"val": [second]}
        assert [len(sw.open_dataset(new, "val").get(each).boxes) > 0 for each in (first, second)] == [True, False]


@pytest.mark.parametrize(
    ("path", "name", "value", "message"),
    [
        ("image", "name", "stranger.jpg", "lacks: stranger.jpg"),
        ("image/box", "label", "unicorn", "lacks: 'unicorn'"),
        ("image", "width", "77", "at 77x128"),
        ("image/box", "xtl", "nan", "can't be read whole"),
    ],
)
def test_what_the_dataset_lacks_stops_the_run(sample, converted, tmp_path, path, name, value, message):
    dataset = converted(sample, resize="letterbox", size=128)
    fixes = from_cvat(
        exported(dataset, tmp_path / "out", "cvat", split="val"), lambda root: root.find(path).set(name, value)
    )
    with pytest.raises(sw.InputError, match=message):
        update(dataset, tmp_path / "new", fixes)
    assert not (tmp_path / "new").exists()
    if value == "unicorn":
        (tmp_path / "more.txt").write_text("unicorn\n")
        update(dataset, tmp_path / "new", fixes, classes=tmp_path / "more.txt")
        assert sw.diff(dataset, tmp_path / "new")["classes"] == {"added": ["unicorn"], "removed": [], "renumbered": []}


def test_fixes_may_be_in_the_pixels_of_the_source(sample, converted, tmp_path):
    dataset = converted(sample, resize="letterbox", size=128)
    truth = json.loads((sample / "annotations/instances_val.json").read_text())
    edited = truth["annotations"][0]
    edited["bbox"][2] /= 2
    (tmp_path / "instances_val.json").write_text(json.dumps(truth))
    update(dataset, tmp_path / "new", tmp_path / "instances_val.json")
    assert changed(dataset, tmp_path / "new") == {"val": [str(edited["image_id"])]}


@pytest.mark.parametrize("to", RETURNS)
def test_images_of_one_name_find_their_own_records(tmp_path, sample, to):
    for split, name, image in zip(("train", "val"), "ab", sorted(sample.rglob("*.jpg")), strict=False):
        for label in (name, "c"):
            (tmp_path / "source" / split / label).mkdir(parents=True)
            (tmp_path / "source" / split / label / "1.jpg").write_bytes(image.read_bytes() + label.encode())
    sw.convert(tmp_path / "source", dataset := tmp_path / "dataset", workers=1)
    [record] = [each for each in sw.open_dataset(dataset, "val") if each.annotation.name == "b"]
    (tmp_path / "ids.txt").write_text(f"val/{record.id}\n")
    out = exported(dataset, tmp_path / "out", to, only=tmp_path / "ids.txt")
    edits = {
        "cvat": lambda root: root.find("image/tag").set("label", "a"),
        "label-studio": lambda tasks: tasks[0]["annotations"][0]["result"][0]["value"].update(choices=["a"]),
    }
    update(dataset, tmp_path / "new", RETURNS[to](out, edits[to]))
    assert changed(dataset, tmp_path / "new") == {"val": [record.id]}
    assert sw.open_dataset(tmp_path / "new", "val").get(record.id).label == 0


@settings(max_examples=30)
@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1), st.integers(0, 99))
def test_a_brush_holds_any_mask(width, height, share, seed):
    mask = (np.random.default_rng(seed).random((height, 1)) < share).repeat(width, 1).astype(np.uint8)
    mask[0, 0] ^= 1
    assert (decode_brush(encode_brush(mask), (width, height)) == mask).all()


@given(st.floats(1, 500), st.floats(1, 500), st.floats(-360, 360), st.integers(0, 99))
def test_a_turned_rectangle_is_found_from_its_corners_in_any_turn(width, height, degrees, seed):
    points, rng = turned(corners((10, 20, 10 + width, 20 + height)), degrees, (3, 4)), random.Random(seed)
    points = np.roll(points[:: rng.choice((1, -1))], rng.randrange(4), 0)
    box = Rectangle.of(StoredObject([], 0, "", 0, False, False, False, "", corners=points.ravel().tolist()))
    found = turned(corners((box.x, box.y, box.x + box.width, box.y + box.height)), box.degrees, box[:2])
    assert np.abs(points[:, None] - np.array(found)).max(2).min(1).max() < 1e-3
