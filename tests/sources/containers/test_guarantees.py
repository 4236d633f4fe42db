"""Whole conversions from containers."""

import json
import shutil
import tempfile

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError, StorageError, convert, evaluate
from tests.making import Result, annotation, checksums, coco, encoded, put, shard_checksums, voc, voc_xml
from tests.sources.containers.writers import JPEGS, Read, parquet, tar, tfrecord, zip_of
from transforms_lib import storage
from transforms_lib.sources.files import unpacking


def shards(folder, names=("train-0.tar", "train-1.tgz", "val-0.tgz")):
    for name in names:
        members = {
            f"{key}.{suffix}": content
            for key, image in enumerate(JPEGS[:4])
            for suffix, content in (("jpg", image), ("cls", str(key)))
        }
        tar(folder / name, members, "w:gz" if name.endswith("gz") else "w")
    return folder


def test_the_same_bytes_on_every_core_and_in_shares_and_nothing_is_left(tmp_path, as_on_a_cluster, monkeypatch):
    source = shards(tmp_path / "in")
    first = convert(source, tmp_path / "local", workers=2)
    again = convert(source, tmp_path / "local", workers=1)
    as_on_a_cluster()
    convert(source, tmp_path / "shared", workers=1)

    assert checksums(tmp_path / "local") == checksums(tmp_path / "shared")
    assert (first["shards_written"], again["shards_written"]) == (4, 0)
    assert not list(tmp_path.glob("*/.shardwright/unpacked"))


def test_reuse_keeps_shards_when_a_container_is_added(tmp_path):
    old = convert(shards(tmp_path / "in"), tmp_path / "old", workers=1)
    source = shards(tmp_path / "in", ["more/train-2.tgz"])

    new = convert(source, tmp_path / "new", workers=1, reuse=tmp_path / "old")

    assert set(shard_checksums(old).values()) < set(shard_checksums(new).values())
    assert new["shards_written"] == 2


def test_packs_are_kept_for_a_resumed_run_and_their_loss_is_no_drop(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "PACK_BYTES", len(JPEGS[0]) + 100)
    source, scratch = shards(tmp_path / "in", ["a.tgz"]), tmp_path / "scratch"
    read = Read(source, scratch)
    packs = storage.walk(str(scratch))

    assert list(Read(source, scratch).images.values()) == JPEGS[:4]
    assert storage.walk(str(scratch)) == packs and len(packs) == 2
    assert [sample.image.offset for sample in Read(source).samples] == [sample.image.offset for sample in read.samples]
    shutil.rmtree(scratch)
    with pytest.raises(StorageError, match="is gone"):
        storage.content(read.samples[0].image)


def test_a_dry_run_unpacks_only_enough_for_its_estimate(tmp_path, monkeypatch):
    source = shards(tmp_path / "in")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(storage, "clear", lambda folder: None)
    monkeypatch.setattr("transforms_lib.sources.files.unpacking._TRIAL_BYTES", 0)

    summary = convert(source, tmp_path / "out", dry_run=True, workers=1)

    assert summary["splits"]["train"]["read"] == 8
    [unpacked] = set(tmp_path.iterdir()) - {source}
    assert all(pack.read_bytes().count(b"JFIF") == 1 for pack in unpacked.iterdir())


def test_a_zip_of_shards_in_an_object_store(tmp_path, bucket):
    archive = zip_of(shards(tmp_path / "in"), tmp_path / "data.zip", "data/")
    storage.write(f"{bucket}/in/data.zip", archive.read_bytes())

    remote = convert(f"{bucket}/in", f"{bucket}/out", workers=1)

    assert shard_checksums(remote) == shard_checksums(convert(tmp_path / "in", tmp_path / "out", workers=1))
    assert not [name for name in storage.listing(f"{bucket}/out") if "unpacked" in name]


@pytest.mark.parametrize("kind", ["parquet", "tfrecord"])
def test_shards_serve_as_truth(tmp_path, kind):
    sides = {
        f"image/object/bbox/{side}": value
        for side, value in (("xmin", 0.25), ("ymin", 0.125), ("xmax", 0.5), ("ymax", 0.5))
    }
    if kind == "parquet":
        truth = parquet(
            tmp_path / "s.parquet",
            [{"image": JPEGS[0], "image_id": 42, "objects": {"bbox": [[15, 5, 15, 15]], "category": [3]}}],
        )
    else:
        truth = tfrecord(
            tmp_path / "s.record",
            [{"image/encoded": JPEGS[0], "image/source_id": "42", "image/object/class/label": 3, **sides}],
        )
    found = put(
        tmp_path / "found.json", json.dumps([{"image_id": 42, "category_id": 3, "bbox": [15, 5, 15, 15], "score": 1}])
    )

    metrics = evaluate(found, truth=truth, out=tmp_path / "scores")

    assert metrics["AP"] == pytest.approx(1)


@pytest.fixture(scope="module")
def rich_coco(tmp_path_factory):
    parent = {"id": 0, "name": "pets", "supercategory": "none"}
    cat = {"id": 7, "name": "cat", "supercategory": "pets", "keypoints": ["nose", "tail"]}
    item = annotation(category_id=7, segmentation=[[10, 5, 30, 5, 30, 20]], keypoints=[12, 6, 2, 0, 0, 0], weight=0.5)
    caption = {"id": 2, "image_id": 1, "caption": "A cat."}
    return coco(tmp_path_factory.mktemp("rich"), annotations=[item, caption], categories=[parent, cat], name="val.json")


@pytest.mark.parametrize(
    ("format", "encoding"), [("webdataset", "float32"), ("webdataset", "png"), ("parquet", "png"), ("tfrecord", "raw")]
)
def test_our_own_dataset_gives_the_same_again(tmp_path, rich_coco, format, encoding):
    carried = {"masks": True, "fields": "all"}
    first = Result(rich_coco, tmp_path / "first", format=format, encoding=encoding, normalize="vgg", **carried)

    second = Result(first.path, tmp_path / "second", encoding="png", **carried)

    before, after = first.only.annotation, second.only.annotation
    assert (second.ids, second.classes, second.warnings) == (first.ids, [(0, None, "pets"), (7, 0, "cat")], "")
    assert second.manifest["keypoint_names"] == {"7": ["nose", "tail"]}
    assert (after.captions, after.objects[0].fields) == (["A cat."], {"id": 1, "weight": 0.5})
    assert after.objects[0].mask == before.objects[0].mask
    assert after.objects[0].box + after.objects[0].keypoints == pytest.approx(
        [10, 5, 30, 20, 12, 6, 2, 0, 0, 0], abs=1e-4
    )
    assert np.array_equal(second.only.pixels, Image.open(rich_coco / "1.jpg"))


def test_our_own_dataset_with_class_masks_damaged_or_unfinished(tmp_path):
    source = voc(tmp_path / "in", {"a": voc_xml(), "b": voc_xml()})
    put(source / "SegmentationClass" / "a.png", encoded(Image.new("L", (60, 40), 1), "PNG"))
    first = Result(source, tmp_path / "first", masks=True)
    [shard] = first.path.glob("webdataset/*.tar")
    whole = Read(first.path)
    assert storage.content(whole.kept["a"].class_mask) == first.records["a"].encoded.class_mask
    image = first.records["b"].encoded.image
    put(shard, shard.read_bytes().replace(image, image[::-1]))

    assert Read(first.path).drops["b"].reason == "bad_record"
    shard.unlink()
    assert sorted(Read(first.path).kept) == ["a", "b"]  # from the other format
    (first.path / "manifest.json").unlink()
    with pytest.raises(InputError, match="not a finished dataset"):
        Read(first.path)
