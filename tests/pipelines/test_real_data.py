"""Real datasets, read back by TensorFlow and `webdataset`, against what pycocotools, lxml and Pillow say."""

import io
import json
import math

import numpy as np
import pytest
import tensorflow as tf
import webdataset
from lxml import etree
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from shardwright import Vocabulary, open_dataset

LETTERBOX = {"resize": "letterbox", "size": 256}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def examples(dataset, split):
    for record in tf.data.TFRecordDataset(sorted(map(str, dataset.glob(f"tfrecord/{split}-*")))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        yield {key[6:]: list(getattr(item, item.WhichOneof("kind")).value) for key, item in features.items()}


def tar_samples(dataset, split):
    shards = sorted(map(str, dataset.glob(f"webdataset/{split}-*.tar")))
    return [
        sample | {"json": json.loads(sample["json"])} for sample in webdataset.WebDataset(shards, shardshuffle=False)
    ]


def both_formats(dataset, split):
    """Each record's JSON and Example, having checked that the two agree."""
    for sample, example in zip(tar_samples(dataset, split), examples(dataset, split), strict=True):
        about, objects = sample["json"], sample["json"]["objects"]
        assert (example["id"], example["encoded"]) == ([about["id"].encode()], [sample["jpg"]])
        boxes = np.array([example[f"object/bbox/{corner}"] for corner in CORNERS]).T * (
            [about["width"], about["height"]] * 2
        )
        np.testing.assert_allclose(boxes, np.reshape([item["box"] for item in objects], (-1, 4)), atol=1e-4)
        for key, name in {
            "class/label": "label",
            "is_crowd": "crowd",
            "difficult": "difficult",
            "truncated": "truncated",
        }.items():
            assert example[f"object/{key}"] == [item[name] for item in objects]
        assert example["object/class/text"] == [item["name"].encode() for item in objects]
        yield about, example


def scaled(width, height, side=256):
    return width * side // max(width, height), height * side // max(width, height)


@pytest.mark.parametrize(("split", "counts"), [("train2017", (80, 739, 400)), ("val2017", (79, 624, 395))])
def test_coco(data, converted, split, counts):
    dataset = converted(data / "coco", **LETTERBOX, shards=3)
    truth, captions, people = (
        COCO(data / f"coco/annotations/{kind}_{split}.json") for kind in ("instances", "captions", "person_keypoints")
    )
    vocabulary, seen = Vocabulary.load(dataset / "vocab.json"), []

    for about, example in both_formats(dataset, split):
        image, annotations = truth.imgs[int(about["id"])], truth.imgToAnns[int(about["id"])]
        content = scaled(image["width"], image["height"])
        scale = np.divide(content, (image["width"], image["height"]))
        assert (about["content_width"], about["content_height"]) == content
        assert tf.io.decode_jpeg(example["encoded"][0]).shape == (256, 256, 3)
        assert example["source_id"] == example["id"]
        for item, expected in zip(about["objects"], annotations, strict=True):
            x, y, width, height = expected["bbox"]
            np.testing.assert_allclose(
                item["box"], np.array([x, y, x + width, y + height]) * [*scale, *scale], atol=0.01
            )
            assert (item["label"], item["crowd"]) == (expected["category_id"], expected["iscrowd"])
            assert item["name"] == truth.cats[item["label"]]["name"]
            assert item["area"] == pytest.approx(expected["area"] * scale.prod(), abs=1e-5)
            points = np.reshape(people.anns.get(expected["id"], {}).get("keypoints", [0] * 51), (17, 3))
            np.testing.assert_allclose(np.reshape(item["keypoints"], (17, 3)), points * [*scale, 1], atol=1e-5)
        assert about["captions"] == [item["caption"] for item in captions.imgToAnns[image["id"]]]
        assert about["tokens"] == list(map(vocabulary.encode, about["captions"]))
        assert example["caption/tokens"] == [token for tokens in about["tokens"] for token in tokens]
        assert any(3 in tokens for tokens in about["tokens"]) <= (split != "train2017")
        seen.append((len(annotations), len(about["captions"])))

    assert (len(seen), *np.sum(seen, axis=0)) == counts


def test_voc(data, converted):
    year = data / "voc/VOCdevkit/VOC2012"
    dataset = converted(year, split="default", preset="voc", size=256, align="center")
    names, objects = (data / "darknet/voc.names").read_text().split(), []

    for about, example in both_formats(dataset, "default"):
        xml = etree.parse(year / f"Annotations/{about['id']}.xml")
        size = np.array([int(xml.findtext(f"size/{side}")) for side in ("width", "height")])
        content = np.array(scaled(*size))
        for item, expected in zip(about["objects"], xml.findall("object"), strict=True):
            box = np.reshape([float(expected.findtext(f"bndbox/{corner}")) for corner in CORNERS], (2, 2))
            np.testing.assert_allclose(item["box"], (box * content / size + (256 - content) // 2).ravel(), atol=1e-5)
            assert item["label"] == names.index(expected.findtext("name")) + 1
            stated = (
                int(expected.findtext("difficult")),
                int(expected.findtext("truncated")),
                expected.findtext("pose"),
            )
            assert (item["difficult"], item["truncated"], item["pose"]) == stated
        assert 0 <= int(example["source_id"][0]) < 2**53
        objects.append(about["objects"])

    assert (len(objects), sum(map(len, objects)), sum(item["difficult"] for o in objects for item in o)) == (
        100,
        273,
        38,
    )


def test_several_voc_years_and_their_class_masks(data, converted):
    devkit = data / "voc/VOCdevkit"
    dataset = converted(devkit, split=["trainval", "Segmentation/trainval"], masks=True, **LETTERBOX)
    records = {
        record.id: record for split in ("trainval", "Segmentation_trainval") for record in open_dataset(dataset, split)
    }
    masked = {name: record for name, record in records.items() if record.class_mask is not None}

    assert {"VOC2007/000032", "VOC2012/2007_000129"} <= masked.keys()
    for name, record in masked.items():
        source = Image.open(devkit / f"{name.replace('/', '/SegmentationClass/')}.png")
        width, height = scaled(*source.size)
        expected = np.full((256, 256), 255)
        expected[:height, :width] = source.resize((width, height), Image.Resampling.NEAREST)
        np.testing.assert_array_equal(record.class_mask, expected)


@pytest.mark.parametrize("size", [None, 96])
def test_masks_equal_pycocotools(data, converted, size):
    fit = {"resize": "stretch", "size": size} if size else {"format": "webdataset"}
    dataset = converted(data / "coco", split="val2017", masks=True, **fit)
    truth = COCO(data / "coco/annotations/instances_val2017.json")

    for sample, example in zip(
        tar_samples(dataset, "val2017"), examples(dataset, "val2017") if size else [None] * 79, strict=True
    ):
        for place, annotation in enumerate(truth.imgToAnns[int(sample["json"]["id"])]):
            expected = truth.annToMask(annotation)
            if size:
                expected = np.asarray(Image.fromarray(expected).resize((size, size), Image.Resampling.NEAREST))
                assert np.array_equal(tf.io.decode_png(example["object/mask"][place])[..., 0], expected)
            assert np.array_equal(coco_mask.decode(sample["json"]["objects"][place]["mask"]), expected)


def photograph(data, record):
    return Image.open(data / "coco/val2017" / record.annotation.file_name).convert("RGB")


def test_unchanged_jpegs_are_copied(data, converted):
    for record in open_dataset(converted(data / "coco", split="val2017", masks=True, format="webdataset")):
        assert record.encoded.image == (data / "coco/val2017" / record.annotation.file_name).read_bytes()


@pytest.mark.parametrize(
    ("encoding", "interpolation"), [("png", "bilinear"), ("raw", "lanczos"), ("float32", "bicubic")]
)
def test_lossless_encodings_equal_pillow(data, converted, encoding, interpolation):
    settings = {"encoding": encoding, "interpolation": interpolation, "resize": "letterbox", "size": 96}
    dataset = converted(data / "coco", split="val2017", **settings)

    for record, twin in zip(open_dataset(dataset), open_dataset(dataset, format="tfrecord"), strict=True):
        image = photograph(data, record)
        resized = np.asarray(image.resize(scaled(*image.size, 96), Image.Resampling[interpolation.upper()]))
        expected = np.full((96, 96, 3), 127.5 if encoding == "float32" else 128, np.float32)
        expected[: resized.shape[0], : resized.shape[1]] = resized
        assert np.array_equal(record.pixels, expected / 255 if encoding == "float32" else expected)
        assert np.array_equal(record.pixels, twin.pixels)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_vgg_preset_equals_numpy(data, converted, dtype):
    dataset = converted(data / "coco", split="val2017", preset="vgg", encoding=dtype, format="webdataset")

    for sample in tar_samples(dataset, "val2017"):
        image = Image.open(data / "coco/val2017" / sample["json"]["file_name"]).convert("RGB")
        pixels = np.asarray(image.resize((256, 256), Image.Resampling.BILINEAR), np.float32)
        expected = pixels[16:240, 16:240, ::-1] - np.float32([103.939, 116.779, 123.68])
        assert np.array_equal(np.load(io.BytesIO(sample["npy"])), expected.astype(dtype))


@pytest.mark.parametrize(("exact", "floor"), [(False, 33), (True, 37)])
def test_jpeg_stays_close_to_pillow(data, converted, exact, floor):
    ratios = []
    for record in open_dataset(converted(data / "coco", split="val2017", resize="longest", size=256, exact=exact)):
        expected = np.asarray(photograph(data, record).resize(record.image.size, Image.Resampling.BILINEAR), float)
        ratios.append(10 * math.log10(255**2 / np.mean((record.pixels - expected) ** 2)))
    assert np.mean(ratios) > floor
