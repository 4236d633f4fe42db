"""The conversion: plan, then write."""

import contextlib
import dataclasses
import functools
from typing import Any

import apache_beam as beam

from beam_pipelines.runtime import runners
from beam_pipelines.stages.committing import Commit
from beam_pipelines.stages.planning import PlanShards
from beam_pipelines.stages.reading import ReadSamples
from beam_pipelines.stages.writing import WriteShards
from transforms_lib import storage
from transforms_lib.converting.commit import unpacked_in
from transforms_lib.converting.job import Job
from transforms_lib.converting.locking import locked
from transforms_lib.converting.output import refuse_unfit
from transforms_lib.converting.summary import Summary
from transforms_lib.shards.manifest import STATE


def build(job: Job, pipeline: beam.Pipeline) -> beam.PCollection:
    reading = dataclasses.replace(job.settings, holdout=())  # which PlanShards carves out
    read = ReadSamples(job.source, reading, recorded_format=job.recorded_format, scratch=unpacked_in(job.output))
    source = pipeline | "ReadSamples" >> read
    return source.samples | PlanShards(job, source.catalog) | WriteShards(job) | Commit(job)


def convert(
    source: storage.PathLike,
    output: storage.PathLike,
    *,
    pipeline_options: runners.Options = None,
    wait: bool = True,
    **settings: Any,
) -> Summary:
    """Convert a dataset, and return what `shardwright convert --json` prints.

    `settings` are the command's flags by name, such as `resize="letterbox", size=256, drop_empty=True`.
    Raises InputError, TooManyDroppedError or another ShardwrightError.
    """
    job = Job.of(source, output, **settings)
    options = runners.parse_options(pipeline_options)
    writes = not job.settings.dry_run
    with contextlib.ExitStack() as stack:
        if writes:
            refuse_unfit(job)
        if writes and wait and not storage.scheme(job.output):
            job = dataclasses.replace(job, has_lock=stack.enter_context(locked(job.output)))
        if job.has_lock:  # the commit does this too, but a run may fail before it
            stack.callback(storage.clear, unpacked_in(job.output))
        state_folder = storage.join(job.output, STATE) if writes else None
        return runners.run(
            functools.partial(build, job),
            options,
            state_folder=state_folder,
            workers=job.settings.workers,
            wait=wait,
            extras=["tokenizers"] if job.subwords else [],
        )
