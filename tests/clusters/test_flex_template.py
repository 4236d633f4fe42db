import json
import re
import sys

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from google.cloud.dataflow_v1beta3 import TemplateMetadata

from deploy.flex_template.describe import template_metadata


@pytest.fixture(scope="module")
def template(root):
    return root / "deploy/flex_template"


def test_metadata_agrees_with_the_settings(run, template):
    described = run(sys.executable, template / "describe.py").stdout

    assert (template / "metadata.json").read_text() == described, "Write it again with describe.py."


@pytest.mark.parametrize(
    ("command", "required"),
    [
        ("convert", {"source": "gs://a/b", "output": "s3://a/c"}),
        ("predict", {"command": "predict", "model": "hf:a/b", "out": "gs://a/c", "dataset": "gs://a/b"}),
        ("evaluate", {"command": "evaluate", "outputs": "gs://a/b.onnx", "out": "gs://a/c"}),
    ],
)
def test_metadata_fits_dataflows_schema_and_hides_no_pipeline_option(command, required):
    parameters = TemplateMetadata.from_json(json.dumps(template_metadata(command))).parameters

    forms = {item.name: item.regexes[0] for item in parameters if not item.is_optional}
    assert list(forms) == list(required)
    assert all(re.match(form, required[name]) and not re.match(form, "/a/b.onnx") for name, form in forms.items())
    assert all(item.label and item.help_text for item in parameters)
    assert not {item.name for item in parameters} & PipelineOptions([]).get_all_options().keys()


def test_launcher_writes_a_job_with_the_settings_given(run, root, template, dataflow, checksums, data, tmp_path):
    parameters = {
        "source": dataflow.upload(data / "voc/VOCdevkit"),
        "output": "gs://bucket/job",
        "template_location": "gs://bucket/job.json",
        "preset": "voc",
        "size": "96x64",
        "holdout": "dev=0.2,spare=0.1",
        "exact": "true",
        "drop_empty": "false",
        "crop": "",
        "job_name": "nightly",
    }
    arguments = [f"--{name}={value}" for name, value in parameters.items()]

    run(sys.executable, template / "launch.py", *arguments, *dataflow.options, env=dataflow.env)

    assert json.loads(dataflow.download("job.json", tmp_path).read_text())["name"] == "nightly"
    assert not dataflow.jobs  # the service starts the job itself
    graph = dataflow.download("pipeline.pb", tmp_path)
    run(sys.executable, root / "tests/clusters/run_staged_graph.py", graph, env=dataflow.env)
    flags = (
        "--preset=voc",
        "--size=96x64",
        "--holdout=dev=0.2",
        "--holdout=spare=0.1",
        "--exact",
        "--no-drop-empty",
    )
    run("shardwright", "convert", parameters["source"], tmp_path / "local", *flags, env=dataflow.env)
    assert checksums(dataflow.fetch("job", tmp_path)) == checksums(tmp_path / "local")


def test_launcher_writes_a_job_that_runs_a_model(run, root, template, dataflow, prediction, tmp_path):
    model, dataset, expected = prediction
    parameters = {
        "command": "predict",
        "model": dataflow.upload(model),
        "dataset": dataflow.upload(dataset),
        "out": "gs://bucket/job",
        "template_location": "gs://bucket/job.json",
        "device": "cpu",
    }
    arguments = [f"--{name}={value}" for name, value in parameters.items()]

    run(sys.executable, template / "launch.py", *arguments, *dataflow.options, env=dataflow.env)

    graph = dataflow.download("pipeline.pb", tmp_path)
    run(sys.executable, root / "tests/clusters/run_staged_graph.py", graph, env=dataflow.env)
    assert (dataflow.fetch("job", tmp_path) / "detections.json").read_bytes() == expected
