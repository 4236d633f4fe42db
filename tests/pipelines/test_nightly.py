import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardwright import InputError, convert, open_dataset
from tests.making import Result, checksums, numbered_coco, put, voc, voc_object, voc_xml
from transforms_lib import storage


def night(source, folder, day):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "TODAY": day}
    command = [Path(__file__).parents[2] / "examples/nightly.sh", source, folder, "--workers", "1"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_the_cron_example_over_two_nights(tmp_path):
    source, folder = tmp_path / "my photos", tmp_path / "shards"
    assert "this is a full run" in night(numbered_coco(source, 5), folder, "2026-01-31").stderr
    assert "2 shards written and 2 reused" in night(numbered_coco(source, 6), folder, "2026-02-02").stdout
    assert len(open_dataset(folder / "latest")) == 6


def test_the_cron_example_in_a_store(tmp_path, bucket):
    for day in ("2026-01-30", "2026-01-31"):
        convert(numbered_coco(tmp_path, 5), f"{bucket}/{day}", reuse=bucket, workers=1)
    storage.write(f"{bucket}/2026-02-01/ledger.jsonl", b"")
    storage.write(f"{bucket}/2026-01-31.log", b"")

    assert "2 shards written and 2 reused" in night(numbered_coco(tmp_path, 6), bucket, "2026-02-02").stdout
    assert open_dataset(f"{bucket}/2026-02-02").manifest.parent == f"{bucket}/2026-01-31"


def test_reuse_takes_the_newest_whole_dataset_of_a_folder(tmp_path):
    source, folder = numbered_coco(tmp_path / "source", 2), tmp_path / "shards"
    first = Result(source, folder / "v9", reuse=folder)
    assert "full run" in first.warnings and "parent" not in first.manifest
    for name in ("v10", "v11", "v12", "scratch"):
        shutil.copytree(first.path, folder / name)
    (folder / "v11/tfrecord/train-00000-of-00001.tfrecord").unlink()
    (folder / "v12/manifest.json").unlink()
    put(folder / "v13/manifest.json", "someone else's")
    (folder / "latest").symlink_to("v9")

    new = Result(source, folder / "v14", reuse=folder)

    assert new.manifest["parent"] == new.summary["parent"] == str(folder / "v10")
    assert new.summary["shards_written"] == 0
    with pytest.raises(InputError, match="OUTPUT must lie elsewhere"):
        Result(source, folder / "v9/inside", reuse=folder / "v9")


def test_a_repeated_command_keeps_its_parent(tmp_path):
    """Each night has one more class, so a later night would give an earlier one other classes."""
    folder, names = tmp_path / "shards", ["zebra", "dog", "ant"]

    def run(day):
        xmls = {name: voc_xml(voc_object(name), file_name=f"{name}.jpg") for name in names[:day]}
        source = tmp_path / f"source{day}"
        return Result(source if source.exists() else voc(source, xmls), folder / str(day), reuse=folder)

    expected = {day: checksums(run(day).path) for day in (1, 2, 3)}
    for day in (1, 2):
        assert run(day).summary["shards_written"] == 0 and checksums(folder / str(day)) == expected[day]
    shutil.rmtree(folder / "1")
    assert run(2).classes == [(1, 0, "zebra"), (2, 1, "dog")] and checksums(folder / "2") == expected[2]
