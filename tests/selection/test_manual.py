import re
import shlex
from pathlib import Path

import pytest

from beam_pipelines import cli
from shardwright import open_dataset

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [commands, query, grouping] = re.findall(r"```\w+\n(.*?)```", (DOCS / "shaping.md").read_text(), re.DOTALL)

    assert [cli.run(shlex.split(line)[1:]) for line in (commands + query + grouping).splitlines()] == [0] * 5

    assert sum(len(open_dataset("merged", split)) for split in ("train", "dev", "val")) == 40
    tens = [
        {record.annotation.file_name[:3] for record in open_dataset("grouped", split)} for split in ("train", "dev")
    ]
    assert all(tens) and tens[0].isdisjoint(tens[1])
    assert min(len(record.boxes) for record in open_dataset("busy", "train")) == 3
