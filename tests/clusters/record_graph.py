"""Runs `shardwright ARGS`, and keeps in FILE the job graph that a Dataflow dry run would throw away."""

import sys
from pathlib import Path

from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

from beam_pipelines import cli

file = Path(sys.argv.pop(1))
run_pipeline = DataflowRunner.run_pipeline


def run_and_record(*args, **kwargs):
    result = run_pipeline(*args, **kwargs)
    file.write_bytes(result.job.proto_pipeline.SerializeToString())
    return result


DataflowRunner.run_pipeline = run_and_record
cli.main()
