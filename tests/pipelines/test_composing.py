"""The transforms in a user's own pipeline."""

import re
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from beam_pipelines import conversion
from shardwright import Job, open_dataset
from tests.making import Result, checksums, put

RECIPES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)


def test_the_documented_recipes(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes").symlink_to(sample)
    for recipe in RECIPES:
        exec(recipe, {})

    everything, busy = open_dataset("out", "train"), open_dataset("busy", "train")
    assert sorted(record.id for record in busy) == sorted(record.id for record in everything if len(record.boxes) > 2)
    assert 0 < len(busy) < len(everything)
    [means] = tmp_path.glob("brightness-*")
    mean = sum(record.pixels.mean() for record in everything) / len(everything)
    assert f"train,{mean:.1f}" in means.read_text().split()
    [own] = open_dataset("own")
    assert (own.boxes.tolist(), own.labels.tolist(), own.captions) == ([[10, 20, 90, 80]], [1], ["A kite."])


def test_bundles_may_be_run_twice_and_counts_reach_beam_metrics(sample, tmp_path):
    expected = checksums(Result(sample, tmp_path / "once", shards=2).path)
    job = Job.of(sample, tmp_path / "twice", shards=2)
    pipeline = beam.Pipeline(FnApiRunner(bundle_repeat=1))
    conversion.build(job, pipeline)
    result = pipeline.run()

    counters = result.metrics().query(MetricsFilter().with_namespace("shardwright"))["counters"]
    counts = {counter.key.metric.name: counter.committed for counter in counters}
    assert (counts["images_written"], counts["objects_written"], counts["images_dropped"]) == (40, 82, 0)
    assert counts.get("shards_written", 0) + counts.get("shards_reused", 0) == 8
    assert checksums(tmp_path / "twice") == expected


def test_a_config_file_is_overridden_by_arguments(sample, tmp_path):
    config = put(
        tmp_path / "c.toml", 'preset = "captions"\nsize = "48x32"\nsplit = ["val"]\ndrop-empty = true\nseed = 4'
    )
    result = Result(sample, tmp_path / "out", config=config, seed=5)

    assert {record.image.size for record in result.splits["val"]} == {(48, 32)}
    assert [result.manifest["settings"][name] for name in ("seed", "drop_empty")] == [5, True]
    assert result.manifest["normalization"]["mean"] == pytest.approx([0.485, 0.456, 0.406])
