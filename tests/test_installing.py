"""The base install, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_converts_coco(data, tmp_path, way):
    copy, environment, uv = tmp_path / "copy", tmp_path / "with space", (sys.executable, "-m", "uv", "--quiet")
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if way == "wheel":
        run(*uv, "build", "--out-dir", tmp_path / "dist", cwd=copy)  # by way of the source distribution
        [package] = tmp_path.glob("dist/*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for step in (("init",), ("add", "."), (*identity, "commit", "-m", "All")):
            run("git", *step, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(*uv, "venv", "--python", sys.executable, environment, cwd=tmp_path)
    run(
        *uv, "pip", "install", "--python", environment, package, "--constraint", copy / "requirements.txt", cwd=tmp_path
    )
    shutil.rmtree(copy)

    command = environment / "bin/shardwright"
    printed = run(
        command, "convert", data / "coco", "out", "--resize", "letterbox", "--size", 256, "--json", cwd=tmp_path
    )
    python = environment / "bin/python"
    run(python, "-m", "shardwright", "inspect", "out", "--html", "out.html", cwd=tmp_path)
    run(python, "-c", "from shardwright import *; assert verify('out')['ok']", cwd=tmp_path)

    counts = {name: (split["written"], split["objects"]) for name, split in json.loads(printed)["splits"].items()}
    assert counts == {"train2017": (80, 739), "val2017": (79, 624)}
    assert "train2017" in (tmp_path / "out.html").read_text()
    assert not list(environment.glob("lib/*/site-packages/torch")) + list(
        environment.glob("lib/*/site-packages/tensorflow")
    )
