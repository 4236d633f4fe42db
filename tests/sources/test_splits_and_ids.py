"""Every source names its splits and ids by the same rules, and no label lands on another picture."""

import json
import random

import pytest

from shardwright import export
from tests.making import Result, annotation, coco, encoded, image_entry, picture, put, voc, voc_xml
from tests.sources.containers.writers import JPEGS, content_id, parquet
from tests.sources.reading import Read


def images(root, *names):
    for name in names:
        put(root / name, encoded(picture(seed=sum(name.encode()))))
    return root


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["train", "eval"], ["train", "eval"]),
        (["training", "holdout"], ["training", "holdout"]),
        (["seg_train/seg_train", "seg_test/seg_test"], ["train", "test"]),
        (["TrainData", "TestData"], ["train", "test"]),
        (["training_set", "test_set"], ["training", "test"]),
    ],
)
def test_folders_of_splits_are_no_classes(tmp_path, folders, splits):
    read = Read(images(tmp_path, *(f"{folder}/{name}/1.jpg" for folder in folders for name in ("ant", "bee"))))

    assert sorted((each.split, each.class_name) for each in read.samples) == sorted(
        (split, name) for split in splits for name in ("ant", "bee")
    )


def test_folders_of_splits_that_hold_only_images_are_no_classes(tmp_path):
    images(tmp_path, "cars_train/1.jpg", "cars_test/1.jpg")

    assert [(sample.split, sample.classes) for sample in sorted(Read(tmp_path).samples, key=str)] == [
        ("test", []),
        ("train", []),
    ]


def test_a_class_may_have_a_splits_word(tmp_path):
    read = Read(images(tmp_path, "test_tube/1.jpg", "flask/1.jpg", "beaker/1.jpg"))

    assert read.ids == {"train": ["beaker/1.jpg", "flask/1.jpg", "test_tube/1.jpg"]}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "values", "held_out"),
    [("stage", ["train", "train", "val"], "val"), ("is_valid", [False, False, True], "valid")],
)
def test_a_column_of_splits_by_any_name(tmp_path, kind, column, values, held_out):
    if kind == "csv":
        rows = "".join(f"{number}.jpg,cat,{value}\n" for number, value in enumerate(values))
        put(images(tmp_path, "0.jpg", "1.jpg", "2.jpg") / "labels.csv", f"file,label,{column}\n{rows}")
    else:
        rows = [{"image": image, "label": "cat", column: value} for image, value in zip(JPEGS, values, strict=False)]
        parquet(tmp_path / "a.parquet", rows)

    assert {split: len(ids) for split, ids in Read(tmp_path).ids.items()} == {"train": 2, held_out: 1}


def test_trainval_trains_where_nothing_else_does(tmp_path):
    source = voc(tmp_path, dict.fromkeys("abc", voc_xml()), {"trainval": "a\nb", "test": "c"})

    assert Read(source).ids == {"train": ["a", "b"], "test": ["c"]}


@pytest.mark.parametrize("layout", ["coco", "yolo", "voc"])
def test_every_split_of_an_export_comes_back(tmp_path, layout):
    source = coco(tmp_path / "source", [image_entry(number) for number in range(30)])
    first = Result(source, holdout={"val": 0.3, "calibration": 0.3})
    export(first.path, tmp_path / "exported", to=layout)

    found = {split: len(ids) for split, ids in Read(tmp_path / "exported").ids.items()}
    assert found == {split: len(ids) for split, ids in first.ids.items()} and len(found) == 3


@pytest.mark.parametrize("seed", range(12))
def test_no_other_file_has_a_bearing_on_an_id(tmp_path, seed):
    rng = random.Random(seed)
    folders = [f"{top}{camera}" for top in ("", "site/") for camera in ("north/", "south/", "north/night/")]
    names, earlier = rng.sample([f"{folder}{number}.jpg" for folder in folders for number in range(2)], 6), {}
    for name in names:
        images(tmp_path, f"images/{name}")
        put(tmp_path / f"labels/{name[:-4]}.txt", "0 0.5 0.5 0.2 0.2")
        ids = {sample.image.path: sample.id for sample in Read(tmp_path).samples}
        assert ids.items() > earlier.items()
        earlier = ids


def test_a_row_with_no_name_is_known_by_its_image(tmp_path):
    for kept in (JPEGS[:3], JPEGS[1:3]):
        shard = parquet(tmp_path / "a.parquet", [{"image": image, "label": 1} for image in kept])
        assert Read(shard).ids == {"train": sorted(map(content_id, kept))}


def labelled(root, kind, names):
    """Each image's class is the first folder of its stated path."""
    classes = {name: name.split("/")[-2] for name in names}
    if kind == "coco":
        numbers = {name: number for number, name in enumerate(sorted(set(classes.values())), 1)}
        entries = [image_entry(name, file_name=name) for name in names]
        objects = [annotation(name, category_id=numbers[classes[name]]) for name in names]
        return coco(root, entries, objects, [{"id": number, "name": name} for name, number in numbers.items()], {})
    if kind == "csv":
        return put(root / "labels.csv", "file,label\n" + "".join(f"{name},{classes[name]}\n" for name in names)).parent
    if kind == "cvat":
        each = '<image name="{}" width="60" height="40"><box label="{}" xtl="1" ytl="1" xbr="9" ybr="9"/></image>'
        body = "".join(each.format(*pair) for pair in classes.items())
        return put(root / "annotations.xml", f"<annotations><version>1.1</version>{body}</annotations>").parent
    choice = {"type": "choices", "from_name": "kind", "to_name": "image"}
    tasks = [
        {"data": {"image": name}, "annotations": [{"result": [choice | {"value": {"choices": [own]}}]}]}
        for name, own in classes.items()
    ]
    return put(root / "export.json", json.dumps(tasks)).parent


def pairings(read, root):
    kept = (sample for sample in read.samples if not sample.dropped)
    return sorted(
        (sample.image.path.removeprefix(f"{root}/"), *sample.classes, *(item.name for item in sample.objects))
        for sample in kept
    )


each_kind = pytest.mark.parametrize("kind", ["coco", "csv", "cvat", "label-studio"])


@each_kind
def test_an_absent_image_takes_no_namesake_from_another_named_folder(tmp_path, kind):
    source = labelled(images(tmp_path, "east/1.jpg", "east/2.jpg"), kind, ["east/1.jpg", "west/1.jpg", "west/2.jpg"])
    read = Read(source)

    assert pairings(read, source) == [("east/1.jpg", "east")]
    assert [reason for reason, _ in read.notes] == ["missing_image"] * 2


@each_kind
def test_the_longest_end_of_a_path_wins(tmp_path, kind):
    source = labelled(images(tmp_path, "east/1.jpg", "west/1.jpg"), kind, ["/old/east/1.jpg", "/old/west/1.jpg"])

    assert pairings(Read(source), source) == [("east/1.jpg", "east"), ("west/1.jpg", "west")]
