import json
import sys

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from google.cloud.dataflow_v1beta3 import TemplateMetadata


@pytest.fixture(scope="module")
def template(root):
    return root / "deploy/flex_template"


def test_metadata_agrees_with_the_settings(run, template):
    described = run(sys.executable, template / "describe.py").stdout

    assert (template / "metadata.json").read_text() == described, "Write it again with describe.py."


def test_metadata_fits_dataflows_schema_and_hides_no_pipeline_option(template):
    parameters = TemplateMetadata.from_json((template / "metadata.json").read_text()).parameters

    assert [item.name for item in parameters if not item.is_optional] == ["source", "output"]
    assert all(item.label and item.help_text for item in parameters)
    assert not {item.name for item in parameters} & PipelineOptions([]).get_all_options().keys()


@pytest.mark.slow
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
