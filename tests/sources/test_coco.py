import json

import pytest

from shardwright import InputError
from tests.making import CORNERS, Result, annotation, coco, encoded, image_entry, picture, put, shard_checksums

pytestmark = pytest.mark.usefixtures("either_runner")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def test_images_are_found_however_they_are_named(source):
    stated = {
        "pics\\back.jpg": "pics/back.jpg",
        "C:\\Users\\x\\windows.jpg": "scans/windows.jpg",
        "/home/x/unix.jpg": "pics/deep/unix.jpg",
        "export/prefixed.jpg": "prefixed.jpg",
        "http://localhost:1/z/my%20url.jpg?size=2": "scans/my url.jpg",
        "./pics/dotted.jpg": "pics/dotted.jpg",
        "a/same.jpg": "a/same.jpg",
        "b/same.jpg": "b/same.jpg",
        "CASE.JPG": "case.jpg",
        "bare": "bare.jpeg",
        "a b.[1].v2.png": "ü [x]/a b.[1].v2.png",
        "caf\u00e9.jpg": "cafe\u0301.jpg",
    }
    files = {path: encoded(picture(seed=seed)) for seed, path in enumerate(stated.values())}
    result = Result(coco(source, [image_entry(name, file_name=name) for name in stated], files=files))

    assert {name: record.encoded.image for name, record in result.records.items()} == {
        name: files[path] for name, path in stated.items()
    }


def test_two_candidates_or_a_path_outside_the_source_are_dropped(source):
    outside = put(source.parent / "secret.jpg", encoded())
    names = {"two": "x/same.jpg", "up": "../secret.jpg", "absolute": str(outside), "base": "../../ok.jpg"}
    files = dict.fromkeys(("a/same.jpg", "b/same.jpg", "ok.jpg"), encoded())
    result = Result(
        coco(source, [image_entry(key, file_name=name) for key, name in names.items()], files=files), max_dropped=3
    )

    assert list(result.records) == ["base"]
    assert result.reasons["up"] == result.reasons["absolute"] == ["dropped_image missing_image"]
    assert result.detail("two") == "it could be a/same.jpg, b/same.jpg"


@pytest.mark.parametrize("official", [False, True])
def test_a_split_never_borrows_another_splits_image(source, official):
    for split, present in (("train", [1, 2]), ("valid", [1])):
        files = {f"{split}/{number}.jpg": encoded(picture(seed=len(split))) for number in present}
        name = f"annotations/instances_{split}.json" if official else f"{split}/_annotations.coco.json"
        coco(source, [image_entry(1), image_entry(2)], files=files, name=name)
    result = Result(source)

    assert result.ids == {"train": ["1", "2"], "valid": ["1"]}
    assert result.manifest["repeated_across_splits"] == 1
    assert "1 images are in more than one split" in result.warnings


def test_no_image_found_suggests_images(source, tmp_path):
    coco(source, files={})
    put(tmp_path / "elsewhere/1.jpg", encoded())

    with pytest.raises(InputError, match=r"no 1\.jpg.*--images"):
        Result(source)
    assert Result(source, images=tmp_path / "elsewhere").only.id == "1"
    assert Result(source / "annotations.json", tmp_path / "out", images=tmp_path / "elsewhere").only.id == "1"


def test_ids_of_every_kind_are_joined(source):
    images = [image_entry(name) for name in (0, "7", 8, 2**40, "x-1")]
    annotations = [annotation(name, id=0, category_id="90") for name in (0, 7, "8", 8.0, 2**40, "x-1")]
    result = Result(coco(source, images, annotations, [{"id": 90, "name": " cat "}, {"id": "3", "name": "dog"}]))

    labels = {name: record.labels.tolist() for name, record in result.records.items()}
    assert labels == {"0": [90], "7": [90], "8": [90, 90], str(2**40): [90], "x-1": [90]}
    assert result.classes == [(3, 0, "dog"), (90, 1, "cat")]
    assert result.ledger == []


def test_a_number_too_large_for_a_float_costs_one_object(source):
    file = coco(source, None, [annotation(), annotation(bbox=[1, 1, 777, 1])]) / "annotations.json"
    put(file, file.read_text().replace("777", "1e999"))
    assert Result(source).reasons == {"1": ["dropped_object invalid_box"]}


def test_only_images_are_required(source):
    put(source / "1.jpg", encoded())
    put(source / "a.json", json.dumps({"images": [{"id": 1, "file_name": "1.jpg", "extra": []}], "info": None}))
    assert Result(source).only.boxes.shape == (0, 4)


def test_ways_of_saving_give_the_same_shards(source):
    categories = [{"id": 1, "name": "chât 貓"}]
    document = json.loads((coco(source, categories=categories) / "annotations.json").read_text())
    text = json.dumps(document, ensure_ascii=False, indent=2, sort_keys=True)
    expected = shard_checksums(Result(source).summary)

    for saved in (
        text.replace("\n", "\r\n").encode(),
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("â", "a\u0302").encode(),
    ):
        put(source / "annotations.json", saved)
        assert shard_checksums(Result(source).summary) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"images": [{"id": 1, "file_', "cut short"),
        (b'\xef\xbb\xbf{"images": [{"id": 1, "file_', "cut short"),
        (b"", "is empty"),
        (b'{"images": [],}', "not valid JSON.*line 1"),
        (b'[{"image_id": 1, "score": 0.5}]', "list of results"),
        (b'{"version": "5", "shapes": []}', "--source-format labelme"),
        (b'{"images": [{"file_name": "1.jpg"}]}', r"`id`.*images\[0\]"),
        (b'{"images": []}', "lists no images"),
        ('{"images": [{"id": 1, "file_name": "é.jpg"}]}'.encode("cp1252"), "Save it as UTF-8"),
        (b'{"images": [], "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "not valid JSON"),
    ],
    ids=range(10),
)
def test_an_unusable_file_is_named_and_leaves_no_output(source, content, message):
    path = put(source / "a.json", content)
    with pytest.raises(InputError, match=message) as caught:
        Result(source, source.parent / "out")
    assert str(source) in str(caught.value)
    assert list(source.parent.rglob("*")) == [source, path]


def test_one_image_id_for_two_files(source):
    with pytest.raises(InputError, match=r"id 1 stands for both 1\.jpg and b\.jpg"):
        Result(coco(source, [image_entry(1), image_entry("1", file_name="b.jpg")]))


def test_a_copy_of_the_annotations_is_not_counted_twice(source):
    with pytest.raises(InputError, match="count them twice"):
        Result(coco(coco(source), name="annotations copy.json"))


def test_one_name_for_two_categories(source):
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "cat"}]
    result = Result(coco(source, None, [annotation(category_id=2), annotation()], categories))

    assert result.only.labels.tolist() == [2, 1]
    assert "'cat' (1, 2)" in result.warnings


def test_one_category_id_for_two_names(source):
    coco(source, name="train.json")
    coco(source, categories=[{"id": 1, "name": "dog"}], name="val.json")

    with pytest.raises(InputError, match="--classes"):
        Result(source)
    result = Result(source, classes=put(source.parent / "names", "dog\r\n\r\ncat".encode("utf-8-sig")))
    assert [records[0].labels.tolist() for records in result.splits.values()] == [[2], [1]]


def test_official_files_are_joined_and_others_listed(source):
    objects = [annotation(id=5, bbox=[1, 1, 5, 5]), annotation(id=5)]
    coco(source, annotations=objects, name="annotations/instances_a.json")
    coco(source, annotations=[annotation(id=5, keypoints=[12, 6, 2])], name="annotations/person_keypoints_a.json")
    coco(source, annotations=[{"image_id": 1, "caption": "Hi."}], name="annotations/captions_a.json")
    coco(source, name="annotations/stuff_a.json")
    coco(source, annotations=[], name="annotations/image_info_test-dev.json")
    result = Result(source)

    assert list(result.splits) == ["a"]
    assert result.only.boxes.tolist() == [[1, 1, 6, 6], CORNERS]
    assert result.only.keypoints.tolist() == [[[0, 0, 0]], [[12, 6, 2]]]
    assert (result.only.captions, result.only.tokens) == (["Hi."], [[1, 5, 4, 2]])
    assert "image_info_test-dev.json, annotations/stuff_a.json" in result.warnings
    assert Result(source, split="test-dev").ids == {"test-dev": ["1"]}
    with pytest.raises(InputError, match=r"no split 'b'.*one of: a"):
        Result(source, split="b")
