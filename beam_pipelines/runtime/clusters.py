"""Completes pipeline options so that a cluster's workers get shardwright, and can reach a job's files."""

import contextlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    SparkRunnerOptions,
    StandardOptions,
    WorkerOptions,
)
from apache_beam.runners.portability.flink_runner import MAGIC_HOST_NAMES as LOCAL_FLINK_MASTERS

from beam_pipelines.runtime import logs
from beam_pipelines.runtime.worker_package import GPU, write_wheel
from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.settings.prediction import PredictionSettings

S = TypeVar("S", bound=PredictionSettings)

# A cluster shares its files through an object store.
_STORE_EXTRAS = ("gcp", "aws")


@contextlib.contextmanager
def prepared(options: PipelineOptions, extras: Iterable[str] = ()) -> Iterator[None]:
    """Complete `options` in place. Build, submit and await the pipeline inside the block.

    `extras` names the extras of shardwright that the workers need, such as "torch".
    """
    with logs.quiet_about_clusters(), contextlib.ExitStack() as stack:
        if _workers_are_containers(options) and not _user_supplies_code(options):
            stack.enter_context(_with_package(options.view_as(SetupOptions), extras))
        yield


def is_dataflow(options: PipelineOptions) -> bool:
    return "dataflow" in _runner(options)


def with_device(settings: S, options: PipelineOptions) -> S:
    """Dataflow bills for the GPU of a hint, used or not, so there the lack of one is an error."""
    return settings.with_defaults(device="cuda") if is_dataflow(options) else settings


def extras_for(extra: str, device: str | None) -> tuple[str, ...]:
    return (extra, GPU) if device and device != "cpu" else (extra,)


def refuse_local_paths(options: PipelineOptions, paths: Iterable[str | None]) -> None:
    """Dataflow's workers would find no input there, or would write to disks that go when the job ends."""
    local = [path for path in dict.fromkeys(paths) if path and not storage.scheme(path)]
    if not (local and is_dataflow(options)):
        return
    problem = f"Dataflow's workers can't reach this machine's files: {', '.join(local)}. Give gs:// or s3:// paths."
    if not options.get_all_options(drop_default=True).get("dry_run"):
        raise InputError(problem)
    logging.getLogger(__name__).warning(problem)


def _runner(options: PipelineOptions) -> str:
    return (options.view_as(StandardOptions).runner or "direct").lower()


@contextlib.contextmanager
def _with_package(setup: SetupOptions, extras: Iterable[str]) -> Iterator[None]:
    given = setup.extra_packages
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        wheel = write_wheel(Path(folder), (*_STORE_EXTRAS, *extras))
        setup.extra_packages = [str(wheel), *(given or ())]  # first, since the user's may depend on it
        try:
            yield
        finally:
            setup.extra_packages = given


def refuse_leaving(options: PipelineOptions) -> None:
    """For --no-wait: a job can be left only if no part of it runs in this process."""
    if _environment(options) == "LOOPBACK":
        raise InputError(
            "--no-wait would strand the job, since its workers are loopback ones, which run in this process. "
            "Leave it out, or give the job other workers with --environment_type."
        )


def _environment(options: PipelineOptions) -> str:
    """The kind of workers, which each runner chooses in its own way where the options name none."""
    runner, portable = _runner(options), options.view_as(PortableOptions)
    if is_dataflow(options):
        return "DOCKER"
    if portable.environment_type:
        return portable.environment_type
    is_here = (
        ("flink" in runner and options.view_as(FlinkRunnerOptions).flink_master in LOCAL_FLINK_MASTERS)
        or ("spark" in runner and options.view_as(SparkRunnerOptions).spark_master_url.startswith("local"))
        or "prism" in runner
    )
    return "LOOPBACK" if is_here and not portable.output_executable_path else "DOCKER"


def _workers_are_containers(options: PipelineOptions) -> bool:
    """Beam's containers install what a job stages. Its other workers use a Python that is already there."""
    is_portable = any(name in _runner(options) for name in ("dataflow", "flink", "spark", "prism", "portable"))
    is_named = bool(options.view_as(PortableOptions).environment_type)
    return (is_portable or is_named) and _environment(options) in ("DOCKER", "EXTERNAL")


def _user_supplies_code(options: PipelineOptions) -> bool:
    setup, portable = options.view_as(SetupOptions), options.view_as(PortableOptions)
    in_docker = portable.environment_type in (None, "DOCKER")
    return bool(
        options.view_as(WorkerOptions).sdk_container_image
        or (in_docker and portable.environment_config)
        or portable.lookup_environment_option("docker_container_image")
        or setup.setup_file
        or setup.requirements_file
        or any(Path(package).name.startswith("shardwright-") for package in setup.extra_packages or ())
    )
