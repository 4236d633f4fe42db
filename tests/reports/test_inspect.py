"""The figures of `shardwright inspect`, against the source files."""

import json
import shutil
from collections import Counter
from statistics import median_low

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from beam_pipelines.cli import run
from shardwright import inspect
from tests import making
from transforms_lib import storage
from transforms_lib.reports.inspection import statistics

NAMES = ["<script>", 'it\'s "x"', "../x", "[bold]"]
SPLIT = "val2017"


@pytest.fixture(scope="module", params=["webdataset", "tfrecord"])
def summary(request, converted, data):
    return inspect(converted(data / "coco", split=SPLIT, format=request.param))


def photographs(paths):
    return [np.asarray(Image.open(path).convert("RGB")).reshape(-1, 3) for path in paths]


def test_classes_and_box_sizes_are_those_of_the_annotations(summary, data):
    truth = COCO(data / f"coco/annotations/instances_{SPLIT}.json")
    counts = {item["name"]: item["counts"][SPLIT] for item in summary["classes"]}
    assert counts == {item["name"]: len(truth.getAnnIds(catIds=label)) for label, item in truth.cats.items()}
    sizes = np.sqrt([item["bbox"][2] * item["bbox"][3] for item in truth.anns.values()])
    small, medium, large = np.histogram(sizes, [0, 32, 96, np.inf])[0]
    spread = {"min": int(min(sizes)), "median": int(median_low(sizes)), "max": int(max(sizes))}
    expected = {"count": 624, **spread, "small": small, "medium": medium, "large": large}
    assert summary["splits"][SPLIT]["box_sizes"] == expected
    assert summary["basis"] == {"records": "exact", "pixels": "exact"}


def test_caption_lengths_count_nltks_tokens(summary, data):
    from nltk import NLTKWordTokenizer

    captions = COCO(data / f"coco/annotations/captions_{SPLIT}.json").anns.values()
    lengths = [len(NLTKWordTokenizer().tokenize(item["caption"].lower())) for item in captions]
    expected = {"count": 395, "min": min(lengths), "median": median_low(lengths), "max": max(lengths)}
    assert summary["splits"][SPLIT]["caption_lengths"] == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": "jpeg"},
        {"encoding": "png", "format": "tfrecord"},
        {"encoding": "raw"},
        {"encoding": "float16", "normalize": "imagenet"},
        {"encoding": "float32", "normalize": "vgg", "format": "tfrecord"},
    ],
    ids=lambda settings: settings["encoding"],
)
def test_channels_are_those_of_the_source_in_every_encoding(settings, converted, sample):
    pixels = np.concatenate(photographs((sample / "val").iterdir())) / 255
    channels = inspect(converted(sample, split="val", **settings))["splits"]["val"]["channels"]
    np.testing.assert_allclose([channels["mean"], channels["std"]], [pixels.mean(0), pixels.std(0)], atol=1e-4)


@pytest.mark.parametrize("fit", [{"align": "center"}, {"align": "top-left", "crop": 50}])
def test_channels_leave_out_the_padding(fit, converted, tmp_path):
    source = making.coco(tmp_path, files={"1.jpg": making.encoded(Image.new("RGB", making.SIZE, "#ff0033"), "PNG")})
    summary = inspect(converted(source, encoding="png", resize="letterbox", size=60, **fit))
    assert summary["splits"]["train"]["channels"] == {"mean": [1, 0, 0.2], "std": [0, 0, 0]}


@pytest.fixture(scope="module")
def folders(converted, tmp_path_factory):
    """Each number stands for one picture."""
    source = tmp_path_factory.mktemp("folders")
    for folder, seeds in {"train/ant": [1, 2, 2], "train/bee": [3], "val/ant": [4], "val/cow": [3, 5]}.items():
        for number, seed in enumerate(seeds):
            making.put(source / folder / f"{number}.jpg", making.encoded(making.picture(seed=seed)))
    return converted(source)


def test_class_folders_count_images(folders):
    counts = {item["name"]: list(item["counts"].values()) for item in inspect(folders)["classes"]}
    assert counts == {"ant": [3, 1], "bee": [1, 0], "cow": [0, 2]}


def test_it_names_repeats_across_splits_and_classes_that_a_split_lacks(folders):
    summary = inspect(folders)
    assert summary["repeats"] == [[{"split": "train", "id": "bee/0.jpg"}, {"split": "val", "id": "cow/0.jpg"}]]
    repeats, untrained, unmeasured = summary["warnings"]
    assert "more than one split" in repeats and untrained.endswith("not in train: 'cow'.")
    assert unmeasured.startswith("Classes that val lacks") and unmeasured.endswith(": 'bee'.")


def test_a_sample_makes_no_claim_that_a_split_lacks_a_class(folders, monkeypatch):
    monkeypatch.setattr(statistics, "MOST_RECORDS", 2)
    summary = inspect(folders)
    assert len(summary["warnings"]) == len(summary["repeats"]) == 1


def test_a_large_split_is_sampled_from_every_shard_and_says_so(converted, tmp_path, monkeypatch):
    large = {"resize": "stretch", "size": 200, "encoding": "raw"}  # beside the blocks that reads are checked in
    folder = converted(making.numbered_coco(tmp_path, 300), shards=4, format="webdataset", **large)
    monkeypatch.setattr(statistics, "MOST_RECORDS", 60)
    monkeypatch.setattr(statistics, "MOST_DECODED", 7)
    fetched, read = Counter(), storage.read

    def counting_read(path, *span):
        content = read(path, *span)
        fetched[path] += len(content)
        return content

    monkeypatch.setattr(storage, "read", counting_read)
    summary = inspect(folder)

    assert summary["basis"] == {
        "records": "from a sample: 60 of 300 images",
        "pixels": "from a sample: 7 of 300 images",
    }
    assert (summary["splits"]["train"]["objects"], summary["classes"][0]["counts"]) == (300, {"train": 60})
    shares = [fetched[str(tar)] / tar.stat().st_size for tar in (folder / "webdataset").glob("*.tar")]
    assert shares == pytest.approx([0.2] * 4, abs=0.06)
    whole = inspect(folder, read_all=True)
    assert whole["basis"] == {"records": "exact", "pixels": "exact"} and whole["classes"][0]["counts"] == {"train": 300}
    monkeypatch.setattr(statistics, "MOST_BYTES", 1)
    assert inspect(folder)["splits"]["train"]["records_sampled"] == 50


def test_a_split_that_lost_all_its_images_is_reported(converted, tmp_path):
    making.put(tmp_path / "source/train/ant/a.jpg", making.encoded())
    making.put(tmp_path / "source/val/ant/b.jpg", "not an image")
    summary = inspect(converted(tmp_path / "source", max_dropped=1), html=tmp_path / "page.html")
    assert summary["warnings"] == ["Split 'val' has no images."] and summary["splits"]["val"]["channels"] is None
    assert "corrupt_image" in (tmp_path / "page.html").read_text()


def test_names_stay_text_in_the_terminal_and_in_json(converted, tmp_path, capsys):
    names = [*NAMES, "\x1b[2Jwipe"]
    categories = [{"id": label, "name": name} for label, name in enumerate(names, 1)]
    folder = str(converted(making.coco(tmp_path, categories=categories)))
    capsys.readouterr()
    assert run(["inspect", folder]) == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and all(f"\n{name} " in printed for name in [*NAMES, r"\x1b[2Jwipe"])
    assert run(["inspect", folder, "--json"]) == 0
    assert [item["name"] for item in json.loads(capsys.readouterr().out)["classes"]] == names


def test_the_terminal_gives_the_ledger_with_its_remedy(converted, data, capsys):
    assert run(["inspect", str(converted(data / "wild/bccd"))]) == 0
    assert "2 dropped object: empty_box" in (printed := capsys.readouterr().out)
    assert "Give the box a width and a height" in printed


@pytest.mark.parametrize(
    ("damage", "page", "message"),
    [
        ("manifest.json", "page.html", "not a finished dataset"),
        ("ledger.jsonl", "page.html", "ledger.jsonl can't be read: it is missing"),
        ("webdataset/train-00000.tar", "page.html", "Run `shardwright verify`"),
        (None, "copy/page.html", "inside the dataset"),
        (None, ".", "is a folder"),
    ],
)
def test_unusable_input_is_one_message(damage, page, message, converted, data, tmp_path, capsys):
    copy = shutil.copytree(converted(data / "wild/bccd"), tmp_path / "copy")
    if damage:
        (copy / damage).unlink()
    assert run(["inspect", str(copy), "--html", str(tmp_path / page)]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / page).is_file()


def test_a_damaged_image_is_named(converted, tmp_path, capsys):
    copy = shutil.copytree(converted(making.coco(tmp_path / "source")), tmp_path / "copy")
    tar = copy / "webdataset/train-00000.tar"
    tar.write_bytes(tar.read_bytes().replace(b"\xff\xd8\xff", b"\0\0\0"))
    assert run(["inspect", str(copy)]) == 2
    assert "train-00000.tar can't be read" in capsys.readouterr().err
    whole = making.encoded()
    trusted = making.coco(tmp_path / "cut", files={"1.jpg": whole[: whole.index(b"\xff\xda") + 30]})
    assert run(["inspect", str(converted(trusted, trust_images=True))]) == 2
    assert "Image 1 in split 'train'" in capsys.readouterr().err


def test_an_object_store_gives_the_same_summary_and_page(bucket, converted, data, tmp_path):
    local = shutil.copytree(converted(data / "wild/bccd"), tmp_path / "cells")
    for file in storage.walk(str(local)):
        storage.copy(file.path, f"{bucket}/cells{file.path.removeprefix(str(local))}")
    here, there = inspect(local, html=tmp_path / "page.html"), inspect(f"{bucket}/cells", html=f"{bucket}/page.html")
    assert there == here | {"path": f"{bucket}/cells", "html": f"{bucket}/page.html"}
    assert sum(split["objects"] for split in there["splits"].values()) == 127
    assert storage.read(f"{bucket}/page.html") == (tmp_path / "page.html").read_bytes()
