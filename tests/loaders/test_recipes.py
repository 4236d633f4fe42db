"""Every Python block of these pages runs as it stands, beside the datasets that the page converts."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"
RECIPES = [
    pytest.param(code, id=f"{page}-{number}")
    for page in ("loaders", "transforms", "training", "fields")
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL))
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sample, converted, colours):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "shards").symlink_to(converted(sample, preset="captions"))
    (folder / "shapes").symlink_to(sample)
    (folder / "pets").symlink_to(colours())
    return folder


@pytest.mark.parametrize("code", RECIPES)
def test_a_recipe_runs_and_prints_what_its_comments_say(code, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    exec(code, {})
    expected = re.findall(r"print\(.*\)  # (.*)", code)
    assert expected and capsys.readouterr().out.splitlines()[: len(expected)] == expected
