"""Other people's readers on real data, judged against the source files as pycocotools and Pillow read them."""

import importlib.util
import io
import json
import re
import shutil
import struct
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from PIL import Image
from pycocotools.coco import COCO

RECIPES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/readers.md").read_text(), re.DOTALL)
ENCODINGS = {"png": "uint8", "raw": "uint8", "float16": "float16", "float32": "float32"}
NAMES = ["<script>", 'it\'s "x"', "../x", "[bold]", "back\\slash", "café 猫"]
SPLIT = "val2017"


@pytest.fixture
def garden_decoder(monkeypatch):
    """The installed module, without running `official/vision/__init__.py`, which imports every model."""
    vision = importlib.util.module_from_spec(importlib.util.find_spec("official.vision"))
    monkeypatch.setitem(sys.modules, "official.vision", vision)
    return importlib.import_module("official.vision.dataloaders.tf_example_decoder").TfExampleDecoder


def coco_subset(data, folder, count, emptied=(), split=SPLIT):
    """The first images of the real val2017, with all three kinds of annotation, less the objects of `emptied`."""
    (folder / "annotations").mkdir(parents=True)
    (folder / split).mkdir()
    images = json.loads((data / f"coco/annotations/instances_{SPLIT}.json").read_text())["images"][:count]
    for image in images:
        shutil.copy(data / "coco" / SPLIT / image["file_name"], folder / split)
    for kind in ("instances", "captions", "person_keypoints"):
        document = json.loads((data / f"coco/annotations/{kind}_{SPLIT}.json").read_text())
        kept = {image["id"] for image in images if kind == "captions" or str(image["id"]) not in emptied}
        document |= {"images": images, "annotations": [a for a in document["annotations"] if a["image_id"] in kept]}
        (folder / f"annotations/{kind}_{split}.json").write_text(json.dumps(document))
    return folder


@pytest.fixture(scope="module")
def source(data, tmp_path_factory):
    return coco_subset(data, tmp_path_factory.mktemp("coco"), 16)


@pytest.fixture(scope="module")
def truth(source):
    return COCO(source / f"annotations/instances_{SPLIT}.json")


@pytest.fixture(scope="module")
def shards(converted, source):
    return converted(source, masks=True, shards=3)


@pytest.fixture(scope="module", params=ENCODINGS)
def encoded(request, converted, source, truth):
    """A dataset of 24×16 images, its pixels' type, and what each image should be."""
    folder = converted(source, encoding=request.param, resize="stretch", size="24x16", shards=2)
    dtype = np.dtype(ENCODINGS[request.param])
    expected = {
        str(image_id): np.asarray(photograph(source, truth, image_id).resize((24, 16), Image.Resampling.BILINEAR))
        / (1 if dtype == np.uint8 else 255)
        for image_id in truth.imgs
    }
    return folder, dtype, expected


@pytest.fixture(scope="module")
def gappy(data, converted, tmp_path_factory):
    """A split with a hyphen in its name, whose first and third shards of four lose their only image."""
    folder = coco_subset(data, tmp_path_factory.mktemp("gappy"), 4, split="test-dev")
    ids = [image_id for tar in tars(converted(folder, shards=4)) for image_id in ids_in(tar)]
    for image_id in ids[::2]:
        (folder / f"test-dev/{image_id:0>12}.jpg").write_bytes(b"not an image")
    output = converted(folder, shards=4, max_dropped=2)
    assert [len(ids_in(tar)) for tar in tars(output)] == [0, 1, 0, 1]
    return output, ids[1::2]


@pytest.fixture(scope="module")
def voc(converted, data):
    """Only some of these images have a class mask."""
    return converted(data / "voc/VOCdevkit/VOC2007", masks=True, split="trainval")


def voc_masks(data):
    return {path.stem: Image.open(path) for path in (data / "voc/VOCdevkit/VOC2007/SegmentationClass").glob("*.png")}


@pytest.fixture(scope="module")
def folders(data, converted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folders")
    for name, path in zip(("ant", "bee", "cow"), sorted((data / "coco" / SPLIT).iterdir()), strict=False):
        (folder / name).mkdir()
        shutil.copy(path, folder / name / "a.b.jpg")
    return converted(folder)


def photograph(source, truth, image_id):
    return Image.open(source / SPLIT / truth.imgs[int(image_id)]["file_name"]).convert("RGB")


def tars(folder):
    return sorted(map(str, (folder / "webdataset").glob("*.tar")))


def tfrecords(folder):
    return sorted(map(str, (folder / "tfrecord").glob("*.tfrecord")))


def ids_in(path):
    with tarfile.open(path) as tar:
        return [json.load(tar.extractfile(member))["id"] for member in tar if member.name.endswith(".json")]


def assert_objects(truth, image_id, boxes, labels):
    objects = truth.imgToAnns[int(image_id)]
    expected = [[x, y, x + width, y + height] for x, y, width, height in (item["bbox"] for item in objects)]
    np.testing.assert_allclose(np.reshape(boxes, (-1, 4)), np.reshape(expected, (-1, 4)), atol=0.02)
    assert list(labels) == [item["category_id"] for item in objects]


def assert_annotation(truth, annotation):
    objects = annotation["objects"]
    assert_objects(truth, annotation["id"], [item["box"] for item in objects], [item["label"] for item in objects])


def webdataset_of(folder):
    import webdataset

    return webdataset.WebDataset(tars(folder), shardshuffle=False)


def test_the_model_garden_decodes_images_boxes_and_masks(tf, garden_decoder, shards, source, truth):
    decoded = tf.data.TFRecordDataset(tfrecords(shards)).map(garden_decoder(include_mask=True).decode)
    examples = {int(example["source_id"]): example for example in decoded.as_numpy_iterator()}
    assert examples.keys() == truth.imgs.keys()
    for image_id, example in examples.items():
        objects, sides = truth.imgToAnns[image_id], [example["width"], example["height"]] * 2
        boxes = example["groundtruth_boxes"][:, [1, 0, 3, 2]] * sides
        assert_objects(truth, image_id, boxes, example["groundtruth_classes"])
        assert example["groundtruth_is_crowd"].tolist() == [bool(item["iscrowd"]) for item in objects]
        np.testing.assert_allclose(example["groundtruth_area"], [item["area"] for item in objects], rtol=1e-4)
        assert np.array_equal(example["groundtruth_instance_masks"], [truth.annToMask(item) for item in objects])
        # TensorFlow's default JPEG decoder trades a little accuracy for speed.
        assert np.abs(example["image"] - np.asarray(photograph(source, truth, image_id), float)).mean() < 2


def test_the_model_garden_takes_ids_that_are_no_numbers_and_images_without_objects(tf, garden_decoder, folders):
    decoded = tf.data.TFRecordDataset(tfrecords(folders)).map(garden_decoder(include_mask=True).decode)
    examples = list(decoded)
    assert len({int(tf.strings.to_number(example["source_id"], tf.int64)) for example in examples}) == 3
    assert [len(example["groundtruth_instance_masks"]) for example in examples] == [0, 0, 0]


def test_tfds_reads_boxes_masks_keypoints_and_captions_from_several_shards(tfds, shards, source, truth):
    captions, people = (COCO(source / f"annotations/{kind}_{SPLIT}.json") for kind in ("captions", "person_keypoints"))
    builder = tfds.builder_from_directory(shards / "tfrecord")
    examples = {int(example["image/id"]): example for example in tfds.as_numpy(builder.as_dataset(SPLIT))}
    assert examples.keys() == truth.imgs.keys() and builder.info.splits[SPLIT].num_shards == 3
    for image_id, example in examples.items():
        height, width, _ = example["image/encoded"].shape
        corners = np.stack([example[f"image/object/bbox/{key}"] for key in ("xmin", "ymin", "xmax", "ymax")], -1)
        assert_objects(truth, image_id, corners * [width, height, width, height], example["image/object/class/label"])
        masks = [np.asarray(Image.open(io.BytesIO(png))) for png in example["image/object/mask"]]
        assert np.array_equal(masks, [truth.annToMask(item) for item in truth.imgToAnns[image_id]])
        expected = [item["caption"].split() for item in captions.imgToAnns[image_id]]
        assert [caption.decode().split() for caption in example["image/caption"]] == expected
    labelled = sum(example["image/object/keypoint/num"].sum() for example in examples.values())
    assert labelled == sum(item["num_keypoints"] for item in people.anns.values()) > 0


def test_tfds_slices_a_split_across_shards(tfds, shards):
    sliced = tfds.builder_from_directory(shards / "tfrecord").as_dataset(f"{SPLIT}[3:13]")
    stored = [image_id for tar in tars(shards) for image_id in ids_in(tar)]
    assert sorted(example["image/id"].decode() for example in tfds.as_numpy(sliced)) == sorted(stored[3:13])


def test_tfds_reads_every_encoding(tfds, encoded):
    folder, dtype, expected = encoded
    examples = list(tfds.as_numpy(tfds.builder_from_directory(folder / "tfrecord").as_dataset(SPLIT)))
    assert len(examples) == len(expected)
    for example in examples:
        image = example["image/encoded"]
        pixels = image if example["image/format"] == b"png" else np.frombuffer(image, dtype).reshape(16, 24, 3)
        np.testing.assert_allclose(pixels, expected[example["image/id"].decode()], atol=1e-3)


def test_tfds_passes_over_shards_with_no_records(tfds, gappy):
    folder, ids = gappy
    examples = tfds.as_numpy(tfds.builder_from_directory(folder / "tfrecord").as_dataset("test-dev"))
    assert [example["image/id"].decode() for example in examples] == ids


def test_tfds_reads_class_masks_and_class_folders(tfds, voc, folders, data):
    examples = tfds.as_numpy(tfds.builder_from_directory(voc / "tfrecord").as_dataset("trainval"))
    masks = {row["image/id"].decode(): png for row in examples for png in row["image/segmentation/class/encoded"]}
    assert masks and all(np.array_equal(Image.open(io.BytesIO(masks[id])), voc_masks(data)[id]) for id in masks)
    examples = tfds.as_numpy(tfds.builder_from_directory(folders / "tfrecord").as_dataset("train"))
    assert {row["image/class/text"]: row["image/class/label"] for row in examples} == {b"ant": 0, b"bee": 1, b"cow": 2}


def test_webdataset_reads_images_boxes_masks_and_captions(shards, source, truth):
    captions = COCO(source / f"annotations/captions_{SPLIT}.json")
    rows = list(webdataset_of(shards).decode("rgb8").to_tuple("jpg", "json", "txt"))
    assert sorted(int(annotation["id"]) for _, annotation, _ in rows) == sorted(truth.imgs)
    for image, annotation, caption in rows:
        image_id = int(annotation["id"])
        assert_annotation(truth, annotation)
        assert np.array_equal(image, photograph(source, truth, image_id))
        assert caption.split() == captions.imgToAnns[image_id][0]["caption"].split()
        for stored, item in zip(annotation["objects"], truth.imgToAnns[image_id], strict=True):
            mask = truth.annToMask({"image_id": image_id, "segmentation": stored["mask"]})
            assert np.array_equal(mask, truth.annToMask(item))


def test_webdataset_reads_every_encoding(encoded):
    folder, dtype, expected = encoded
    rows = list(webdataset_of(folder).decode("rgb8").to_tuple("png;npy", "json"))
    assert len(rows) == len(expected)
    for pixels, annotation in rows:
        assert pixels.dtype == dtype
        np.testing.assert_allclose(pixels, expected[annotation["id"]], atol=1e-3)


def test_webdataset_reads_class_masks_class_folders_and_empty_shards(voc, folders, gappy, data):
    masks = {row["json"]["id"]: row["seg.png"] for row in webdataset_of(voc).decode("l8") if "seg.png" in row}
    assert masks and all(np.array_equal(masks[id], voc_masks(data)[id]) for id in masks)
    labels = {row["json"]["id"]: row["cls"] for row in webdataset_of(folders).decode()}
    assert labels == {"ant/a.b.jpg": 0, "bee/a.b.jpg": 1, "cow/a.b.jpg": 2}
    assert [row["json"]["id"] for row in webdataset_of(gappy[0]).decode()] == gappy[1]


@pytest.fixture(params=["card", "data_files"])
def hugging_face(request, load_dataset):
    """The rows of a dataset with one split, loaded either way."""
    if request.param == "card":
        return lambda folder: load_dataset(str(folder / "webdataset"))[SPLIT]
    return lambda folder: load_dataset("webdataset", data_files=tars(folder), split="train")


def test_hugging_face_reads_every_field(hugging_face, shards, source, truth):
    rows = list(hugging_face(shards))
    assert sorted(int(row["json"]["id"]) for row in rows) == sorted(truth.imgs)
    assert [row["json"] for row in rows] == [row["json"] for row in webdataset_of(shards).decode()]
    for row in rows:
        assert_annotation(truth, row["json"])
        assert np.array_equal(row["jpg"].convert("RGB"), photograph(source, truth, row["json"]["id"]))


def test_hugging_face_reads_every_encoding(hugging_face, encoded):
    folder, _, expected = encoded
    rows = hugging_face(folder)
    assert len(rows) == len(expected)
    for row in rows:
        np.testing.assert_allclose(np.asarray(row.get("png") or row["npy"]), expected[row["json"]["id"]], atol=1e-3)


@pytest.fixture(scope="module")
def late_objects(data, converted, source, tmp_path_factory):
    """The twelve images that come first in the shard have no objects."""
    (tar,) = tars(converted(source, masks=True))
    folder = coco_subset(data, tmp_path_factory.mktemp("late"), 16, emptied=ids_in(tar)[:12])
    return converted(folder, masks=True), COCO(folder / f"annotations/instances_{SPLIT}.json")


def test_hugging_face_reads_a_shard_whose_first_images_have_no_objects(hugging_face, late_objects):
    folder, truth = late_objects
    annotations = [row["json"] for row in hugging_face(folder)]
    assert len(annotations) == 16 and sum(bool(annotation["objects"]) for annotation in annotations) == 4
    for annotation in annotations:
        assert_annotation(truth, annotation)


def test_the_card_covers_class_masks_class_folders_and_empty_shards(load_dataset, voc, folders, gappy, data):
    rows = load_dataset(str(voc / "webdataset"))["trainval"]
    masks = {row["json"]["id"]: row["seg.png"] for row in rows if row["seg.png"]}
    assert 0 < len(masks) < len(rows) and all(np.array_equal(masks[id], voc_masks(data)[id]) for id in masks)
    for row in rows:
        xml = ElementTree.parse(data / f"voc/VOCdevkit/VOC2007/Annotations/{row['json']['id']}.xml")
        assert [item["name"] for item in row["json"]["objects"]] == [name.text for name in xml.findall("object/name")]
    rows = load_dataset(str(folders / "webdataset"))["train"]
    assert {row["json"]["name"]: row["cls"] for row in rows} == {"ant": 0, "bee": 1, "cow": 2}
    assert [row["json"]["id"] for row in load_dataset(str(gappy[0] / "webdataset"))["test_dev"]] == gappy[1]


def test_a_tar_index_gives_each_members_extension_offset_size_and_name(shards):
    for path in map(Path, tars(shards)):
        records = {}
        with tarfile.open(path) as tar:
            for member in tar:
                key, _, extension = member.name.partition(".")
                records.setdefault(key, []).append(f"{extension} {member.offset_data} {member.size} {member.name}")
        index = (path.parent / "index" / f"{path.stem}.idx").read_text()
        assert index.splitlines() == [f"v1.2 {len(records)}", *map(" ".join, records.values())]


def test_a_tfrecord_index_gives_each_records_offset_and_framed_length(tf, shards):
    for path in map(Path, tfrecords(shards)):
        index, content = np.loadtxt(path.parent / "index" / f"{path.stem}.idx", int), path.read_bytes()
        records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
        for (offset, length), record in zip(index, records, strict=True):
            assert struct.unpack_from("<Q", content, offset) == (len(record),)
            assert content[offset + 12 : offset + length - 4] == record


def label_map_message():
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    item = file.message_type.add(name="Item")
    item.field.add(name="name", number=1, type=field.TYPE_STRING)
    item.field.add(name="id", number=2, type=field.TYPE_INT32)
    file.message_type.add(name="Map").field.add(name="item", number=1, label=field.LABEL_REPEATED, type_name="Item")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Map"))()


def test_class_names_stay_text_in_every_reader(data, converted, tmp_path, tfds, load_dataset):
    path = coco_subset(data, tmp_path / "source", 4) / f"annotations/instances_{SPLIT}.json"
    document = json.loads(path.read_text())
    document["categories"] = [{"id": label, "name": name} for label, name in enumerate(NAMES, 1)]
    for number, item in enumerate(document["annotations"]):
        item["category_id"] = number % len(NAMES) + 1
    path.write_text(json.dumps(document))
    (path.parent / f"person_keypoints_{SPLIT}.json").unlink()
    folder = converted(tmp_path / "source")

    label_map = text_format.Parse((folder / "tfrecord/label_map.pbtxt").read_text(), label_map_message())
    assert [(item.id, item.name) for item in label_map.item] == list(enumerate(NAMES, 1))
    examples = tfds.as_numpy(tfds.builder_from_directory(folder / "tfrecord").as_dataset(SPLIT))
    assert {name.decode() for example in examples for name in example["image/object/class/text"]} == set(NAMES)
    rows = load_dataset(str(folder / "webdataset"))[SPLIT]
    assert {item["name"] for row in rows for item in row["json"]["objects"]} == set(NAMES)


@pytest.mark.usefixtures("tfds", "load_dataset", "garden_decoder")
@pytest.mark.parametrize("code", RECIPES, ids=lambda code: re.findall(r"^(?:import|from) ([\w.]+)", code, re.M)[-1])
def test_a_recipe_prints_what_its_comments_say(code, converted, sample, tmp_path, monkeypatch, capsys):
    if "nvidia.dali" in code:
        pytest.importorskip("nvidia.dali", reason="DALI is half a gigabyte, so it is not a development dependency.")
    (tmp_path / "shards").symlink_to(
        converted(sample, masks=True, resize="letterbox", size=256, format=["tfrecord", "webdataset", "parquet"])
    )
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code) != []
