import json
import subprocess
import sys

import pytest

from beam_pipelines import cli
from transforms_lib import storage


def arguments(folder, out):
    inputs = (f"{folder}/heads", "--truth", f"{folder}/instances.json", "--head", "yolox", "--out", str(out))
    return ["evaluate", *inputs, "--resize", "letterbox", "--size", "192", "--round", "nearest"]


def test_worker_processes_decode_and_the_launcher_loads_no_torch(data, tmp_path):
    script = "import sys; from beam_pipelines import cli; sys.exit(cli.run(sys.argv[1:]) or 'torch' in sys.modules)"
    command = [*arguments(data / "yolo/yolox", tmp_path), "--workers", "2", "--batch-size", "3", "--json"]

    run = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True, check=True)

    assert json.loads(run.stdout) == json.loads((tmp_path / "metrics.json").read_text())
    assert json.loads(run.stdout)["AP"] == pytest.approx(0.246999, abs=1e-6)


def test_help_loads_nothing_heavy():
    script = """
import sys
from beam_pipelines import cli
cli.run(["evaluate", "--help"])
assert not {"numpy", "torch", "apache_beam"} & set(sys.modules)
"""
    assert "--anchor-masks" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_figures_are_printed_and_warnings_go_to_standard_error(data, tmp_path, capsys):
    assert cli.run([*arguments(data / "yolo/yolox", tmp_path), "--align", "center", "--workers", "1"]) == 0
    printed = capsys.readouterr()
    assert "AP50" in printed.out and "1,425 detections in 16 images" in printed.out
    assert "--align top-left" in printed.err


def test_everything_on_an_object_store(data, bucket, capsys):
    for path in [data / "yolo/yolox/instances.json", *(data / "yolo/yolox/heads").iterdir()]:
        storage.write(f"{bucket}/{path.relative_to(data / 'yolo/yolox')}", path.read_bytes())
    command = [*arguments(bucket, f"{bucket}/scores"), "--workers", "1"]

    assert cli.run(command) == 0
    assert json.loads(storage.read(f"{bucket}/scores/metrics.json"))["AP"] == pytest.approx(0.246999, abs=1e-6)
    written = [file.path.rpartition("/")[2] for file in storage.walk(f"{bucket}/scores")]
    assert written == ["detections.json", "errors.csv", "metrics.json", "outcomes.npz", "report.html", "suspects.csv"]

    storage.write(f"{bucket}/heads/000000000139.npz", b"cut")
    assert cli.run(command) == 2
    assert f"Error: {bucket}/heads/000000000139.npz is damaged" in capsys.readouterr().err
