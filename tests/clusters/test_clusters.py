import email
import logging
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, SetupOptions, StandardOptions
from apache_beam.runners import create_runner
from packaging.requirements import Requirement

from beam_pipelines.runtime import clusters, runners
from beam_pipelines.runtime.clusters import write_wheel
from beam_pipelines.runtime.outcome import innermost_cause
from shardwright import InputError, evaluate
from tests.making import put
from transforms_lib import storage

DATAFLOW = "--runner=DataflowRunner"
FLINK_CLUSTER = "--runner=FlinkRunner --flink_master=localhost:8081"


def packages_staged(flags):
    options = PipelineOptions(flags.split())
    with clusters.prepared(options):
        return [Path(package).name.split("-")[0] for package in options.view_as(SetupOptions).extra_packages or ()]


def requirements_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [name] = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        lines = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    return [Requirement(line) for line in lines]


@pytest.mark.parametrize(
    "flags",
    [
        DATAFLOW,
        "--runner=dataflow",
        FLINK_CLUSTER,
        f"{FLINK_CLUSTER} --environment_type=EXTERNAL --environment_config=localhost:50000",
        "--runner=PortableRunner --job_endpoint=localhost:8099",
    ],
)
def test_beams_containers_get_the_package(flags):
    assert packages_staged(flags) == ["shardwright"]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--runner=FlinkRunner",
        f"{FLINK_CLUSTER} --environment_type=LOOPBACK",
        f"{FLINK_CLUSTER} --environment_type=PROCESS",
        f"{FLINK_CLUSTER} --environment_type=DOCKER --environment_config=my/worker",
        f"{FLINK_CLUSTER} --environment_type=DOCKER --environment_option=docker_container_image=my/worker",
        f"{FLINK_CLUSTER} --environment_type=EXTERNAL --environment_config=localhost:50000 --sdk_container_image=my/w",
        f"{DATAFLOW} --sdk_container_image=my/worker",
        f"{DATAFLOW} --setup_file=/src/setup.py",
        f"{DATAFLOW} --requirements_file=requirements.txt",
    ],
)
def test_workers_that_have_the_code_get_no_package(flags):
    assert packages_staged(flags) == []


def test_a_users_package_is_installed_after_ours_or_replaces_it():
    assert packages_staged(f"{DATAFLOW} --extra_package=filters-1.tar.gz") == ["shardwright", "filters"]
    assert packages_staged(f"{DATAFLOW} --extra_package=dist/shardwright-9.tar.gz") == ["shardwright"]


@pytest.fixture
def submitted(monkeypatch):
    """The jobs that would have been built. Their buckets do not exist, so no client may be made to ask for them."""
    jobs, connect = [], storage.stores._connect
    monkeypatch.setattr(
        storage.stores, "_connect", lambda name, *rest: pytest.fail(name) if name else connect(name, *rest)
    )
    monkeypatch.setattr(runners, "run", lambda build, *_, **__: jobs.append(build) or {})
    return jobs


@pytest.mark.parametrize("local", ["outputs", "truth", "images", "cfg", "names", "out"])
def test_evaluate_refuses_a_local_path_for_dataflow_alone(submitted, caplog, data, tmp_path, local):
    paths = {name: f"gs://bucket/{name}" for name in ("outputs", "truth", "out")} | {local: tmp_path / local}
    shutil.copy(data / "yolo/models/yolo-fastest-1.1-xl.cfg", tmp_path / "cfg")
    paths |= {} if local == "cfg" else {"head": "yolov8"}

    with pytest.raises(InputError, match=f"can't reach .*: {tmp_path / local}. Give gs://"):
        evaluate(**paths, pipeline_options=[DATAFLOW])
    assert not submitted

    evaluate(**paths, pipeline_options=FLINK_CLUSTER.split())
    assert not caplog.messages
    evaluate(**paths, pipeline_options=[DATAFLOW, "--dry_run=true"])
    assert len(submitted) == 2 and str(tmp_path / local) in caplog.text


def test_options_can_serve_a_second_job():
    options = PipelineOptions([DATAFLOW])
    for _ in range(2):
        with clusters.prepared(options):
            [wheel] = map(Path, options.view_as(SetupOptions).extra_packages)
            assert wheel.is_file()
        assert not wheel.parent.exists()


@pytest.mark.parametrize("extras", [(), ("torch",)])
def test_wheel_requires_the_jobs_extras_at_this_machines_versions(tmp_path, extras):
    required = {item.name: item for item in requirements_of(write_wheel(tmp_path, extras))}

    assert ("torch" in required) == bool(extras)
    assert "tensorflow" not in required
    assert not any(item.marker for item in required.values())
    for name in ("apache-beam", "pillow", "simplejpeg", "opencv-python-headless"):
        assert str(required[name].specifier) == f"=={metadata.version(name)}"


def test_wheel_passes_the_wheel_tools_checksum_test(tmp_path):
    wheel = write_wheel(tmp_path, ())

    subprocess.run([sys.executable, "-m", "wheel", "unpack", "--dest", tmp_path / "out", wheel], check=True)

    assert list(tmp_path.glob("out/*/transforms_lib/records.py"))
    assert list(tmp_path.glob("out/*/shardwright/__main__.py"))
    assert not list(tmp_path.glob("out/**/*.pyc"))


@pytest.mark.parametrize("logger", ["", "apache_beam.runners.dataflow.dataflow_runner"])
def test_a_workers_traceback_is_shown_only_for_an_unforeseen_error(caplog, logger):
    with clusters.prepared(PipelineOptions(["--runner=FlinkRunner"])):
        for error in ("transforms_lib.errors.InputError: a.json is cut short", "KeyError: 7"):
            logging.getLogger(logger).error("%s", f"Traceback (most recent call last):\n  ...\n{error}")

    assert [message.splitlines()[-1] for message in caplog.messages] == ["KeyError: 7"]


FAILED = "Pipeline job failed in state FAILED: "
PYTHON_TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n    ^^^\n'


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (f"{FAILED}no slots", f"{FAILED}no slots"),
        (f"{FAILED}java.lang.RuntimeException: {PYTHON_TRACEBACK}KeyError: [{{\n 'a'\n}}]\n", "KeyError: [{ 'a' }]"),
        (f"{FAILED}one\n\tat a.B(B.java:1)\nCaused by: two\n\tat a.C(C.java:2)\n\t... 3 more", "two"),
    ],
)
def test_a_failed_job_is_told_by_its_innermost_cause(report, cause):
    assert innermost_cause(RuntimeError(report)) == cause


@pytest.mark.parametrize(
    "flags",
    [
        "--runner=FlinkRunner",
        FLINK_CLUSTER,
        "--runner=FlinkRunner --output_executable_path=job.jar",
        "--runner=SparkRunner",
        "--runner=SparkRunner --spark_master_url=spark://master:7077",
        "--runner=PrismRunner",
        "--runner=PortableRunner --job_endpoint=localhost:8099",
        f"{FLINK_CLUSTER} --environment_type=LOOPBACK",
    ],
)
def test_we_expect_the_workers_that_beam_chooses(flags):
    options = PipelineOptions(flags.split())
    create_runner(options.view_as(StandardOptions).runner).default_environment(options)
    is_loopback = options.view_as(PortableOptions).environment_type == "LOOPBACK"

    assert packages_staged(flags) == ([] if is_loopback else ["shardwright"])
    if is_loopback:
        with pytest.raises(InputError, match="would strand the job"):
            runners.run(print, PipelineOptions(flags.split()), state_folder=None, wait=False)


def test_an_image_is_built_for_this_python_and_this_beam(tmp_path):
    put(tmp_path / "docker", '#!/bin/sh\necho "$@"\n').chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    script = Path(__file__).parents[2] / "scripts/image.sh"

    asked = subprocess.check_output([script, "gpu", "mine"], env=os.environ | {"PATH": path}, text=True).split()

    versions = (
        f"PYTHON_VERSION={sys.version_info[0]}.{sys.version_info[1]}",
        f"BEAM_VERSION={metadata.version('apache-beam')}",
    )
    assert {"gpu", "mine", *versions} <= set(asked)
