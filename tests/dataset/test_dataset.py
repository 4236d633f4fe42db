import json
import pickle
import shutil

import numpy as np
import pytest

from shardwright import InputError, open_dataset


@pytest.fixture(scope="module")
def dataset(sample, converted):
    return converted(sample, shards=3, masks=True, resize="letterbox", size=64, encoding="raw")


def test_both_formats_give_the_same_records_in_order_and_at_random(dataset):
    tars, records = (open_dataset(dataset, "train", format=name) for name in ("webdataset", "tfrecord"))

    assert len(tars) == len(records) == 32
    for position, record in enumerate(pickle.loads(pickle.dumps(tars))):
        twin = records[position - 32]
        assert (record.id, record.captions, record.tokens) == (twin.id, twin.captions, twin.tokens)
        for name in ("image", "boxes", "labels", "masks", "keypoints"):
            np.testing.assert_allclose(getattr(record, name), getattr(twin, name), atol=1e-4)
    assert [record.id for record in tars[30:3:-9]] == tars.ids.id[30:3:-9]
    with pytest.raises(IndexError):
        tars[32]


def test_a_wrong_split_names_the_right_ones(dataset):
    with pytest.raises(InputError, match="Choose one of: train, val"):
        open_dataset(dataset, "test")


def test_damage_and_a_newer_format_are_named(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    shard = copy / "tfrecord/val-00000-of-00003.tfrecord"
    shard.write_bytes(shard.read_bytes()[:100] + b"??" + shard.read_bytes()[102:])
    with pytest.raises(InputError, match=r"val-00000.*checksum"):
        open_dataset(copy, "val", format="tfrecord")[0]

    (copy / "manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        open_dataset(copy, "val")
