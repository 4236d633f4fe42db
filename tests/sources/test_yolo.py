import contextlib
import json
import random

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import InputError, evaluate
from tests.making import CORNERS, SIZE, Result, encoded, put
from tests.sources.reading import Read

LINE = f"1 {20 / 60} {12.5 / 40} {20 / 60} {15 / 40}"  # CORNERS in SIZE
NAMES = "names: [cat, dog]\n"
JPEG = encoded()


def dataset(root, *names, **files):
    """Images, labels that have one dog, and any other files."""
    for name in names:
        put(root / name, LINE if name.endswith(".txt") else JPEG)
    for name, content in files.items():
        put(root / name, content)
    return root


def pair(folder, stem="a"):
    return f"{folder}/{stem}.jpg", f"{folder.replace('images', 'labels')}/{stem}.txt"


def one_label(root, text, config=NAMES, **settings):
    return Read(dataset(root, "images/a.jpg", **{"labels/a.txt": text, "data.yaml": config}), **settings)


@pytest.mark.usefixtures("either_runner")
def test_labels_keep_their_numbers_and_an_image_with_none_is_a_negative(tmp_path):
    files = {"my.yml": f"train: images/train\nval: [images/fold2]\n{NAMES}", "labels/train/bad.txt": f"{LINE}\n1 0.5"}
    images = [*pair("images/train"), *pair("images/fold2"), "images/train/bare.jpg", "images/train/bad.jpg", "plot.png"]
    result = Result(dataset(tmp_path / "source", *images, **files))

    assert result.ids == {"train": ["a.jpg", "bad.jpg", "bare.jpg"], "val": ["fold2/a.jpg"]}
    assert result.classes == [(0, 0, "cat"), (1, 1, "dog")]
    assert (result.records["a.jpg"].boxes.tolist(), result.records["a.jpg"].labels.tolist()) == ([CORNERS], [1])
    assert len(result.records["bare.jpg"].boxes) == 0
    assert result.detail("bad.jpg").startswith("labels/train/bad.txt, line 2: '1 0.5'")
    assert [result.manifest["splits"]["train"][count] for count in ("objects_read", "objects_dropped")] == [3, 1]
    assert "1 images that are in no split: plot.png" in result.warnings


@pytest.mark.parametrize(
    ("config", "folders", "expected"),
    [
        ("train: ../train/images\nval: ../valid/images", ["train/images", "valid/images"], ["train", "valid"]),
        ("train: C:\\test\\set\\images\\train", ["images/train"], ["train"]),
        ("path: ../sets/mine\ntrain: a/images\nval: b/images", ["mine/a/images", "mine/b/images"], ["train", "val"]),
        ("train: images/train2017\nval: images/train2017", ["images/train2017"], ["train"]),
        (
            "train: images/train\nval: images/val",
            ["images/train", "images/val", "images/test"],
            ["train", "val", "test"],
        ),
        ("train: images\ntest: test/images", ["images"], ["train"]),
        ("train: .", ["images"], ["train"]),
        ("", ["set/obj_train_data", "set/obj_Validation_data"], ["train", "validation"]),
    ],
)
def test_splits(tmp_path, config, folders, expected):
    names = [name for folder in folders for name in pair(folder)]
    read = Read(dataset(tmp_path, *names, **{"data.yaml": f"{config}\n{NAMES}"}))

    found = {sample.image.path: (sample.split, sample.id[-5:], len(sample.objects)) for sample in read.samples}
    assert found == {f"{tmp_path}/{f}/a.jpg": (split, "a.jpg", 1) for f, split in zip(folders, expected, strict=True)}


@pytest.mark.parametrize("config", ["names = x/obj.names\ntrain = data/train.txt\nvalid = data/test.txt", ""])
def test_darknets_lists(tmp_path, config):
    files = {
        "obj.data": config,
        "obj.names": "cat\r\ndog\r\n".encode("utf-8-sig"),
        "train.txt": "data/obj/one/1.jpg\r\n\r\nC:\\me\\obj\\two\\1.jpg\ndata/obj/one/bare.jpg\ndata/obj/three/2.jpg",
        "test.txt": "/home/me/obj/three/1.jpg",
    }
    frames = [name for video in ("one", "two", "three", "four") for name in pair(f"obj/{video}", 1)]
    read = Read(dataset(tmp_path, *frames, "obj/one/bare.jpg", *pair("obj/one", 2), **files))

    written = {(sample.split, sample.id): len(sample.objects) for sample in read.samples if sample.image}
    other = "valid" if config else "test"
    assert written == {("train", "one/1.jpg"): 1, ("train", "two/1.jpg"): 1, ("train", "one/bare.jpg"): 0} | {
        (other, "three/1.jpg"): 1
    }
    assert [reason for reason, _ in read.notes] == ["missing_image"]
    assert "Skipped 2 annotated images that no chosen list names" in read.warnings
    assert read.names == {0: "cat", 1: "dog"}


def test_a_label_never_takes_another_videos_frame(tmp_path):
    read = Read(dataset(tmp_path, "labels/one/1.txt", *pair("images/one", 2), "images/two/1.jpg"))
    assert {sample.id: len(sample.objects) for sample in read.samples if sample.image} == {
        "one/2.jpg": 1,
        "two/1.jpg": 0,
    }


def test_names(tmp_path):
    source = dataset(tmp_path / "source", *pair("images"), **{"labels/b.txt": "3" + LINE[1:], "images/b.jpg": JPEG})
    assert Result(source).classes == [(number, number, str(number)) for number in range(4)]

    named = Result(source, classes=put(tmp_path / "names.txt", "ant\nbee\ncat\ndog"))
    assert [(item.label, item.name) for item in named.records["b.jpg"].annotation.objects] == [(3, "dog")]

    put(source / "data.yaml", "names: {0: no, 1: 007}")
    assert Read(source).names == {0: "no", 1: "007"}
    assert Read(source).notes == [("unknown_category", "labels/b.txt, line 1: class 3 is not among the 2 names")]


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{LINE}\r\n\r\n",
        f"  {LINE.replace(' ', chr(9))}  ",
        LINE.replace(".", ","),
        LINE.replace(" ", ","),
        LINE.replace(" ", ", "),
        LINE.replace(" ", ";").replace(".", ","),
        " ".join(f"{float(value):.18e}" for value in LINE.split()),
        f"# a comment\n{LINE}",
        LINE.encode("utf-16"),
    ],
)
def test_ways_of_saving(tmp_path, saved):
    read = one_label(tmp_path, saved)
    [item] = read.only.in_pixels(*SIZE).objects
    assert (item.name, item.box, read.notes) == ("dog", pytest.approx(CORNERS), [])


@pytest.mark.parametrize(
    "line",
    ["1 0.5 0.5 0.1", "dog 0.5 0.5 0.1 0.1", "-1 0.5 0.5 0.1 0.1", "1 nan 0 0 0", "1 20 12 20 15", f"{LINE} .1 .2 .3"],
)
def test_a_bad_line_costs_one_object(tmp_path, line):
    read = one_label(tmp_path, f"{LINE}\n{line}")
    assert len(read.only.objects) == 1
    assert [(reason, detail[:20]) for reason, detail in read.notes] == [("bad_line", "labels/a.txt, line 2")]


@pytest.mark.parametrize(
    ("config", "tail", "expected"),
    [
        ("kpt_shape: [2, 3]", "0.25 0.25 2 0 0 0", [15, 10, 2, 0, 0, 0]),
        ("kpt_shape: [2, 2]", "0.25 0.25 -1 -1", [15, 10, 2, 0, 0, 0]),
        ("", "0.25 0.25 2.0 0.5 0.5 1.0", [15, 10, 2, 30, 20, 1]),
    ],
)
def test_keypoints(tmp_path, config, tail, expected):
    read = one_label(tmp_path, f"{LINE} {tail}", f"{NAMES}{config}\nflip_idx: [1, 0]")
    assert read.only.in_pixels(*SIZE).objects[0].keypoints == expected
    assert read.only.keypoint_names == ({"dog": ("left_0", "right_0")} if config else {})


def test_an_oriented_box_has_corners_and_may_be_a_mask(tmp_path):
    assert "--masks" not in one_label(tmp_path / "source", "0 0.5 0.25 0.75 0.5 0.5 0.75 0.25 0.5").warnings
    assert Result(tmp_path / "source").only.masks is None
    record = Result(tmp_path / "source", masks=True).only
    assert record.corners.tolist() == [[[30, 10], [45, 20], [30, 30], [15, 20]]]
    assert record.boxes.tolist() == [[15, 10, 45, 30]]
    assert record.masks.sum() == pytest.approx(300, abs=10)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: [cat", "not valid YAML"),
        ("names: [[cat]]", "neither a list of names"),
        (f"{NAMES}kpt_shape: [2]", "kpt_shape must be"),
        (f"{NAMES}a: &a [x]\nb: [{'*a, ' * 30}]", "limit of 20 aliases"),
        (f"{NAMES}a: {'[' * 99}{']' * 99}", "32 levels"),
    ],
)
def test_an_unusable_yaml(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        one_label(tmp_path, LINE, config)


def test_two_yamls_are_a_guess_unless_one_is_the_source(tmp_path):
    dataset(tmp_path, *pair("images"), **{"one.yaml": NAMES, "two.yaml": "names: [ant, bee]", "hyp.yaml": "lr0: 1"})
    with pytest.raises(InputError, match=r"one\.yaml and two\.yaml differ"):
        Read(tmp_path)
    assert Read(tmp_path / "two.yaml").only.objects[0].name == "bee"


def test_it_serves_as_the_truth(tmp_path):
    source = dataset(tmp_path / "source", *pair("images"), **{"data.yaml": NAMES})
    found = put(
        tmp_path / "r.json", json.dumps([{"image_id": "a", "category_id": 1, "bbox": [10, 5, 20, 15], "score": 1}])
    )
    assert evaluate(found, truth=source, out=tmp_path / "scores")["AP"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["yolo-ultralytics", "yolo-segments", "yolo-obb"])
def test_supervision_reads_the_same(data, name):
    import supervision

    root = data / "formats" / name
    images = "train/images" if name == "yolo-obb" else "images/train"
    folders = (str(root / folder) for folder in (images, images.replace("images", "labels")))
    theirs = supervision.DetectionDataset.from_yolo(*folders, str(next(root.glob("*.yaml"))), is_obb=name == "yolo-obb")
    ours = {sample.image.path: sample for sample in Read(root, split="train").samples}

    assert len(theirs) == len(ours) > 0
    for path, pixels, detections in theirs:
        objects = ours[path].in_pixels(*pixels.shape[1::-1]).objects
        assert [item.name for item in objects] == [theirs.classes[number] for number in detections.class_id]
        np.testing.assert_allclose([item.box for item in objects], detections.xyxy, atol=1)


@settings(max_examples=25)
@given(st.randoms(use_true_random=False), st.booleans())
def test_a_random_dataset_reads_back_and_damage_is_told(tmp_path_factory, draws, damaged):
    root, layout = tmp_path_factory.mktemp("yolo"), draws.choice(["{kind}/{split}", "{split}/{kind}", "{split}"])
    names = draws.sample(["cat", "no", "a: b", "ü", "1", "x y"], 4)
    expected = {}
    for split, stem in {
        (draws.choice(["train", "val"]), draws.choice(["a", "b.c", "d e", "x/1", "y/1"])) for _ in range(6)
    }:
        rows = [
            [draws.randrange(4), *(draws.randint(1, 99) / 100 for _ in range(4))] for _ in range(draws.randint(1, 3))
        ]
        put(root / layout.format(kind="images", split=split) / f"{stem}.jpg", b"")
        label = put(
            root / layout.format(kind="labels", split=split) / f"{stem}.txt",
            "\n".join(" ".join(map(str, row)) for row in rows),
        )
        expected[split, stem] = [(names[c], (x - w / 2, y - h / 2, x + w / 2, y + h / 2)) for c, x, y, w, h in rows]
    config = put(root / "set.yaml", yaml.safe_dump({"names": names}))
    if not damaged:
        read = {(s.split, s.image.path): [(item.name, item.box) for item in s.objects] for s in Read(root).samples}
        assert read == {
            (k[0], f"{root}/{layout.format(kind='images', split=k[0])}/{k[1]}.jpg"): v for k, v in expected.items()
        }
        return
    file = draws.choice([label, label, config])
    content = file.read_bytes()
    cut = draws.randrange(len(content))
    file.write_bytes(content[:cut] + random.Random(cut).randbytes(4) + content[cut:])
    with contextlib.suppress(InputError):
        read = Read(root, source_format="yolo")
        assert read.notes or sum(len(s.objects) for s in read.samples) == sum(map(len, expected.values()))


def test_a_dataset_that_was_named_by_classes_is_scored_against_its_source(tmp_path):
    source = dataset(tmp_path / "source", *pair("images"))
    converted = Result(source, classes=put(tmp_path / "names.txt", "cat\ndog"))
    results = [{"image_id": "a.jpg", "category_id": 1, "bbox": [10, 5, 20, 15], "score": 1}]
    metrics = evaluate(put(tmp_path / "r.json", json.dumps(results)), dataset=converted.path, out=tmp_path / "scores")
    assert metrics["per_class"] == {"dog": pytest.approx(1)}


def test_a_yaml_with_old_line_ends_and_only_empty_labels(tmp_path):
    assert one_label(tmp_path, "", "train: images\rnames: [cat]\r").names == {0: "cat"}
