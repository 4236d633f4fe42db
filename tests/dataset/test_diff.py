import json

import pytest
from PIL import Image

from beam_pipelines import cli
from shardwright import diff
from tests.making import Result, annotation, coco, encoded, image_entry, picture


def source(folder, keys, categories, captions=()):
    entries = [
        annotation(key, category_id=categories["dog" if key == 3 and "dog" in categories else "cat"]) for key in keys
    ]
    entries += [{"id": key, "image_id": key, "caption": dict(captions).get(key, "a cat")} for key in keys]
    files = {f"{key}.jpg": encoded(picture(seed=key)) for key in keys}
    return coco(
        folder, list(map(image_entry, keys)), entries, [{"id": n, "name": c} for c, n in categories.items()], files
    )


def test_records_are_compared_by_text_and_names(tmp_path, monkeypatch, capsys):
    old = Result(source(tmp_path / "old", [1, 2, 3, 4, 5, 6], {"cat": 1}))
    newer = source(
        tmp_path / "new", [2, 3, 4, 5, 6, 7, 8], {"dog": 1, "cat": 2}, {4: "the the the the the the the cat"}
    )
    (newer / "5.jpg").write_bytes(encoded(picture(seed=99)))
    new = Result(newer, seed=1)
    monkeypatch.setattr(Image, "open", None)

    found = diff(old.path, new.path, ids=True, pipeline_options=["--direct_num_workers=1"])

    assert old.records["2"].tokens != new.records["2"].tokens
    assert found["splits"] == {"train": {"added": 2, "removed": 1, "changed": 3, "unchanged": 2}}
    assert [ids["train"] for ids in found["ids"].values()] == [["7", "8"], ["1"], ["3", "4", "5"]]
    assert found["changed_in"] == {"captions": 1, "image": 1, "objects": 1}
    assert found["classes"] == {"added": ["dog"], "removed": [], "renumbered": ["cat"]}
    assert found["settings"] == {"seed": {"old": 0, "new": 1}}
    assert cli.run(["diff", str(old.path), str(new.path), "--ids"]) == 0
    assert {"--seed was 0 and is 1", "removed train 1"} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("formats", [("tfrecord", "parquet"), ("webdataset", "webdataset")])
def test_the_format_is_no_change(data, converted, formats):
    settings = {"resize": "letterbox", "size": 100, "masks": True, "limit": 6, "fields": "all"}

    found = diff(*(converted(data / "coco", format=name, **settings) for name in formats))

    assert [found[kind] for kind in ("added", "removed", "changed", "unchanged")] == [0, 0, 0, 12]


def test_an_image_that_changes_split_is_removed_and_added(sample, converted, capsys):
    assert cli.run(["diff", str(converted(sample)), str(converted(sample, holdout="dev=0.25")), "--json"]) == 0

    found = json.loads(capsys.readouterr().out)
    assert 0 < found["moved"] == found["splits"]["dev"]["added"] == found["splits"]["train"]["removed"]
    assert cli.run(["diff", str(sample), str(sample)]) == 2
