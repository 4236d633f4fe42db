"""A takedown: the picture, its copies and its words leave every file, and stay out."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shardwright as sw
from tests.making import checksums, encoded, put
from transforms_lib import storage
from transforms_lib.selection import removed

SECRET = "zanzibarian"


@pytest.fixture(scope="module")
def photographs(data):
    files = sorted((data / "coco/val2017").iterdir())[:13]
    return [encoded(Image.open(file).convert("RGB").reduce(2), quality=90) for file in files]


def smaller(content):
    image = Image.open(io.BytesIO(content))
    return encoded(image.resize((image.width * 2 // 3, image.height * 2 // 3), Image.Resampling.LANCZOS), quality=70)


def add(source, name, content, caption):
    put(source / f"{name}.jpg", content)
    put(source / f"{name}.txt", caption)


@pytest.fixture
def source(photographs, tmp_path):
    folder = tmp_path / "source"
    for number, content in enumerate(photographs[1:12]):
        add(folder, f"p{number}", content, f"a thing{number}")
    add(folder, "gone", photographs[0], f"a photograph of a {SECRET}")
    add(folder, "twin", photographs[0], "a twin")
    add(folder, "small", smaller(photographs[0]), "a thumbnail")
    return folder


def take_down(datasets, tmp_path, *ids, **flags):
    put(tmp_path / "ids.txt", "\n".join(name if name[-1].isdigit() and "/" in name else f"{name}.jpg" for name in ids))
    return sw.remove(datasets, ids=tmp_path / "ids.txt", workers=1, **flags)


def convert(source, output, **flags):
    return sw.convert(source, output, **{"workers": 1, "shards": 3, **flags})


def ids_in(dataset):
    return {name.partition("@")[0].removesuffix(".jpg") for name in sw.open_dataset(dataset, "train").ids.id}


def holders(folder, *needles):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file for file in files if any(needle in file.read_bytes() for needle in needles)]


OTHERS = {f"p{number}" for number in range(11)}


@pytest.mark.parametrize(
    "flags",
    [
        {"format": ["tfrecord", "webdataset", "parquet"]},
        {"resize": "letterbox", "size": 96, "align": "center", "format": "tfrecord", "dedupe": "exact"},
        {"resize": "shortest", "size": 128, "crop": 112, "encoding": "float16", "dedupe": "near", "max_words": 4},
        {"resize": "bucket", "size": 128, "bucket_step": 32},
        {"tile": 128},
    ],
)
def test_a_picture_leaves_every_file_and_stays_out_under_any_name(source, photographs, tmp_path, flags):
    put(source / "gone.txt", f"a {SECRET}\nthis {SECRET} has far too many words")
    convert(source, first := tmp_path / "nights/1", **flags)
    before = {record.id: record for record in sw.open_dataset(first, "train")}
    pixels = [each.encoded.image[-400:] for name, each in before.items() if not name.startswith("p")]
    pixels = [] if "size" in flags else pixels  # which may end in padding
    assert holders(first, SECRET.encode())
    [result] = take_down(first, tmp_path, "gone")["datasets"].values()
    assert len(result["removed"] + result["copies"]) == 3 and result["words_removed"] >= 1
    assert sw.verify(first)["ok"] and ids_in(first) == OTHERS and not holders(first, SECRET.encode(), *pixels)
    after = sw.open_dataset(first, "train")
    assert all(record == before[record.id] for record in after)
    assert all(after.vocabulary.decode(record.tokens[0]) == record.captions[0] for record in after)
    (source / "gone.jpg").rename(source / "renamed.jpg")
    (source / "gone.txt").rename(source / "renamed.txt")
    add(source, "gone", photographs[12], "another picture")
    for night in "23":
        summary = convert(source, tmp_path / "nights" / night, reuse=tmp_path / "nights", **flags)
        assert ids_in(tmp_path / "nights" / night) == OTHERS | {"gone"}
    assert summary["shards_written"] == 0 and not holders(tmp_path / "nights", SECRET.encode(), *pixels)
    assert {item["reason"]: item["count"] for item in summary["ledger"]}["removed"] == 3


def test_a_folder_of_datasets_loses_it_under_each_of_its_names(source, tmp_path, as_on_a_cluster, monkeypatch):
    convert(source, tmp_path / "nights/1")
    for name in ("gone", "twin", "small"):
        for suffix in (".jpg", ".txt"):
            (source / name).with_suffix(suffix).rename(source / f"new-{name}{suffix}")
    convert(source, second := tmp_path / "nights/2", resize="stretch", size=100)
    untouched = checksums(tmp_path / "nights")
    assert take_down(tmp_path / "nights", tmp_path, "train/gone", dry_run=True)["datasets"][str(second)]["copies"]
    with pytest.raises(sw.InputError, match=r"typo.jpg, which no dataset has"):
        take_down(tmp_path / "nights", tmp_path, "gone", "typo")
    assert checksums(tmp_path / "nights") == untouched
    summary = take_down(tmp_path / "nights", tmp_path, "train/gone")
    assert ids_in(tmp_path / "nights/1") == ids_in(second) == OTHERS
    assert str(source) in summary["not_reached"][0] and "cache" in summary["not_reached"][1]
    as_on_a_cluster()
    convert(source, second, overwrite=True)
    assert ids_in(second) == OTHERS
    opened = []
    monkeypatch.setattr(
        removed, "views", lambda sample, *_, real=removed.views: opened.append(sample.id) or real(sample, *_)
    )
    convert(source, tmp_path / "nights/3", reuse=second)
    assert sorted(opened) == ["new-gone.jpg", "new-small.jpg", "new-twin.jpg"]


def test_the_counts_are_those_of_a_conversion_that_left_it_out(sample, tmp_path):
    flags = {"min_box": 40, "resize": "longest", "size": 200}
    convert(sample, dataset := tmp_path / "dataset", **flags)
    line = json.loads((dataset / "ledger.jsonl").read_text().splitlines()[0])
    summary = take_down(dataset, tmp_path, f"{line['split']}/{line['id']}")
    assert summary["datasets"][str(dataset)]["shards_written"] == 2
    night = convert(sample, tmp_path / "night", reuse=dataset, **flags)
    manifest = json.loads((dataset / "manifest.json").read_text())
    for split in (*night["splits"].values(), *manifest["splits"].values()):
        del split["most_objects"], split["shards"]
    assert night["splits"] == manifest["splits"]


def test_pages_of_text_are_no_copies_of_each_other(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(4):
        page = Image.new("RGB", (600, 800), "white")
        for top in range(40, 760, 16):
            ImageDraw.Draw(page).text((40, top), "".join(rng.choice(list("abcdefghijklmnop  "), 85)), fill="black")
        add(tmp_path / "source", f"p{number}", encoded(page), "a form")
    convert(tmp_path / "source", tmp_path / "dataset")
    take_down(tmp_path / "dataset", tmp_path, "p0")
    assert ids_in(tmp_path / "dataset") == {"p1", "p2", "p3"}


def test_an_id_that_two_pictures_have_is_refused(photographs, tmp_path):
    for split, content in zip(("train", "val"), photographs, strict=False):
        add(tmp_path / "source" / split, "a", content, "words")
    convert(tmp_path / "source", tmp_path / "dataset")
    with pytest.raises(sw.InputError, match=r"train/a.jpg, val/a.jpg"):
        take_down(tmp_path / "dataset", tmp_path, "a")


class Killed(BaseException):
    pass


def test_after_a_kill_at_any_step_the_dataset_is_whole_and_a_second_run_finishes(source, tmp_path, monkeypatch):
    convert(source, original := tmp_path / "original", resize="longest", size=64, format="webdataset", shards=2)
    real, steps = storage.stores.call, []

    def call(verb, path, action):
        steps.extend([verb] * (verb in ("write", "copy to", "delete")))
        if len(steps) > allowed:
            raise Killed
        return real(verb, path, action)

    seen = []
    for allowed in range(1, 99, 3):  # noqa: B007
        shutil.copytree(original, dataset := tmp_path / f"dataset{len(seen)}")
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(storage.stores, "call", call)
            try:
                take_down(dataset, tmp_path, "gone")
                break
            except Killed:
                pass
        seen.append(len(list(sw.open_dataset(dataset))))
        assert sw.verify(dataset)["ok"]
        take_down(dataset, tmp_path, "gone")
        assert ids_in(dataset) == OTHERS and sw.verify(dataset)["ok"] and not holders(dataset, SECRET.encode())
    assert seen == sorted(seen, reverse=True) and set(seen) == {14, 11}


def test_in_an_object_store(source, tmp_path, bucket):
    convert(source, dataset := f"{bucket}/nights/1")
    assert "versions" in take_down(f"{bucket}/nights", tmp_path, "gone")["not_reached"][-1]
    assert sw.verify(dataset)["ok"] and ids_in(dataset) == OTHERS
    assert not any(SECRET.encode() in storage.read(file.path) for file in storage.walk(dataset))


def test_the_other_records_of_its_shard_keep_every_kind_of_field(source, tmp_path):
    def step(image, sample):
        corner = np.asarray(image, np.float32)[0, :2]
        return sample.with_fields(vector=corner, nested=[[image.width], []], name=sample.id, none=None)

    formats = ["tfrecord", "webdataset", "parquet"]
    convert(source, dataset := tmp_path / "dataset", step=step, format=formats, shards=1)
    before = {name: {each.id: each for each in sw.open_dataset(dataset, format=name)} for name in formats}
    take_down(dataset, tmp_path, "gone")
    for name in formats:
        after = list(sw.open_dataset(dataset, format=name))
        assert len(after) == 11 and all(each == before[name][each.id] for each in after)
        assert all(each.fields["vector"].shape == (2, 3) for each in after)
