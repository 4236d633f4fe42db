import json
import shutil

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError, convert, evaluate
from tests.making import (
    Result,
    annotation,
    checksums,
    coco,
    encoded,
    image_entry,
    picture,
    put,
    voc,
    voc_object,
    voc_xml,
)
from transforms_lib.selection.class_names import near_matches
from transforms_lib.selection.merge import name_sources
from transforms_lib.sources.splits import meaning_of


def merge(tmp_path, *sources, **settings):
    return Result(list(sources), tmp_path / f"out-{len(list(tmp_path.iterdir()))}", **settings)


def named(*names, **extra):
    return [{"id": 5 * number, "name": name, **extra} for number, name in enumerate(names, 1)]


def objects_of(record):
    return [(item.name, item.label) for item in record.annotation.objects]


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    sources = [data / "coco", data / "voc/VOCdevkit"]
    return Result(sources, tmp_path_factory.mktemp("merged"), rename="aeroplane=airplane", format="webdataset")


def test_coco_and_voc_become_one_dataset(data, real):
    document = json.loads((data / "coco/annotations/instances_val2017.json").read_text())
    labels = {name: label for label, _, name in real.classes}

    assert list(real.splits) == ["test", "train", "val"]
    assert {f"coco/{image['id']}" for image in document["images"]} < set(real.ids["val"])
    assert {item["name"]: item["id"] for item in document["categories"]}.items() < labels.items()
    assert ("airplane", 5) in objects_of(real.records["VOCdevkit/VOC2007/000032"])
    assert "aeroplane" not in labels
    assert real.summary["classes_joined"]["airplane"] == ["coco/airplane", "VOCdevkit/aeroplane"]
    assert "'dining table' and 'diningtable'" in real.warnings
    assert real.manifest["keypoint_names"]["1"][:2] == ["nose", "left_eye"]
    assert all(record.captions for key, record in real.records.items() if key.startswith("coco/"))
    assert [item["format"] for item in real.manifest["sources"].values()] == ["coco", "voc"]


def perfect_score(tmp_path, result, split):
    found = [
        {"image_id": record.id, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 0.9}
        for record in result.splits[split]
        for (x1, y1, x2, y2), label in zip(record.boxes.tolist(), record.labels, strict=True)
    ]
    file = put(tmp_path / "found.json", json.dumps(found))
    return evaluate(file, dataset=result.path, split=split, out=tmp_path / "scores", workers=1)["AP"]


def test_a_merged_dataset_is_its_own_truth(tmp_path, real):
    assert perfect_score(tmp_path, real, "val") == pytest.approx(1)


@pytest.mark.parametrize(
    "settings",
    [
        {"rename": "circle=round", "holdout": "dev=0.3", "stratify": True},
        {"holdout": "dev=0.5", "limit": 5, "dedupe": "near"},
    ],
)
def test_a_shaped_dataset_is_scored_as_it_is_stored(tmp_path, sample, settings):
    assert perfect_score(tmp_path, Result(sample, tmp_path / "out", **settings), "dev") == pytest.approx(1)


@pytest.mark.parametrize("parts", [("annotations", "Annotations"), ("annotations/instances_val2017.json", "")])
def test_two_datasets_in_one_folder(tmp_path, parts, as_on_a_cluster):
    both = voc(tmp_path / "both", {"a": voc_xml(voc_object("dog")), "b": voc_xml()}, {"train": "a", "val": "b"})
    coco(both, name="annotations/instances_val2017.json", files={"val2017/1.jpg": encoded()})
    sources = [both / part for part in parts]
    first, second = (source.name for source in sources)

    local = merge(tmp_path, *sources)
    as_on_a_cluster()

    assert local.ids == {"train": [f"{second}/a"], "val": sorted([f"{first}/1", f"{second}/b"])}
    assert "not read" not in local.warnings
    assert checksums(merge(tmp_path, *sources).path) == checksums(local.path)


def test_sources_are_named_by_as_much_as_tells_them_apart(tmp_path):
    assert list(name_sources(["/a/x/coco", "/b/x/coco", "/a/y/coco", "s3://b/voc"])) == [
        *("a/x/coco", "b/x/coco", "y/coco", "voc")
    ]
    with pytest.raises(InputError, match="given twice"):
        convert([tmp_path / "a", f"{tmp_path}/a/"], tmp_path / "out")


def test_splits_join_and_are_chosen_by_meaning(tmp_path):
    names = "train2017 trainval valid dev test-dev2017 default extra"
    one, other = coco(tmp_path / "one", name="instances_val2017.json"), coco(tmp_path / "other")

    assert list(map(meaning_of, names.split())) == ["train", "train", "val", "val", "test", "train", "extra"]
    assert merge(tmp_path, one, other, split="val").ids == {"val": ["one/1"]}
    with pytest.raises(InputError, match="no split 'test'"):
        merge(tmp_path, one, other, split="test")


def test_renaming_keeps_numbers_and_comes_before_classes(tmp_path):
    entries = [annotation(category_id=label) for label in (5, 10, 15)]
    source = coco(tmp_path / "source", annotations=entries, categories=named("kitten", "cat", "hound"))
    renames = {"kitten": "cat", "hound": "dog", "Hounds": "dog"}

    result = Result(source, rename=renames)
    chosen = Result(source, rename=renames, classes=put(tmp_path / "names.txt", "dog\nkitten\n"))

    assert objects_of(result.only) == [("cat", 10), ("cat", 10), ("dog", 15)]
    assert result.classes == [(10, 0, "cat"), (15, 1, "dog")]
    assert "--rename has names that match no class of the source: 'Hounds' (is it 'hound'?)" in result.warnings
    assert objects_of(chosen.only) == [("dog", 1)]
    assert "--classes has names that match no class of the source: 'kitten'." in chosen.warnings


def test_class_folders_stay_dense_and_do_not_merge_with_boxes(tmp_path):
    for name in ("one/a", "one/b", "one/c", "other/c", "other/d"):
        put(tmp_path / name / "1.jpg", encoded())

    result = merge(tmp_path, tmp_path / "one", tmp_path / "other", rename="a=b")

    assert result.classes == [(0, 0, "b"), (1, 1, "c"), (2, 2, "d")]
    assert result.records["other/c/1.jpg"].label == 1
    with pytest.raises(InputError, match="one has a class for each whole image"):
        merge(tmp_path, tmp_path / "one", coco(tmp_path / "boxes"))


@pytest.mark.parametrize(("names", "values"), [(["tail", "nose"], 6), (None, 9)])
def test_other_keypoints_are_a_conflict(tmp_path, names, values):
    one = coco(tmp_path / "one", categories=[{"id": 1, "name": "cat", "keypoints": ["nose", "tail"]}])
    entries, category = [annotation(keypoints=[2] * values)], {"id": 1, "name": "cat", "keypoints": names or []}
    other = coco(tmp_path / "other", annotations=entries, categories=[category])

    with pytest.raises(InputError, match=r"keypoints of one/cat .* other/cat"):
        merge(tmp_path, one, other)


def test_class_masks_follow_the_joined_table(tmp_path):
    indices = np.repeat([0, 1, 2, 255], 15).astype(np.uint8) * np.ones((40, 1), np.uint8)
    for name, classes in (("one", "ground\nroad\ncar"), ("other", "ground\ncar\ntree")):
        put(tmp_path / name / "images/a.jpg", encoded(picture()))
        put(tmp_path / name / "masks/a.png", encoded(Image.fromarray(indices), "PNG"))
        put(tmp_path / name / "classes.txt", classes)

    result = merge(tmp_path, tmp_path / "one", tmp_path / "other")

    assert [name for _, _, name in result.classes] == ["ground", "road", "car", "tree"]
    assert result.records["one/a.jpg"].class_mask[0, ::15].tolist() == [0, 1, 2, 255]
    assert result.records["other/a.jpg"].class_mask[0, ::15].tolist() == [0, 2, 3, 255]


def test_a_source_can_be_added_with_reuse(tmp_path):
    one = coco(tmp_path / "one", [image_entry(1), image_entry(2)])
    other = voc(tmp_path / "other", {"a": voc_xml(voc_object("dog"))})
    third = shutil.copytree(voc(tmp_path / "new", {"a": voc_xml(voc_object("ant"))}), tmp_path / "third")

    first = merge(tmp_path, one, other)
    second = merge(tmp_path, one, other, third, reuse=first.path)

    assert second.classes == [*first.classes, (3, 2, "ant")]
    assert (second.summary["shards_reused"], second.summary["shards_written"]) == (2, 2)


def test_only_names_of_different_sources_are_near():
    holders = {"colour": "a", "Color ": "b", "colors": "c", "horse": "a", "house": "b", "tables": "a", "table": "a"}
    [warning] = near_matches({name: set(sources) for name, sources in holders.items()})

    assert "'Color ' and 'colors', 'Color ' and 'colour', 'colors' and 'colour'. " in warning


def test_one_source_of_fractions_is_not_hidden_by_the_others(tmp_path):
    fractions = coco(tmp_path / "fractions", annotations=[annotation(bbox=[0.1, 0.1, 0.5, 0.5])])
    with pytest.raises(InputError, match=r"The boxes of .*fractions lie within 0-1"):
        merge(tmp_path, coco(tmp_path / "pixels"), fractions)
