"""The conversion: plan, then write."""

import contextlib
import dataclasses
import functools
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import PCollection

from beam_pipelines.runtime import clusters, runners
from beam_pipelines.stages.planning import PlanBatches
from beam_pipelines.stages.reading import ReadBatches
from beam_pipelines.stages.writing import Commit, WriteShards
from transforms_lib import storage
from transforms_lib.conversion.commit.claim import refuse_unfit
from transforms_lib.conversion.commit.summary import Summary
from transforms_lib.conversion.commit.swap import looking_at
from transforms_lib.conversion.job import Job, unpacked_in
from transforms_lib.parallel import workers
from transforms_lib.prediction.models import open_model
from transforms_lib.selection.merge import Sources, source_paths
from transforms_lib.settings.config import Config
from transforms_lib.settings.conversion import Settings
from transforms_lib.storage.output_folder import STATE, delete_drafts


def build(job: Job, pipeline: beam.Pipeline) -> PCollection[Summary]:
    scratch = None if job.settings.dry_run else unpacked_in(job.output)
    read = ReadBatches(
        job.source, job.settings, earlier=job.earlier.decisions if job.earlier else None, scratch=scratch
    )
    batches, catalog = pipeline | "Read" >> read
    return batches | "Plan" >> PlanBatches(job, catalog) | WriteShards(job) | Commit(job)


def _extras(job: Job, options: PipelineOptions) -> list[str]:
    """Those of shardwright that a cluster's workers need."""
    extras = ["tokenizers"] if job.subwords else []
    if job.models.embed is not None:
        device = clusters.with_device(job.placement, options).device
        extras += clusters.extras_for(open_model(job.models.embed).extra, device)
    return extras


def _connect_workers(paths: list[str]) -> None:
    """Any that have been started, while this process makes its first requests."""
    pool, by_store = workers.current(), {storage.scheme(path): path for path in paths if storage.scheme(path)}
    for path in [*by_store.values()] * pool.count if pool.count > 1 else ():
        pool.submit(storage.connect, path)


def convert(
    source: Sources | None = None,
    output: storage.PathLike | None = None,
    *,
    pipeline_options: runners.Options = None,
    wait: bool = True,
    **settings: Any,
) -> Summary:
    """Convert a dataset, or merge a list of them, and return what `shardwright convert --json` prints.

    `settings` are the command's flags by name, such as `resize="letterbox", size=256, drop_empty=True`.
    A `config` file gives the source, the output and the pipeline options where the call does not.
    Raises InputError, TooManyDroppedError or another ShardwrightError.
    """
    config = Config.read(settings.get("config"))
    source, output = config.completed(source, output)
    if settings.get("update") or config.settings.get("update"):
        from transforms_lib.editing.update import update

        return update(source, output, Settings.of(**settings))
    _connect_workers([*source_paths(source), storage.absolute(output)])
    with looking_at(storage.absolute(output)):
        job = Job.of(source, output, **settings)
    if not isinstance(pipeline_options, PipelineOptions):
        pipeline_options = [*config.pipeline_options, *(pipeline_options or ())]
    options = runners.parse_options(pipeline_options)
    writes = not job.settings.dry_run
    with contextlib.ExitStack() as stack:
        if writes:
            refuse_unfit(job)
        job = dataclasses.replace(job, has_lock=stack.enter_context(job.folder.locked(writes and wait)))
        if job.has_lock:  # the commit does this too, but a run may fail before it
            stack.callback(storage.clear, unpacked_in(job.output))
            stack.callback(delete_drafts, job.output)
        state_folder = storage.join(job.output, STATE) if writes else None
        return runners.run(
            functools.partial(build, job),
            options,
            state_folder=state_folder,
            workers=job.settings.workers,
            wait=wait,
            extras=_extras(job, options),
        )
