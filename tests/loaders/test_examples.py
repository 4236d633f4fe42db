"""The examples run as they are, on the drawn sample."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        for variable in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):  # so that they are unset again afterwards
            monkeypatch.setenv(variable, "0")
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_the_detector_is_scored(run, sample, converted, tmp_path):
    printed = run("finetune_detector.py", converted(sample, resize="letterbox", size=128), "--epochs", 2)
    assert re.search(r"AP50 is 0\.\d+", printed) and (tmp_path / "detector/scores/report.html").exists()


def test_the_captioner_learns(run, sample, converted):
    printed = run("train_captioner.py", converted(sample, preset="captions"), "--epochs", 4)
    first, *_, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first * 0.7 and re.search(r"BLEU-4 is 0\.\d+", printed)
