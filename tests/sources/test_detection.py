"""Which format a folder is taken for, and what is said of the rest."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import InputError, convert
from tests.making import Result, coco, encoded, image_entry, put, voc, voc_xml
from tests.sources.reading import Read

YOLO = "0 0.5 0.5 0.2 0.2"


def files(root, **contents):
    for name, content in contents.items():
        put(root / name, encoded() if content is None else content)
    return root


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({"a.jpg": None, "README.md": "", "LICENSE": ""}, "images"),
        ({"train/a.jpg": None, "val/a.jpg": None}, "images"),
        ({"cat/a.jpg": None, "dog/b.jpg": None, "scores.txt": YOLO}, "folder"),
        ({"cat/a.jpg": None, "cat/a.txt": YOLO}, "yolo"),
        ({"cat/a.jpg": None, "cat/a.txt": "2 cats, 1 dog"}, "pairs"),
        ({"images/a.jpg": None, "captions/a.jpg.caption": "猫"}, "pairs"),
    ],
)
def test_the_format(tmp_path, contents, expected):
    assert Read(files(tmp_path, **contents)).catalog.format == expected


@pytest.mark.parametrize("label", ["684,8,273,116,0,0,0,0", "10 10 30 10 30 20 plane 0", "Car 0 0 -1.5 10 5 30 20"])
def test_labels_of_an_unknown_kind_are_not_taken_for_captions(tmp_path, label):
    with pytest.raises(InputError, match=r"a file for each image, such as a\.txt"):
        Read(files(tmp_path, **{"a.jpg": None, "a.txt": label}))


def test_two_kinds_of_label_are_a_guess_and_the_other_is_then_named(tmp_path):
    files(tmp_path, **{"a.jpg": None, "a.txt": YOLO, "a.json": json.dumps({"shapes": [], "imagePath": "a.jpg"})})
    with pytest.raises(InputError, match=r"--source-format yolo\|labelme"):
        Read(tmp_path)
    assert "a.json looks like labelme's labels" in Read(tmp_path, source_format="yolo").warnings


def test_coco_comes_first_and_a_voc_dataset_beside_it_is_named(tmp_path):
    read = Read(voc(coco(tmp_path), {"a": voc_xml()}))
    assert read.catalog.format == "coco"
    assert "Annotations/a.xml looks like Pascal VOC labels" in read.warnings
    assert "--source-format voc" in read.warnings


def test_the_recorded_format_wins_while_the_source_has_signs_of_it(tmp_path):
    source = files(tmp_path / "source", **{"cat/a.jpg": None, "dog/b.jpg": None})
    first = Result(source)
    put(source / "cat/a.txt", YOLO)

    assert Result(source, first.path).summary["shards_written"] == 0
    assert Result(source, reuse=first.path).summary["source_format"] == "folder"
    assert Result(coco(tmp_path / "other"), first.path, overwrite=True).summary["source_format"] == "coco"


def test_a_split_of_one_strange_folder_has_no_class(data):
    read = Read(data / "untidy/unlabelled_split")
    assert sorted(category.name for category in read.catalog.categories) == ["n01", "n02"]
    assert "Skipped 3 images that are in no class folder" in read.warnings


def test_names_that_are_escaped_as_in_a_url(data, tmp_path, as_on_a_cluster):
    as_on_a_cluster()
    assert len(Result(data / "untidy/escaped_names", tmp_path / "out").records) == 4


def test_a_literal_name_comes_before_its_unescaped_one(tmp_path):
    images = [{"id": 1, "file_name": "a%20b.jpg"}]
    assert Read(coco(tmp_path, images, files={"a%20b.jpg": b"", "a b.jpg": b""})).only.image.path.endswith("a%20b.jpg")


def test_a_turned_voc_box_is_oriented(data):
    read = Read(data / "untidy/rotated_box/voc")
    [item] = read.only.objects
    assert (item.box, item.corners, read.notes) == ((27, 9, 37, 39), [37, 9, 37, 39, 27, 39, 27, 9], [])


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("map.pbtxt", "item {\n id: 7\n name: '/m/1'\n display_name: \"cat\"\n keypoints { id: 0 }\n}", 7),
        ("map.txt", "item {\r\n name: 'cat', id: 3\r\n}", 3),
        ("data.yaml", "names: [dog, cat]", 1),
    ],
)
def test_classes_from_a_label_map_or_a_yaml_keep_their_numbers(tmp_path, name, content, label):
    assert Result(coco(tmp_path / "source"), classes=put(tmp_path / name, content)).only.labels.tolist() == [label]


@settings(max_examples=20)
@given(st.lists(st.text("ab ü猫,", min_size=1).map("x{}x".format), min_size=1, max_size=3), st.booleans())
def test_a_caption_file_is_one_caption_however_it_is_saved(tmp_path_factory, lines, damaged):
    saved = ("\r\n".join(lines) + "\r\n").encode("utf-8-sig") + b"\xff" * damaged
    root = files(tmp_path_factory.mktemp("pairs"), **{"a.png": b"", "a.txt": saved})
    read = Read(root)
    expected = ([], ["bad_label"]) if damaged else (["\n".join(lines)], [])
    assert (read.only.captions, [reason for reason, _ in read.notes]) == expected


def test_coco_is_found_in_the_folder_that_wraps_it(tmp_path):
    coco(tmp_path / "download/v1", name="annotations/instances_val.json")
    put(tmp_path / "info.json", "{}")

    read = Read(tmp_path)

    assert (read.only.split, read.only.image.path) == ("val", str(tmp_path / "download/v1/1.jpg"))


def test_several_wrapped_coco_datasets_are_a_guess(tmp_path):
    coco(tmp_path / "a"), coco(tmp_path / "b")
    with pytest.raises(InputError, match="several folders: a, b"):
        Read(tmp_path)


def test_a_deeper_coco_dataset_is_named_and_not_read(data, tmp_path):
    coco(tmp_path), coco(tmp_path / "old", [image_entry(7)])
    read = Read(tmp_path)
    assert (read.only.id, "Skipped JSON files: old/annotations.json" in read.warnings) == ("1", True)

    both = Read(data / "untidy/rotated_box")
    assert "instances_default.json looks like COCO annotations" in both.warnings
    assert "To merge" in both.warnings


LATIN = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("name", [f"{LATIN}.jpg", f"{LATIN}.json", f"{LATIN}/notes.xml"])
@pytest.mark.parametrize("in_shares", [False, True])
def test_an_unused_file_whose_name_is_not_utf8_is_counted(tmp_path, as_on_a_cluster, name, in_shares):
    if in_shares:
        as_on_a_cluster()
    put(coco(tmp_path / "source") / name, "{}")

    summary = convert(tmp_path / "source", tmp_path / "out", dry_run=True)

    assert list(summary["splits"]) == ["train"]
    assert f"Skipped 1 files whose names are not UTF-8: {name!a}." in summary["warnings"]


@pytest.mark.parametrize(
    "contents",
    [
        {"cat/a.jpg": None, f"dog/{LATIN}.jpg": None},
        {f"{LATIN}/a.jpg": None},
        {"a.jpg": None, "a.txt": YOLO, f"{LATIN}.txt": YOLO},
        {"a.jpg": None, "a.xml": voc_xml(), f"{LATIN}.xml": voc_xml()},
    ],
)
def test_a_needed_file_whose_name_is_not_utf8_is_refused(tmp_path, contents):
    with pytest.raises(InputError, match=r"caf\\udce9.* is not UTF-8"):
        Read(files(tmp_path, **contents))


def test_a_table_that_is_given_as_the_source_is_read_among_other_labels(tmp_path):
    files(tmp_path, **{"a.jpg": None, "a.txt": YOLO, "words.csv": "photo;words\na.jpg;Two shapes.\n"})
    assert Read(tmp_path / "words.csv", columns="image=photo,caption=words").only.captions == ["Two shapes."]
