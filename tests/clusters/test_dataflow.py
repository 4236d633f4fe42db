import json
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2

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
    assert hint == b"type:nvidia-l4;count:1;machine_type:g2-standard-4;install-nvidia-driver:latest"
    assert all(WHEEL in staged_names(environment) for environment in graph.environments.values())


def test_predict_graph_asks_for_a_gpu_for_inference_alone(run, dataflow, prediction, tmp_path):
    model, dataset = dataflow.uploaded(prediction[:2])
    flags = ("--dataset", dataset, "--out", "gs://bucket/out", "--no-wait")

    run("shardwright", "predict", model, *flags, "--", *dataflow.options, env=dataflow.env)

    wheel, graph = dataflow.take_staged(tmp_path)
    hinted = steps_on_a_gpu(beam_runner_api_pb2.Pipeline.FromString(graph.read_bytes()).components)
    assert hinted and all("RunInference" in step for step in hinted)
    [requirements] = (text for name, text in contents(wheel).items() if name.endswith("/METADATA"))
    assert b"Requires-Dist: onnxruntime-gpu[cuda,cudnn]==" in requirements


def test_evaluate_left_alone_brings_torch_and_never_leaves_its_gpu_idle(run, dataflow, evaluation, tmp_path):
    command = (*dataflow.uploaded(evaluation), "--no-wait")

    def submit_and_run(out, *flags, exit_code=0):
        run("shardwright", *command, "--out", f"gs://bucket/{out}", *flags, "--", *dataflow.options, env=dataflow.env)
        wheel, graph = dataflow.take_staged(tmp_path)
        [requirements] = (text for name, text in contents(wheel).items() if name.endswith("/METADATA"))
        assert b"Requires-Dist: torch==" in requirements
        assert not dataflow.fetch(out, tmp_path).exists()
        no_gpu = dataflow.env | {"CUDA_VISIBLE_DEVICES": ""}
        run(sys.executable, HERE / "run_staged_graph.py", graph, env=no_gpu, exit_code=exit_code)
        return dataflow.fetch(out, tmp_path)

    [outcome] = submit_and_run("hinted", exit_code=1).iterdir()
    assert "no CUDA devices" in json.loads(outcome.read_text())["error"]
    metrics = json.loads((submit_and_run("cpu", "--device", "cpu") / "metrics.json").read_text())
    assert (metrics["device"], metrics["AP"]) == ("cpu", pytest.approx(0.186224, abs=1e-5))


def test_staged_package_finishes_the_job_in_a_clean_environment(run, dataflow, checksums, data, tmp_path):
    source = dataflow.upload(data / "coco")

    def submit(shardwright, output):
        command = ("convert", source, f"gs://bucket/{output}", "--preset", "captions", "--no-wait")
        submitted = run(shardwright, *command, "--", *dataflow.options, env=dataflow.env)
        assert "job-1" in submitted.stdout + submitted.stderr
        return dataflow.take_staged(tmp_path)

    wheel, graph = submit("shardwright", "job")
    assert len(dataflow.jobs) == 1
    assert not dataflow.fetch("job", tmp_path).exists()

    worker = tmp_path / "worker/bin"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--seed", "--python", sys.executable, worker.parent], check=True)
    subprocess.run([*uv, "pip", "install", "--python", worker.parent, wheel], check=True)
    run(worker / "python", "-I", HERE / "run_staged_graph.py", graph, env=dataflow.env)

    run("shardwright", "convert", source, tmp_path / "local", "--preset", "captions", env=dataflow.env)
    assert checksums(dataflow.fetch("job", tmp_path)) == checksums(tmp_path / "local")

    # That environment has no checkout, and stages the same package all the same.
    from_checkout = contents(wheel)
    wheel, _ = submit(worker / "shardwright", "second")
    assert contents(wheel) == from_checkout
