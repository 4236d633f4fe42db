import pytest

from shardwright import InputError, TooManyDroppedError, convert
from tests.making import Result, annotation, coco, encoded, image_entry, numbered_coco, picture, put


def test_a_smaller_subset_lies_within_a_larger(tmp_path, sample):
    few, more = (Result(sample, tmp_path / str(limit), limit=limit, max_dropped=0) for limit in (3, "50%"))

    assert [list(map(len, result.ids.values())) for result in (few, more)] == [[3, 3], [16, 4]]
    assert set(few.records) < set(more.records)
    assert [line["reason"] for line in few.ledger] == ["over_limit"] * 34
    assert few.classes == more.classes


def test_lists_of_ids(tmp_path):
    source = numbered_coco(tmp_path / "source", 5)
    for name in ("0.jpg", "3.jpg"):  # which no one wants, so they are no fault
        (source / name).unlink()
    only = put(tmp_path / "only.txt", "\ufeff1\r\n\r\n 2 \r\n3\r\nid\r\n")
    exclude = put(tmp_path / "exclude.txt", "3".encode("utf-16"))

    result = Result(source, only=only, exclude=exclude, max_dropped=0)

    assert result.ids == {"train": ["1", "2"]}
    assert result.reasons == {key: [f"dropped_image {'excluded' if key == '3' else 'not_chosen'}"] for key in "034"}
    assert result.warnings == "--only lists 1 ids that match no image: id."


def test_the_allowance_is_a_share_of_the_images_that_are_wanted(tmp_path):
    source = numbered_coco(tmp_path / "source", 10)
    (source / "0.jpg").unlink()
    with pytest.raises(TooManyDroppedError, match="1 of 2 images"):
        Result(source, only=put(tmp_path / "only.txt", "0\n1"), max_dropped="20%")


def test_small_images_go_by_their_stated_or_their_real_size(tmp_path):
    sizes = {1: (60, 40), 2: (60, 39), 3: (40, 60), 4: (39, 60)}
    images = [image_entry(key, width=w * (key < 3), height=h * (key < 3)) for key, (w, h) in sizes.items()]
    source = coco(tmp_path / "source", images, files={f"{key}.jpg": encoded(picture(sizes[key])) for key in sizes})

    result = Result(source, min_size=40, max_dropped=0)

    assert result.reasons == {"2": ["dropped_image too_small"], "4": ["dropped_image too_small"]}


def test_small_boxes_go_by_their_stored_size(tmp_path):
    entries = [
        annotation(1, bbox=[0.1, 0.1, 8, 30]),
        annotation(1, bbox=[0, 0, 30, 7]),
        annotation(2, bbox=[0, 0, 7, 7]),
    ]
    source = coco(tmp_path / "source", [image_entry(1), image_entry(2)], entries)

    result = Result(source, min_box=4, resize="longest", size=30, drop_empty=True)

    assert result.only.boxes.round().tolist() == [[0, 0, 4, 15]]
    assert result.reasons == {
        "1": ["dropped_object box_too_small"],
        "2": ["dropped_object box_too_small", "dropped_image no_objects"],
    }


def test_long_captions_go_and_so_does_an_image_with_nothing_else(tmp_path):
    texts = [(1, "two words"), (1, "now three words"), (2, "also three words")]
    entries = [{"id": number, "image_id": key, "caption": text} for number, (key, text) in enumerate(texts)]

    result = Result(coco(tmp_path / "source", [image_entry(1), image_entry(2)], entries), max_words=2, max_dropped=0)

    assert (result.only.captions, len(result.only.tokens)) == (["two words"], 1)
    assert result.reasons["2"] == ["repaired caption_too_long", "dropped_image captions_too_long"]
    assert "three" not in (result.path / "vocab.json").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limit": 0}, "--limit can't be 0"),
        ({"limit": "0%"}, "above 0%"),
        ({"rename": "cat"}, "OLD=NEW"),
        ({"rename": ["a=b", "a=c"]}, "two new names"),
        ({"stratify": True}, "--holdout val=0.2"),
        ({"only": "absent.txt"}, "does not exist"),
    ],
)
def test_bad_settings(tmp_path, sample, settings, message):
    with pytest.raises(InputError, match=message):
        convert(sample, tmp_path / "out", workers=1, **settings)
