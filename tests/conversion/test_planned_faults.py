"""Drops that pass, keys that clash, shards that would be too large, and what stock readers refuse."""

import os
import shutil
import tarfile

import pytest
from PIL import Image

from shardwright import convert
from tests.making import Result, annotation, checksums, coco, encoded, image_entry, numbered_coco, put, voc, voc_xml
from transforms_lib import storage
from transforms_lib.conversion.plan import sizes
from transforms_lib.conversion.write import shard_writer


@pytest.fixture
def disturbed(monkeypatch, tmp_path):
    """A conversion during which these files are away, or with `cut` half written. Then they are as they were."""

    def run(source, files, cut=False, **settings):
        finish, away = shard_writer.ShardWriter.finish, tmp_path / "away"
        away.mkdir()

        def late(*given):
            for file in (file for file in files if not (away / file.name).exists()):
                shutil.move(file, away)
                if cut:
                    put(file, (away / file.name).read_bytes()[:300])
            return finish(*given)

        with monkeypatch.context() as patch:
            patch.setattr(shard_writer.ShardWriter, "finish", late)
            result = Result(source, **settings)
        for file in files:
            os.replace(away / file.name, file)
        return result

    return run


@pytest.mark.parametrize(("again", "cut"), [("same", False), ("same", True), ("overwrite", False), ("reuse", False)])
def test_an_image_that_was_away_is_tried_again(tmp_path, disturbed, again, cut):
    source = numbered_coco(tmp_path / "source", 12)
    first = disturbed(source, [source / "3.jpg"], cut, shards=3)
    assert first.reasons == {"3": ["dropped_image missing_image"]} and "1 images went missing" in first.warnings

    ways = {"same": {"output": first.path}, "overwrite": {"output": first.path, "overwrite": True}}
    second = Result(source, shards=3, **ways.get(again, {"reuse": first.path}))

    assert (second.summary["shards_written"], second.warnings) == (2, "")
    assert checksums(second.path) == checksums(Result(source, shards=3).path)


def test_so_is_one_whose_class_mask_was_away(tmp_path, disturbed):
    source = voc(tmp_path / "voc", {"a": voc_xml(), "b": voc_xml(file_name="b.jpg")})
    mask = put(source / "SegmentationClass/a.png", encoded(Image.new("L", (60, 40), 1), "PNG"))
    first = disturbed(source, [mask], masks=True)
    assert list(first.records) == ["b"]
    assert Result(source, first.path, masks=True).records["a"].class_mask.all()


def test_a_drop_that_lasts_rewrites_nothing(tmp_path):
    source = numbered_coco(tmp_path / "source", 6)
    for number in (1, 2):
        (source / f"{number}.jpg").unlink()
    (source / "2.jpg").symlink_to("nowhere")
    put(source / "3.jpg", b"broken")
    first = Result(source)
    stamp = storage.stat(str(first.path / "manifest.json"))

    assert (len(first.records), first.warnings) == (3, "")
    assert Result(source, first.path).summary["shards_written"] == 0 and storage.stat(stamp.path) == stamp
    assert Result(source, reuse=first.path).summary["shards_written"] == 0


def split_folders(root, ids):
    for split, names in ids.items():
        coco(root, [image_entry(name) for name in names], name=f"instances_{split}.json")
    return root


def keys(path):
    found = []
    for shard in path.glob("webdataset/*.tar"):
        with tarfile.open(shard) as archive:
            found += [name.removesuffix(".json") for name in archive.getnames() if name.endswith(".json")]
    return sorted(found)


@pytest.mark.parametrize("cluster", [False, True])
def test_only_keys_that_clash_change(tmp_path, as_on_a_cluster, cluster):
    if cluster:
        as_on_a_cluster()
    source = split_folders(tmp_path / "source", {"a": ["b_d"], "a_b": ["c", "e"]})
    first = Result(source)
    assert keys(first.path) == ["a_b_c", "a_b_d", "a_b_e"]

    second = Result(split_folders(source, {"a": ["b_d", "b_c"]}), reuse=first.path)

    plain, changed, *rest = keys(second.path)
    assert [plain, *rest] == keys(first.path) and changed.startswith("a_b_c-")
    assert second.ids == {"a": ["b_c", "b_d"], "a_b": ["c", "e"]}


def test_images_that_compress_well_make_no_oversized_raw_shard(tmp_path, monkeypatch):
    """At a hundredth of the size: forty images of 360 kB, in shards of 1.9 MB."""
    monkeypatch.setattr(sizes, "SHARD_BYTES", 1_900_000)
    for number in range(40):
        put(tmp_path / f"source/cat/{number}.png", encoded(Image.new("RGB", (400, 300), number), "PNG"))
    (tmp_path / "source/dog").mkdir()
    settings = {"encoding": "raw", "format": "tfrecord", "source_format": "folder", "workers": 1}

    def shard_sizes(name, **more):
        summary = convert(tmp_path / "source", tmp_path / name, **settings, **more)
        return [shard["bytes"] for shard in summary["splits"]["train"]["shards"]]

    assert len(shard_sizes("guessed")) == 1
    monkeypatch.setattr(sizes, "_LARGEST_GUESSED_SHARD", 2_500_000)
    assert len(measured := shard_sizes("measured")) == 8 and max(measured) < 1_900_000
    assert len(shard_sizes("guessed", rewrite=True)) == len(shard_sizes("reused", reuse=tmp_path / "guessed")) == 1


def test_what_stock_readers_refuse_is_warned_of(tmp_path):
    categories = [{"id": 0, "name": "cat"}]
    source = coco(tmp_path / "source", None, [annotation(category_id=0)], categories, name="instances_all.json")

    def warnings(**settings):
        return " ".join(convert(source, tmp_path / "out", dry_run=True, workers=1, **settings)["warnings"])

    assert "'cat' has label 0" in warnings(format="tfrecord") and "'all'" not in warnings(format="tfrecord")
    assert "a split named 'all'" in warnings(format="parquet") and "label 0" not in warnings(format="parquet")
    assert "label 0" not in warnings(classes=put(tmp_path / "classes.txt", "background\ncat\n"))
