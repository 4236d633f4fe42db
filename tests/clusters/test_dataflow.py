import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ACCELERATOR = common_urns.resource_hints.ACCELERATOR.urn
WHEEL = f"shardwright-{metadata.version('shardwright')}-py3-none-any.whl"


@pytest.fixture
def dry_run(run, dataflow, tmp_path):
    def dry_run(*command):
        file = tmp_path / "graph.pb"
        options = (*dataflow.required_options, "--dry_run=true")
        run(sys.executable, HERE / "record_graph.py", file, *command, "--", *options, env=dataflow.env)
        return beam_runner_api_pb2.Pipeline.FromString(file.read_bytes()).components

    return dry_run


def staged_names(environment):
    roles = (item.role_payload for item in environment.dependencies)
    return {beam_runner_api_pb2.ArtifactStagingToRolePayload.FromString(role).staged_name for role in roles}


def steps_on_a_gpu(graph):
    hinted = {name for name, environment in graph.environments.items() if ACCELERATOR in environment.resource_hints}
    return [step.unique_name for step in graph.transforms.values() if step.environment_id in hinted]


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_convert_graph_carries_the_package_and_asks_for_no_gpu(dry_run, dataflow, data):
    file = data / "coco/annotations/instances_val2017.json"
    dataflow.bucket.blob(f"coco/annotations/{file.name}").upload_from_filename(file)
    image = next((data / "coco/val2017").iterdir())
    dataflow.bucket.blob(f"coco/val2017/{image.name}").upload_from_filename(image)

    graph = dry_run("convert", "gs://bucket/coco", "gs://bucket/shards")

    [environment] = graph.environments.values()
    assert WHEEL in staged_names(environment)
    assert not environment.resource_hints
    assert any(step.unique_name.startswith("Commit") for step in graph.transforms.values())


def test_evaluate_graph_asks_for_a_gpu_for_decoding_alone(dry_run, evaluation):
    graph = dry_run(*evaluation, "--out", "gs://bucket/scores")

    assert steps_on_a_gpu(graph)
    assert all("Decode" in step for step in steps_on_a_gpu(graph))
    [hint] = {item.resource_hints.get(ACCELERATOR) for item in graph.environments.values()} - {None}
    assert b"type:nvidia-" in hint and b"install-nvidia-driver" in hint
    assert all(WHEEL in staged_names(environment) for environment in graph.environments.values())


def test_evaluate_submitted_and_left_alone_brings_torch_and_finishes(run, dataflow, evaluation, tmp_path):
    command = (*evaluation, "--out", tmp_path / "out", "--no-wait")
    run("shardwright", *command, "--", *dataflow.options, env=dataflow.env)

    files = contents(dataflow.download(WHEEL, tmp_path))
    assert any(b"Requires-Dist: torch==" in files[name] for name in files if name.endswith("/METADATA"))
    assert not (tmp_path / "out/metrics.json").exists()
    run(sys.executable, HERE / "run_staged_graph.py", dataflow.download("pipeline.pb", tmp_path))
    assert (tmp_path / "out/metrics.json").exists()


def test_staged_package_finishes_the_job_in_a_clean_environment(run, dataflow, checksums, data, tmp_path):
    def submit(shardwright, output):
        command = ("convert", data / "coco", tmp_path / output, "--preset", "captions", "--no-wait")
        submitted = run(shardwright, *command, "--", *dataflow.options, env=dataflow.env)
        assert "job-1" in submitted.stdout + submitted.stderr
        staged = dataflow.download(WHEEL, tmp_path), dataflow.download("pipeline.pb", tmp_path)
        for blob in dataflow.bucket.list_blobs():
            blob.delete()
        return staged

    wheel, graph = submit("shardwright", "job")
    assert len(dataflow.jobs) == 1
    assert not (tmp_path / "job/manifest.json").exists()

    worker = tmp_path / "worker/bin"
    subprocess.run([sys.executable, "-m", "venv", worker.parent], check=True)
    subprocess.run([worker / "pip", "install", "--quiet", "--no-compile", wheel], check=True)
    run(worker / "python", "-I", HERE / "run_staged_graph.py", graph)

    run("shardwright", "convert", data / "coco", tmp_path / "local", "--preset", "captions")
    assert checksums(tmp_path / "job") == checksums(tmp_path / "local")

    # That environment has no checkout, and stages the same package all the same.
    from_checkout = contents(wheel)
    wheel, _ = submit(worker / "shardwright", "second")
    assert contents(wheel) == from_checkout
