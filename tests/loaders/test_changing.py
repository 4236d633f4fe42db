"""Loaders over a dataset that is damaged, or is replaced as they read."""

import shutil

import pytest
import tensorflow as tf

from shardwright import InputError, convert, detection_loader
from tests.making import numbered_coco, put
from transforms_lib.loaders.tfdata import load

SECOND = "tfrecord/train-00001-of-00002.tfrecord"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return numbered_coco(tmp_path_factory.mktemp("changing") / "source", 8)


@pytest.fixture
def out(source, converted, tmp_path):
    return shutil.copytree(converted(source, shards=2), tmp_path / "out")


def test_each_loader_stops_once_the_labels_have_other_numbers(source, out, tmp_path):
    batches = iter(detection_loader(out, batch_size=2))
    in_place, copied = load(out), load(out, local_copy=tmp_path / "copy")
    next(batches)

    convert(source, out, shards=2, classes=put(tmp_path / "classes.txt", "dog\ncat\n"), overwrite=True, workers=1)

    with pytest.raises(InputError, match="was replaced"):
        next(batches)
    with pytest.raises(tf.errors.OpError, match="was replaced"):
        next(iter(in_place))
    assert next(iter(copied))[1]["labels"].numpy().tolist() == [[1]] * 8


@pytest.mark.parametrize("shuffle", [False, True])
def test_tf_data_names_a_damaged_shard_and_keeps_no_copy_of_it(out, tmp_path, shuffle):
    put(out / SECOND, (out / SECOND).read_bytes().replace(b"Unspec", b"Inspec", 1))
    with pytest.raises(tf.errors.OpError, match=f"{SECOND} can.*t be read"):
        list(load(out, shuffle=shuffle))
    with pytest.raises(InputError, match=f"{SECOND} can't be read"):
        load(out, local_copy=tmp_path / "copy")
    assert len(list((tmp_path / "copy").iterdir())) == 1


@pytest.mark.parametrize("loader", [load, lambda path: detection_loader(path, format="tfrecord")])
def test_a_missing_shard_is_an_error_before_the_first_batch(out, loader):
    (out / SECOND).unlink()
    with pytest.raises(InputError, match=f"{SECOND} can't be read: it is missing"):
        loader(out)
