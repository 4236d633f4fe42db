"""The dry run's forecasts, and a job in one file."""

import json

import pytest

from beam_pipelines import cli
from shardwright import InputError, convert
from tests.making import Result, checksums, numbered_coco, put
from transforms_lib.settings.config import Config


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("coco", {"format": "tfrecord"}),
        ("coco", {"resize": "letterbox", "size": 96, "quality": 60, "masks": True, "split": "val2017"}),
        ("voc/VOCdevkit", {"encoding": "png", "resize": "longest", "size": 128, "format": "parquet"}),
        ("formats/hf-parquet", {"resize": "stretch", "size": 300, "quality": 50}),
    ],
)
def test_the_estimate_is_within_a_quarter(tmp_path, data, source, settings):
    output = tmp_path / "out"
    estimate = convert(data / source, output, dry_run=True, workers=1, **settings)["estimated_bytes"]
    assert not output.exists()

    convert(data / source, output, workers=1, **settings)

    assert estimate == pytest.approx(sum((output / name).stat().st_size for name in checksums(output)), rel=0.25)


def test_annotations_alone_give_an_estimate_by_their_sizes(tmp_path, data):
    file = put(tmp_path / "labels/a.json", (data / "coco/annotations/instances_val2017.json").read_bytes())

    summary = convert(file, tmp_path / "out", dry_run=True, format="webdataset", workers=1)

    assert summary["estimated_bytes"] == pytest.approx(
        sum(p.stat().st_size for p in data.glob("coco/val*/*")), rel=0.25
    )


def test_a_dry_run_foresees_what_is_reused_and_left_out(tmp_path):
    old = Result(numbered_coco(tmp_path / "source", 12), shards=4, dedupe="exact")
    source = numbered_coco(tmp_path / "source", 14)
    settings = {"reuse": old.path, "exclude": put(tmp_path / "ids.txt", "3"), "dedupe": "exact", "workers": 1}

    foreseen = convert(source, tmp_path / "new", dry_run=True, **settings)
    assert not (tmp_path / "new").exists()
    done = convert(source, tmp_path / "new", **settings)

    assert foreseen["shards_reused"] == done["shards_reused"] == 6
    assert foreseen["ledger"] == done["ledger"] != []
    assert convert(source, tmp_path / "other", dry_run=True, quality=9, **settings)["shards_reused"] == 0


def test_a_job_is_one_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        numbered_coco(tmp_path / name, 2)
    lines = 'source = ["a", "b"]', 'output = "out"', "workers = 1", 'rename = { cat = "lion" }'
    put(tmp_path / "job.toml", "\n".join([*lines, 'pipeline-options = ["--runner=DirectRunner"]']))
    put(tmp_path / "bad.toml", "\n".join([*lines, "[pipeline-options]", 'runner = "NoSuchRunner"']))

    assert cli.run(["convert", "--config", "job.toml"]) == 0
    assert "lion: a/cat, b/cat" in capsys.readouterr().out
    assert cli.run(["convert", "--config", "bad.toml", "dated", "--json", "--", "--runner=DirectRunner"]) == 0
    assert json.loads(capsys.readouterr().out)["output"] == str(tmp_path / "dated")
    assert checksums(tmp_path / "dated") == checksums(tmp_path / "out")
    with pytest.raises(InputError, match="NoSuchRunner"):
        convert(config="bad.toml")
    assert cli.run(["convert", "a"]) == 2


def test_pipeline_options_may_be_a_table(tmp_path):
    file = put(tmp_path / "job.toml", '[pipeline_options]\nnum_workers = 4\nupdate = true\nexperiments = ["a", "b"]')

    assert Config.read(file).pipeline_options == ("--num_workers=4", "--update", "--experiments=a", "--experiments=b")
    with pytest.raises(InputError, match="must be text"):
        Config.read(put(file, "output = 3"))


def test_the_help_starts_with_five_options(capsys):
    assert cli.run(["convert", "--help"]) == 0

    first = capsys.readouterr().out.split("matter first:\n")[1].split("\n\n")[0]
    assert [line.split()[0] for line in first.splitlines() if line.startswith("  --")] == [
        *("--resize", "--size", "--format", "--holdout", "--dry-run")
    ]
