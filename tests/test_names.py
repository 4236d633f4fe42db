"""`import shardwright`."""

import subprocess
import sys

import shardwright


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_command_is_a_function(tmp_path):
    commands = [line.split()[0] for line in python("-m", "shardwright", "-h").split("Commands:\n")[1].splitlines()]

    assert "convert" in commands
    assert all(callable(getattr(shardwright, command)) for command in commands)
    assert shardwright.sample(tmp_path)["images"] == 40


def test_it_loads_nothing_heavy():
    loaded = python("-c", "import shardwright, sys; print(*sys.modules)").split()
    assert not {"apache_beam", "numpy", "PIL", "torch", "tensorflow", "click"} & set(loaded)


def test_a_star_needs_no_extra():
    hide = "import sys; sys.modules.update(torch=None, tensorflow=None)"
    names = set(python("-c", f"{hide}\nfrom shardwright import *\nprint(*dir())").split())

    assert {"convert", "storage", "score_coco", "Resize"} <= names
    assert not {"detection_loader", "nms", "tfdata"} & names
