"""Datasets from Samples that a test builds itself."""

import json

import apache_beam as beam

from shardwright import Commit, Job, PlanShards, Sample, WriteShards, pipeline
from tests.making import encoded, picture, put
from transforms_lib import storage


def sample_of(folder, image_id, content=None, split="train", **attributes):
    path = folder / "images" / f"{image_id}.jpg"
    if not path.exists():
        put(path, content or encoded(picture(seed=list(image_id.encode()))))
    return Sample(split, image_id, path.name, storage.stat(str(path)), **attributes)


def write(samples, output, workers=1, **settings):
    """What `convert` would return."""
    job, result = Job.of(None, output, **settings), output.with_suffix(".summary")
    with pipeline(workers=workers) as root:
        made = root | beam.Create([None]) | beam.FlatMap(lambda _: samples)
        made | PlanShards(job) | WriteShards(job) | Commit(job) | beam.Map(lambda s: result.write_text(json.dumps(s)))
    return json.loads(result.read_text())


def ledger_of(output):
    return [json.loads(line) for line in (output / "ledger.jsonl").read_text().splitlines()]
