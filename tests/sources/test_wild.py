"""Real exports of annotation tools, each with no option."""

import pytest

from shardwright import convert
from tests.making import Result


@pytest.mark.parametrize(
    ("name", "images", "objects", "reasons", "without_index"),
    [
        ("roboflow_chess", 6, 50, [], [0]),
        ("cvat_coco", 8, 17, [], []),
        ("label_studio_supplies", 11, 11, [], []),
        ("labelme2coco", 3, 12, [], [0]),
        ("labelimg_raccoon", 8, 10, [], []),
        ("labelimg_flat_cards", 7, 17, [], []),
        ("bccd", 8, 127, ["empty_box"] * 2, []),
    ],
)
def test_it_converts(data, tmp_path, name, images, objects, reasons, without_index):
    result = Result(data / "wild" / name, tmp_path)

    assert (len(result.records), sum(len(record.boxes) for record in result.records.values())) == (images, objects)
    assert [line["reason"] for line in result.ledger if line["action"] != "repaired"] == reasons
    assert [label for label, index, _ in result.classes if index is None] == without_index


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("wild/lvis", {"val": (100, 977)}),
        ("voc/annotations_only", {"train": (148, 409), "val": (159, 434)}),
    ],
)
def test_a_dry_run_needs_no_image_and_writes_nothing(data, tmp_path, name, splits):
    summary = convert(data / name, tmp_path / "out", dry_run=True)

    assert summary["splits"] == {name: {"read": read, "objects": objects} for name, (read, objects) in splits.items()}
    assert not (tmp_path / "out").exists()
