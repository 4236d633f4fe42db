"""Complete the pipeline options for a cluster, whose workers get the running shardwright as a wheel.

An installed package has no sources to build from, so the wheel is made of what Python has imported.
"""

import base64
import contextlib
import hashlib
import importlib
import logging
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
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
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from beam_pipelines.runtime import logs
from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.settings.prediction import PredictionSettings

_PACKAGES = ("shardwright", "beam_pipelines", "transforms_lib")
GPU = "gpu"  # as if an extra, for the builds that can use one
_GPU_BUILDS = {"onnxruntime": ("onnxruntime-gpu", {"cuda", "cudnn"})}  # with the extras that bring its libraries
_WHEEL_HEADER = "Wheel-Version: 1.0\nGenerator: shardwright\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
S = TypeVar("S", bound=PredictionSettings)

# A cluster shares its files through an object store.
_STORE_EXTRAS = ("gcp", "aws")


def write_wheel(folder: Path, extras: Iterable[str]) -> Path:
    """The wheel requires `extras` outright, since Beam's workers install it by its file name alone."""
    installed = metadata.distribution("shardwright")
    stem = f"shardwright-{installed.version}"
    files = dict(_package_files()) | {
        f"{stem}.dist-info/METADATA": _metadata(installed, extras).encode(),
        f"{stem}.dist-info/WHEEL": _WHEEL_HEADER.encode(),
        f"{stem}.dist-info/entry_points.txt": (installed.read_text("entry_points.txt") or "").encode(),
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = ("".join(map(_record_line, files, files.values())) + f"{record},,\n").encode()
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in map(importlib.import_module, _PACKAGES):
        folder = Path(package.__path__[0])
        for file in sorted(folder.rglob("*")):
            name = file.relative_to(folder.parent)
            if file.is_file() and "__pycache__" not in name.parts:
                yield name.as_posix(), file.read_bytes()


def _metadata(installed: metadata.Distribution, extras: Iterable[str]) -> str:
    lines = ["Metadata-Version: 2.1", "Name: shardwright", f"Version: {installed.version}"]
    extras = ("", *extras)
    for requirement in map(_pinned, _requirements(installed, extras)):
        if GPU in extras and requirement.name in _GPU_BUILDS:
            requirement.name, requirement.extras = _GPU_BUILDS[requirement.name]
        lines.append(f"Requires-Dist: {requirement}")
    return "\n".join(lines) + "\n"


def _requirements(installed: metadata.Distribution, extras: tuple[str, ...]) -> Iterator[Requirement]:
    for requirement in map(Requirement, installed.requires or ()):
        marker, requirement.marker = requirement.marker, None
        if any(marker.evaluate({"extra": extra}) for extra in extras) if marker else "" in extras:
            is_own_extra = requirement.name == "shardwright"
            yield from _requirements(installed, tuple(sorted(requirement.extras))) if is_own_extra else [requirement]


def _pinned(requirement: Requirement) -> Requirement:
    """Workers get this machine's versions: another codec would write other bytes than a local run."""
    here = next(iter(metadata.distributions(name=requirement.name)), None)
    if here:  # an extra may be wanted on the workers alone
        requirement.specifier = SpecifierSet(f"=={Version(here.version).public}")
    return requirement


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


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
    return (extra, GPU) if device and device.startswith("cuda") else (extra,)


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
