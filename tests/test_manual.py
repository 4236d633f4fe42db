"""The manual's examples run, its links lead somewhere, and its reference agrees with the code."""

import ast
import dataclasses
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import shardwright
from beam_pipelines import cli
from scripts.reference import reference
from shardwright import Settings
from transforms_lib.settings.evaluation import ComparisonSettings, EvaluationSettings
from transforms_lib.settings.options import options_of
from transforms_lib.settings.registry import SOURCES

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def assert_shown(page, printed):
    """The page's `text` blocks and the comments on its prints. Decimals may differ, and ... stands for anything."""
    shown = [line for kind, code in BLOCK.findall(page) if kind == "text" for line in code.splitlines()]
    printed = "\n".join(" ".join(line.split()) for line in printed.splitlines())
    for line in shown + re.findall(r"print\(.*\)  # (.*)", page):
        pattern = re.sub(r"\d+\\\.\d+", r"\\d+\\.\\d+", re.escape(" ".join(line.split()))).replace(r"\.\.\.", ".*")
        assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"{line!r} is not in:\n{printed}"


def follow(name):
    """Do what a page says, in this process, which spares each step its imports."""
    page, names = (DOCS / f"{name}.md").read_text(), {}
    for kind, code in BLOCK.findall(page):
        if kind == "python":
            exec(code, names)
        elif kind == "toml":
            Path("job.toml").write_text(code)
        for line in code.replace("\\\n", "").splitlines() if kind == "sh" else ():
            if line.startswith("shardwright "):
                assert cli.run(shlex.split(line, comments=True)[1:]) == 0, line
            else:
                subprocess.run(["bash", "-c", line], check=True)
    return page


@pytest.mark.slow
def test_the_readme_runs_in_a_fresh_clone(tmp_path):
    clone, installed = tmp_path / "clone", tmp_path / "installed"
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    installed.mkdir()  # pip finds the dependencies here, and so installs only shardwright
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"pip\b|.*shardwright", package.name):
            (installed / package.name).symlink_to(package)
    steps = {"sh": "{}", "python": "python - <<'END'\n{}END\n"}
    script = "".join(steps[kind].format(code) for kind, code in BLOCK.findall(README) if kind in steps)
    environment = os.environ | {
        "PATH": f"{Path(sys.base_prefix, 'bin')}:{os.defpath}",
        "PYTHONPATH": str(installed),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the other way round
    }

    done = subprocess.run(["bash", "-ec", script], cwd=clone, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert_shown(README, done.stdout)
    assert (clone / "demo/shards.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["tutorial", "tasks", "tiles", "convert", "sources", "inspect", "export", "fixing", "scheduling", "detection"],
)
def test_a_page_runs_from_top_to_bottom(name, tmp_path, monkeypatch, capsys, request):
    import torch

    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # several would wait for each other while other tests hold the cores
    monkeypatch.chdir(tmp_path)

    assert_shown(follow(name), capsys.readouterr().out)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert not broken


def test_the_readme_names_every_page_and_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    assert set(re.findall(r"\(docs/(\w+\.md)\)", README)) == {page.name for page in DOCS.glob("*.md")}
    assert set(re.findall(r"^\| `(\w+)` \|", README, re.MULTILINE)) == set(extras)


def test_the_flags_page_is_current():
    assert (DOCS / "flags.md").read_text() == reference(), "Run: python -m scripts.reference > docs/flags.md"


@pytest.mark.parametrize("settings", [Settings, EvaluationSettings, ComparisonSettings])
def test_the_help_states_the_real_defaults(settings):
    for field in dataclasses.fields(settings):
        declared = options_of(settings)[field.name]
        if field.default not in (None, "", ()) and declared.metavar and field.name != "accelerator":
            stated = declared.help.partition(" Default: ")[2].removesuffix(".").replace(",", "").split(" and ")
            assert tuple(map(declared.parse, stated)) in (field.default, (field.default,)), field.name


def first_cells(text):
    return [code for row in re.findall(r"^\| (.*?) \|", text, re.MULTILINE) for code in re.findall("`(.*?)`", row)]


def test_every_public_name_is_listed_with_its_real_arguments():
    listed = first_cells((DOCS / "names.md").read_text())

    assert sorted(code.partition("(")[0] for code in listed) == sorted(dir(shardwright))
    for code in (code for code in listed if "(" in code):
        [written] = ast.parse(f"def {code}: ...").body
        real = inspect.signature(getattr(shardwright, written.name)).parameters
        names, defaults = [each.arg for each in written.args.args], written.args.defaults
        assert names == list(real)[: len(names)], code
        assert all(real[name].default == value.value for name, value in zip(names[::-1], defaults[::-1], strict=False))


def test_every_option_of_the_loaders_is_listed():
    pytorch, tfdata = (DOCS / "loaders.md").read_text().split("\n## tf.data\n")
    arguments = inspect.signature(shardwright.tfdata.load).parameters.values()

    assert {field.name for field in dataclasses.fields(shardwright.Options)} <= set(first_cells(pytorch))
    assert {each.name for each in arguments if each.kind == each.KEYWORD_ONLY} <= set(first_cells(tfdata))


def test_every_source_is_listed():
    assert set(SOURCES) <= set(first_cells((DOCS / "sources.md").read_text()))
