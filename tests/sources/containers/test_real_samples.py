import collections
import json

import pyarrow.parquet as pq
import pytest

from tests.making import Result
from tests.sources.containers.writers import content_id

SAMPLES = {
    "webdataset-captions": ("webdataset", "00000/0"),
    "webdataset-classes": ("webdataset", "sample/10"),
    "tfrecord-roboflow": ("tfrecord", None),
    "hf-parquet": ("parquet", None),
    "yolo-ultralytics-zip": ("yolo", None),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_published_sample_converts_with_no_flags(data, tmp_path, name):
    expected = json.loads((data / "formats" / "expected.json").read_text())[name]
    source_format, first_id = SAMPLES[name]

    result = Result(data / "formats" / name, tmp_path / "out")

    stored = [record.annotation for records in result.splits.values() for record in records]
    assert result.manifest["source_format"] == source_format
    assert {split: len(ids) for split, ids in result.ids.items()} == (
        expected["splits"] or {"train": expected["images"]}
    )
    assert sum(len(about.captions) for about in stored) == expected["captions"]
    assert collections.Counter(item.name for about in stored for item in about.objects) == expected.get(
        "objects_per_class", {}
    )
    assert collections.Counter(about.name for about in stored if about.name) == expected.get("images_per_class", {})
    assert "may be labels" not in result.warnings
    if expected["class_names"]:
        assert [name for _, _, name in result.classes] == expected["class_names"]
    first = expected["first"]
    if source_format == "parquet":
        cell = pq.read_table(next((data / "formats" / name).rglob("train-*.parquet")))["image"][0].as_py()
        first_id = content_id(cell["bytes"])
    about = (
        result.records[first_id].annotation
        if first_id
        else next(a for a in stored if first["file"].endswith(a.file_name))
    )
    assert [about.width, about.height] == first["size"]
    if "box_xyxy" in first:
        assert (about.objects[0].name, about.objects[0].box) == (
            first["label"],
            pytest.approx(first["box_xyxy"], abs=0.01),
        )
    elif "caption" in first:
        assert about.captions == [first["caption"]]
    else:
        assert (about.label, about.file_name) == (first["label"], first["file"])
