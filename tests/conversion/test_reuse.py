"""The same command, night after night."""

import json
import shutil

import pytest

from shardwright import InputError, TooManyDroppedError, convert, open_dataset, verify
from tests.making import (
    Result,
    annotation,
    checksums,
    coco,
    encoded,
    image_entry,
    numbered_coco,
    picture,
    put,
    voc,
    voc_object,
    voc_xml,
)
from transforms_lib import storage
from transforms_lib.conversion.commit import swap
from transforms_lib.storage.output_folder import OutputFolder


@pytest.fixture
def source(tmp_path):
    return numbered_coco(tmp_path / "source", 12)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def opened(monkeypatch):
    """The names of the images that are read."""
    names, read = [], storage.read

    def spy(path, *span):
        names.extend([path.rpartition("/")[2]] if path.endswith(".jpg") else [])
        return read(path, *span)

    monkeypatch.setattr(storage, "read", spy)
    return names


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def state(folder):
    return sorted(str(path.relative_to(folder)) for path in (folder / ".shardwright").rglob("*"))


def members(folder, split="train"):
    return [json.loads(path.read_text())["id"] for path in sorted(folder.glob(f"ids/{split}-*"))]


def test_each_image_is_read_once_and_then_never_again(source, out, opened):
    Result(source, out, shards=3)
    assert sorted(opened) == sorted(f"{number}.jpg" for number in range(12))
    before = stamps(out)
    opened.clear()

    for overwrite in (False, True):
        summary = Result(source, out, shards=3, overwrite=overwrite, max_dropped=5).summary
        assert (summary["shards_written"], summary["shards_reused"], opened) == (0, 6, [])
    assert stamps(out) == before


def test_a_lost_shard_is_written_again(source, out):
    expected = checksums(Result(source, out, shards=3).path)
    (out / "webdataset/train-00001.tar").unlink()

    assert Result(source, out, shards=3).summary["shards_written"] == 2
    assert checksums(out) == expected


def test_a_change_is_refused_and_named(source, out):
    expected = checksums(Result(source, out).path)

    with pytest.raises(InputError, match=r"--quality was 95 and is 80.*--overwrite"):
        Result(source, out, quality=80)
    put(source / "3.jpg", encoded(picture(seed=99)))
    with pytest.raises(InputError, match="image files of another size or change time"):
        Result(source, out)
    with pytest.raises(InputError, match="had 12 images and 12 objects, and has 13 and 13"):
        Result(numbered_coco(source, 13), out)
    assert checksums(out) == expected


def test_overwrite_leaves_exactly_the_new_dataset(source, out):
    Result(source, out, shards=4)
    Result(source, out, shards=2, format="tfrecord", overwrite=True)
    fresh = Result(source, shards=2, format="tfrecord").path

    assert (checksums(out), state(out)) == (checksums(fresh), state(fresh))
    assert not (out / "webdataset").exists()


def test_a_failed_overwrite_leaves_the_old_dataset(source, out):
    expected = checksums(Result(source, out).path)
    put(source / "3.jpg", b"broken")

    with pytest.raises(TooManyDroppedError):
        Result(source, out, overwrite=True, max_dropped=0)
    assert checksums(out) == expected
    assert len(Result(source, out, overwrite=True).records) == 11


@pytest.mark.parametrize("step", [(storage, "copy", 3), (storage, "delete", 1), (swap, "tidy", 0)])
def test_an_overwrite_that_dies_as_it_swaps_is_finished_by_the_next_run(source, out, monkeypatch, opened, step):
    Result(source, out, shards=3)
    owner, name, calls_left = step
    real, calls = getattr(owner, name), iter(range(calls_left))

    def dying(*arguments):
        if ".shardwright-draft" not in arguments[0] and not arguments[0].endswith("lock") and next(calls, None) is None:
            raise RuntimeError("dead")
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="dead"):
        patch.setattr(owner, name, dying)
        Result(source, out, shards=2, overwrite=True)
    assert verify(out)["ok"]
    opened.clear()

    Result(source, out, shards=2, overwrite=True)
    assert opened == []
    fresh = Result(source, shards=2).path
    assert (checksums(out), state(out)) == (checksums(fresh), state(fresh))


def captioned(folder, captions):
    annotations = [{"image_id": number, "caption": text} for number, text in enumerate(captions)]
    return coco(folder, [image_entry(number) for number in range(len(captions))], annotations)


def test_overwrite_warns_when_numbers_change(tmp_path):
    Result(voc(tmp_path / "voc", {"a": voc_xml(voc_object("dog"))}), tmp_path / "a")
    assert "'dog'" in Result(voc(tmp_path / "voc", {"b": voc_xml()}), tmp_path / "a", overwrite=True).warnings

    Result(captioned(tmp_path / "coco", ["zebra"]), tmp_path / "b")
    assert "'zebra'" in Result(captioned(tmp_path / "coco", ["zebra", "ant"]), tmp_path / "b", overwrite=True).warnings


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "tfrecord/mine-00000-of-00001.tfrecord"])
def test_other_peoples_files_are_never_touched(source, out, name):
    if name != "manifest.json":
        Result(source, out)
    put(out / name, "mine")
    before = stamps(out)

    with pytest.raises(InputError, match=f"did not write: {name}"):
        Result(source, out, overwrite=True, seed=1)
    assert stamps(out) == before


def test_the_source_is_never_the_output(source, tmp_path):
    (tmp_path / "link").symlink_to(source)
    for output in (source, source.parent, tmp_path / "link"):
        with pytest.raises(InputError, match="holds the input"):
            Result(source, output, overwrite=True)


def test_a_second_run_is_kept_out(source, out):
    with OutputFolder(str(out)).locked(), pytest.raises(InputError, match="Another run is writing"):
        Result(source, out)


@pytest.mark.parametrize("limit", [1, "10%"])
def test_too_many_drops_keep_the_ledger_and_the_work(source, out, opened, limit):
    for number in (1, 2):
        put(source / f"{number}.jpg", b"broken")

    with pytest.raises(TooManyDroppedError, match=r"2 of 12 images are unusable.*corrupt_image"):
        Result(source, out, max_dropped=limit)
    assert not (out / "manifest.json").exists()
    assert len((out / "ledger.jsonl").read_text().splitlines()) == 2
    opened.clear()
    assert len(Result(source, out, max_dropped=2).records) == 10
    assert sorted(opened) == ["1.jpg", "2.jpg"]  # which a decoder that was installed since might read


def test_writing_nothing_is_an_error(tmp_path):
    with pytest.raises(TooManyDroppedError, match="All 1 images"):
        Result(coco(tmp_path / "source", files={"1.jpg": b"broken"}), max_dropped="100%")


def test_reuse_rewrites_only_what_changed(source, tmp_path, opened):
    old = Result(source, shards=4, reuse=tmp_path / "no-such-night")
    assert "full run" in old.warnings
    before, homes = stamps(old.path), members(old.path)
    edited, removed = homes[0][0], homes[1][0]
    images = [image_entry(number) for number in range(14) if str(number) != removed]
    annotations = [annotation(image["id"], iscrowd=str(image["id"]) == edited) for image in images]
    coco(source, images, annotations, files={f"{number}.jpg": encoded(picture(seed=number)) for number in (12, 13)})
    opened.clear()

    new = Result(source, shards=4, reuse=old.path)

    assert members(new.path)[:4] == [homes[0], homes[1][1:], *homes[2:]]
    assert sorted(members(new.path)[4]) == ["12", "13"]
    assert sorted(opened) == sorted(f"{name}.jpg" for name in (*homes[0], *homes[1][1:], 12, 13))
    assert (new.summary["shards_written"], new.summary["shards_reused"]) == (6, 4)
    assert new.records[edited].annotation.objects[0].crowd
    assert stamps(old.path) == before
    shutil.rmtree(old.path)
    assert verify(new.path)["ok"]
    assert convert(source, new.path, shards=4, reuse=old.path, workers=1)["shards_written"] == 0


def test_reuse_checks_what_it_takes_and_survives_an_emptied_shard(source, tmp_path):
    old = shutil.copytree(Result(source, shards=4).path, tmp_path / "copied", copy_function=shutil.copy)
    homes, shard = members(old), old / "webdataset/train-00002.tar"
    shard.write_bytes(shard.read_bytes()[::-1])
    coco(source, [image_entry(number) for number in range(12) if str(number) not in homes[0]], files={})

    new = Result(source, reuse=old)

    assert members(new.path) == [[], *homes[1:]]
    assert (new.summary["shards_written"], new.summary["shards_reused"]) == (4, 4)
    assert verify(new.path)["ok"]


def test_reuse_keeps_labels_and_token_ids(tmp_path):
    old = Result(voc(tmp_path / "voc", {"a": voc_xml(voc_object("dog"))}))
    put(tmp_path / "voc/Annotations/b.xml", voc_xml(voc_object("ant"), file_name="b.jpg"))
    put(tmp_path / "voc/JPEGImages/b.jpg", encoded())
    new = Result(tmp_path / "voc", reuse=old.path)
    assert (new.classes, new.summary["shards_reused"]) == ([(1, 0, "dog"), (2, 1, "ant")], 2)

    old = Result(captioned(tmp_path / "coco", ["zebra"]))
    new = Result(captioned(tmp_path / "coco", ["zebra", "ant ant"]), reuse=old.path)
    assert open_dataset(new.path).vocabulary.tokens[4:] == ["zebra", "ant"]
    assert new.summary["shards_reused"] == 2
    assert convert(tmp_path / "coco", new.path, reuse=old.path, workers=1)["shards_written"] == 0


def test_vocab_and_min_count(tmp_path):
    source = captioned(tmp_path / "coco", ["b a rare", "B a. a"])
    counted = Result(source, min_count=2)
    assert open_dataset(counted.path).vocabulary.tokens == ["<pad>", "<bos>", "<eos>", "<unk>", "a", "b"]

    given = Result(captioned(tmp_path / "other", ["b new"]), vocab=counted.path / "vocab.json")
    assert given.only.tokens == [[1, 5, 3, 2]]


def test_a_held_out_image_never_changes_side(tmp_path):
    small = Result(numbered_coco(tmp_path / "small", 40), holdout="val=0.25").ids
    large = Result(numbered_coco(tmp_path / "large", 200), holdout={"val": 0.25}, seed=3).ids

    assert set(small["val"]) < set(large["val"]) and set(small["train"]) < set(large["train"])
    assert 30 < len(large["val"]) == 200 - len(large["train"]) < 70
