"""Shards from the libraries that people write them with."""

import io

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError
from tests.sources.containers.writers import JPEGS, Read, content_id

A, B = JPEGS[:2]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_webdataset(tmp_path, suffix):
    import webdataset

    with webdataset.ShardWriter(str(tmp_path / f"train-%02d.{suffix}"), maxcount=2, verbose=0) as writer:
        for number, image in enumerate(JPEGS[:3]):
            writer.write({"__key__": f"é/{number}", "jpg": image, "cls": number, "json": {"captions": ["a", "b"]}})

    read = Read(tmp_path, tmp_path / ".scratch")

    assert read.images == {"train-00/é/0": A, "train-00/é/1": B, "train-01/é/2": JPEGS[2]}
    assert [(sample.class_name, sample.captions) for sample in read.samples] == [(n, ["a", "b"]) for n in "012"]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow(tmp_path, compression):
    import tensorflow as tf

    features = {
        "image/encoded": tf.train.Feature(bytes_list={"value": [A]}),
        "image/class/label": tf.train.Feature(int64_list={"value": [4]}),
        "image/class/text": tf.train.Feature(bytes_list={"value": ["café".encode()]}),
        "empty": tf.train.Feature(),
    }
    with tf.io.TFRecordWriter(str(tmp_path / "s.tfrecord"), compression) as writer:
        writer.write(tf.train.Example(features={"feature": features}).SerializeToString())

    read = Read(tmp_path, tmp_path / ".scratch")

    assert (read.images, read.classes) == ({content_id(A): A}, [(4, "café")])


def test_tfds(tmp_path):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    kinds = tfds.features
    objects = {"label": kinds.ClassLabel(names=["cat", "dog"]), "bbox": kinds.BBoxFeature(), "is_difficult": np.bool_}
    features = kinds.FeaturesDict(
        {"image": kinds.Image(), "image/filename": kinds.Text(), "things": kinds.Sequence(objects)}
    )
    features.save_config(tmp_path)
    dog = {"label": "dog", "bbox": kinds.BBox(ymin=0.125, xmin=0.25, ymax=0.75, xmax=0.5), "is_difficult": True}
    with tf.io.TFRecordWriter(str(tmp_path / "pets-extra.tfrecord-00000-of-00001")) as writer:
        for name, things in (("a.jpg", [dog, dog]), ("b.jpg", [])):
            writer.write(features.serialize_example({"image": io.BytesIO(A), "image/filename": name, "things": things}))

    read = Read(tmp_path)

    first, second = (sample.in_pixels(60, 40) for sample in read.samples)
    assert (first.split, first.file_name, second.objects) == ("extra", "a.jpg", [])
    assert [(item.name, item.box, item.difficult) for item in first.objects] == [("dog", (15, 5, 30, 30), True)] * 2
    assert (read.classes, read.warnings) == ([(0, "cat"), (1, "dog")], "")


def hugging_face(path, rows, **features):
    import datasets

    described = datasets.Features({"image": datasets.Image(), **features})
    datasets.Dataset.from_list([{"image": {"bytes": A, "path": None}, **row} for row in rows], described).to_parquet(
        path
    )
    return path


def test_datasets_with_classes_captions_objects_and_masks(tmp_path):
    from datasets import ClassLabel, List, Value
    from datasets import Image as Picture

    names = ClassLabel(names=["background", "dog"])
    hugging_face(tmp_path / "a/data/test-00000-of-00001.parquet", [{"kind": 1}, {"kind": -1}], kind=names)
    objects = {"bbox": List(List(Value("float32"), length=4)), "category": List(names), "id": List(Value("int64"))}
    row = {
        "objects": {"bbox": [[10, 5, 20, 15]], "category": [1], "id": [9]},
        "caption": ["a", "b"],
        "annotation": Image.new("L", (60, 40)),
    }
    hugging_face(tmp_path / "b.parquet", [row], objects=objects, caption=List(Value("string")), annotation=Picture())
    hugging_face(tmp_path / "c.parquet", [{"fine": 1, "coarse": 0}], fine=names, coarse=names)

    classified, boxed = Read(tmp_path / "a"), Read(tmp_path / "b.parquet", masks=True, fields="all")

    assert [(sample.split, sample.class_name) for sample in classified.samples] == [("test", "dog"), ("test", None)]
    assert classified.classes == boxed.classes == [(0, "background"), (1, "dog")]
    assert [(item.name, item.box, item.fields) for item in boxed.only.objects] == [("dog", (10, 5, 30, 20), {"id": 9})]
    assert boxed.only.captions == ["a", "b"] and boxed.only.class_mask
    with pytest.raises(InputError, match="--columns class="):
        Read(tmp_path / "c.parquet")
