"""Real datasets of every format, as they are published. Each converts with no flags."""

import collections
import json

import numpy as np
import pytest

from tests.making import Result, checksums

FORMATS = {
    "coco": ["coco-panoptic"],
    "voc": ["yolo-darknet-obj"],
    "yolo": ["large-aerial", *(f"yolo-{kind}" for kind in "darknet obb pose roboflow segments ultralytics".split())],  # noqa: SIM905
    "labelme": ["labelme", "labelme-boxes", "labelme-embedded", "labelme-primitives"],
    "cvat": ["cvat"],
    "label-studio": ["label-studio"],
    "via": ["via"],
    "karpathy": ["karpathy"],
    "table": [
        *("csv-openimages", "csv-tfod", "flickr8k-csv", "flickr8k-token"),
        *("hf-imagefolder-csv", "hf-imagefolder-jsonl"),
    ],
    "masks": ["masks-binary", "masks-palette"],
    "pairs": ["sidecar-captions"],
}
LEFT_OUT = {"labelme": {"__ignore__": 2}, "labelme-primitives": {"point": 1}}


@pytest.mark.parametrize(("format", "name"), [(format, name) for format, names in FORMATS.items() for name in names])
def test_the_counts_and_the_first_label(data, tmp_path, format, name):
    expected = json.loads((data / "formats/expected.json").read_text())[name]
    result = Result(data / "formats" / name, tmp_path / "out", format="webdataset")
    records = [record for records in result.splits.values() for record in records]

    assert result.summary["source_format"] == format
    assert {split: len(own) for split, own in result.splits.items() if own} == (
        expected["splits"] or {"train": expected["images"]}
    )
    assert sum(len(record.captions) for record in records) == expected["captions"]
    names = collections.Counter(item.name for record in records for item in record.annotation.objects)
    assert names + collections.Counter(LEFT_OUT.get(name)) == expected.get("objects_per_class", {})

    first = expected["first"]
    record = next(each for each in records if first["file"].endswith(each.annotation.file_name.rpartition("/")[2]))
    assert list(record.image.size) == first["size"]
    if "box_xyxy" in first:
        boxes = [item.box for item in record.annotation.objects if item.name == first["label"]]
        assert pytest.approx(first["box_xyxy"], abs=0.6) in boxes
    elif "caption" in first:
        assert record.captions[0].strip() == first["caption"]
    else:
        assert np.unique(record.class_mask, return_counts=True)[1].tolist() == list(first["mask_pixels"].values())


@pytest.mark.parametrize("name", ["yolo-darknet", "csv-tfod", "masks-palette"])
def test_shares_write_the_same_bytes_and_all_is_reused(data, tmp_path, as_on_a_cluster, name):
    source, settings = data / "formats" / name, {"resize": "longest", "size": 64, "fields": "all"}
    first = Result(source, tmp_path / "first", **settings)
    assert Result(source, tmp_path / "next", reuse=first.path, **settings).summary["shards_written"] == 0
    as_on_a_cluster()
    assert checksums(Result(source, tmp_path / "shared", **settings).path) == checksums(first.path)
