import pytest

from tests.making import CORNERS, Result, encoded, picture, put, shard_checksums, voc, voc_object, voc_xml

pytestmark = pytest.mark.usefixtures("either_runner")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def test_objects(source):
    part = voc_object("head", [1, 1, 2, 2]).replace("object", "part")
    flags = "<difficult>1</difficult><truncated> true </truncated><pose>Left</pose>"
    unspecified = "<difficult>Unspecified</difficult><truncated>Unspecified</truncated><pose/>"
    points = "<x1>10</x1><y1>5</y1><x2>30</x2><y2>5</y2><x3>9</x3><y3>20</y3>"
    polygon = f"<object><name>cat</name><polygon>{points}</polygon></object>"
    objects = [
        voc_object("\n cat ", extra=part + flags),
        voc_object("dog", [" 10.5", "5.0", 30, 20], unspecified),
        voc_object(box=[30, 20, 10, 5]),
        polygon,
        voc_object(box=[1, 2, 3]),
        voc_object(""),
    ]
    result = Result(voc(source, {"a": voc_xml("".join(objects), size=None)}))

    assert result.only.boxes.tolist() == [CORNERS, [10.5, 5, 30, 20], CORNERS, [9, 5, 30, 20]]
    stored = [(item.name, item.difficult, item.truncated, item.pose) for item in result.only.annotation.objects[:2]]
    assert stored == [("cat", True, True, "Left"), ("dog", False, False, "Unspecified")]
    assert result.classes == [(1, 0, "cat"), (2, 1, "dog")]
    assert [line["reason"] for line in result.ledger] == [
        "corners_swapped",
        "box_from_mask",
        "invalid_box",
        "unknown_category",
    ]


def test_ways_of_saving_give_the_same_shards(source):
    xml = voc_xml(voc_object("un chât"))
    expected = shard_checksums(Result(voc(source, {"a": xml})).summary)

    for saved in (
        xml.replace("\n", "\r\n").encode("utf-8-sig"),
        xml.encode("utf-16"),
        xml.replace("un ", "un\N{NO-BREAK SPACE}"),
        f'<?xml version="1.0" encoding="windows-1252"?>{xml}'.encode("cp1252"),
        xml.replace("chât", "ch<!-- x -->&#226;<![CDATA[t]]>").replace("<annotation>", '<annotation xmlns="urn:x">'),
    ):
        assert shard_checksums(Result(voc(source, {"a": saved})).summary) == expected


def test_bad_xml_is_dropped_with_its_file_and_line(source, tmp_path):
    secret = put(tmp_path / "secret", "password")
    entity = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    xmls = {"good": voc_xml(), "cut": voc_xml()[:-30], "entity": entity + voc_xml(voc_object("&x;")), "absent": None}
    result = Result(voc(source, xmls, {"train": "\n".join(xmls)}), max_dropped=3)

    assert list(result.records) == ["good"]
    assert result.detail("cut").startswith("Annotations/cut.xml, line 4")
    assert result.detail("entity") == "Annotations/entity.xml, line 4: &x; is never expanded"
    assert result.reasons["absent"] == ["dropped_image missing_xml"]


def test_lists(source):
    xmls = dict.fromkeys(["a", "b", "c", "d", "my pic 1", "v1.2", "unlisted"], voc_xml())
    lists = {
        "train": "a\r\n\r\n b.jpg \r\na\r\nmy pic 1\r\nv1.2".encode("utf-8-sig"),
        "val": "JPEGImages\\c.jpg\nd.xml\n".encode("utf-16"),
        "cat_val": "a  1\nb -1\nc  0\nmy pic 1 -1\n",
    }
    result = Result(voc(source, xmls, lists))

    assert result.ids == {"train": ["a", "b", "my pic 1", "v1.2"], "val": ["c", "d"]}
    assert "Skipped 1 annotated images that no chosen list names" in result.warnings
    assert Result(source, split="cat_val").ids == {"cat_val": ["a", "c"]}


def test_the_xmls_own_stem_comes_before_its_filename(source):
    files = {
        name: encoded(picture(seed=seed)) for seed, name in enumerate(["a.JPG", "b.png", "z.jpeg", "e.jpg", "e.png"])
    }
    stated = {"a": "b.png", "b": "b", "renamed": "z", "e": "e.png"}
    for name, content in (files | {f"{stem}.xml": voc_xml(file_name=name) for stem, name in stated.items()}).items():
        put(source / name, content)
    result = Result(source)

    found = {"a": "a.JPG", "b": "b.png", "renamed": "z.jpeg", "e": "e.png"}
    assert {name: record.encoded.image for name, record in result.records.items()} == {
        stem: files[name] for stem, name in found.items()
    }


@pytest.mark.parametrize(
    ("xml_folder", "image_folder"),
    [("{}", "{}"), ("{}/annotations", "{}/images"), ("Annotations/{}", "images/{}"), ("{}/boxes", "{}/pics")],
)
def test_split_folders_and_nested_ids(source, xml_folder, image_folder):
    files = {}
    for seed, key in enumerate([("train", "x/1"), ("train", "y/1"), ("val", "1")]):
        put(source / xml_folder.format(key[0]) / f"{key[1]}.xml", voc_xml())
        files[key] = put(
            source / image_folder.format(key[0]) / f"{key[1]}.jpg", encoded(picture(seed=seed))
        ).read_bytes()
    result = Result(source)

    found = {(split, r.id): r.encoded.image for split, records in result.splits.items() for r in records}
    assert {(split, name.removeprefix("boxes/")): image for (split, name), image in found.items()} == files


def test_a_frame_that_is_missing_is_not_taken_from_another_video(source):
    for video in ("a", "b"):
        put(source / f"Annotations/{video}/1.xml", voc_xml(file_name="1.jpg"))
    put(source / "Annotations/c/2.xml", voc_xml(file_name="2.jpg"))
    for name in ("b/1.jpg", "2.jpg"):
        put(source / "JPEGImages" / name, encoded())
    result = Result(source)

    assert result.ids == {"train": ["b/1", "c/2"]}
    assert result.reasons == {"a/1": ["dropped_image missing_image"]}


def test_images_with_no_xml(source):
    voc(source, {"a": voc_xml(), "bare": None})

    skipped = Result(source)
    assert list(skipped.records) == ["a"]
    assert "Skipped 1 images that have no XML" in skipped.warnings
    assert Result(source, keep_unannotated=True).records["bare"].boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("folder", "name", "settings", "label"),
    [
        ("VOC2007", "dog", {}, 12),
        ("VOC2007", "wolf", {}, 1),
        ("mine", "dog", {}, 1),
        ("mine", "dog", {"classes": "voc"}, 12),
    ],
)
def test_the_standard_table(tmp_path, folder, name, settings, label):
    result = Result(voc(tmp_path / folder, {"a": voc_xml(voc_object(name))}), **settings)

    assert result.only.labels.tolist() == [label]
    assert (label, label - 1, name) in result.classes
    assert ((0, None, "background") in result.classes) == (label == 12)


def test_a_class_mask_of_colours_is_not_taken_for_indices(source):
    voc(source, {"a": voc_xml(), "b": voc_xml()})
    put(source / "SegmentationClass/a.png", encoded(format="PNG"))
    assert Result(source, masks=True).reasons == {"a": ["dropped_image bad_class_mask"]}


def test_workers_pair_many_xmls_that_are_not_named_after_their_images(source):
    jpeg, stated = encoded(), {f"label{number}": f"photo{number * 7 % 300}.jpg" for number in range(300)}
    for stem, name in stated.items():
        put(source / f"{stem}.xml", voc_xml(file_name=name))
        put(source / name, jpeg)
    put(source / "damaged.xml", "<annotation>")
    result = Result(source, workers=2)

    assert {stem: record.annotation.file_name for stem, record in result.records.items()} == stated
    assert result.reasons == {"damaged": ["dropped_image bad_xml"]}
