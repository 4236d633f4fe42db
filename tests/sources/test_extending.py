"""A source from another package: the manual's, and a table."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from shardwright import open_dataset
from tests.making import CORNERS, Result, encoded, picture, put
from transforms_lib.settings import registry

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
CAR = "10,5,20,15,1,4,1,2\n"
TABLE = """
from shardwright import Object, Sample, Table

class Boxes(Table):
    title = "a list of boxes"
    suffixes = (".boxes",)

    @classmethod
    def recognises(cls, table):
        return True

    def read(self, table):
        for line in table.text().splitlines():
            image, name, *box = line.split()
            yield Sample(table.split, "", image, None, objects=[Object(name, tuple(map(float, box)))])
"""


@pytest.fixture
def installed(tmp_path, monkeypatch, request):
    """The folder of a package that is laid out as pip would install it."""
    code, project = (re.search(f"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("python", "toml"))
    [(group, points)] = tomllib.loads(project)["project"]["entry-points"].items()
    site, lines = tmp_path / "site", (f"{name} = {value}" for name, value in points.items())
    put(site / "drone_source.py", code)
    put(site / "boxes_source.py", TABLE)
    put(site / "more-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: more\nVersion: 1\n")
    put(
        site / "more-1.dist-info/entry_points.txt",
        "\n".join([f"[{group}]", *lines, "boxes = boxes_source:Boxes", *getattr(request, "param", ())]),
    )
    monkeypatch.syspath_prepend(site)
    registry.sources.cache_clear()
    yield site
    registry.sources.cache_clear()


def test_the_manuals_source_through_the_command(installed, tmp_path):
    for seed, (stem, label) in enumerate({"000": CAR * 2, "001": CAR.replace("4", "5"), "002": "1,2"}.items()):
        put(tmp_path / f"drone/training/images/{stem}.png", encoded(picture(seed=seed), "PNG"))
        put(tmp_path / f"drone/training/annotations/{stem}.txt", label)
    command = ["convert", tmp_path / "drone", tmp_path / "out", "--fields", "occlusion", "--json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), *sys.path])}
    ran = subprocess.run([sys.executable, "-m", "shardwright", *command], env=environment, capture_output=True)

    summary = json.loads(ran.stdout)
    assert (summary["source_format"], [item["reason"] for item in summary["ledger"]]) == ("visdrone", ["bad_label"])
    record = open_dataset(tmp_path / "out", "training").get("000.png")
    assert record.boxes.tolist() == [CORNERS, CORNERS]
    assert [(item.name, item.truncated, item.fields) for item in record.annotation.objects] == [
        ("4", True, {"occlusion": 2})
    ] * 2


@pytest.mark.usefixtures("installed", "either_runner")
def test_a_table_gets_its_rows_joined_and_its_images_found(tmp_path):
    for name in ("train/a.jpg", "val/b.jpg", "val/spare.jpg"):
        put(tmp_path / "source/images" / name, encoded())
    put(
        tmp_path / "source/all.boxes",
        "a.jpg cat 10 5 30 20\nb.jpg dog 1 1 9 9\na.jpg dog 2 2 8 8\ngone.jpg cat 1 1 2 2",
    )
    result = Result(tmp_path / "source")

    assert result.ids == {"train": ["a.jpg"], "val": ["b.jpg"]}
    assert result.records["a.jpg"].boxes.tolist() == [CORNERS, [2, 2, 8, 8]]
    assert result.reasons == {"gone.jpg": ["dropped_image missing_image"]}
    assert "Skipped 1 images that no label names: images/val/spare.jpg" in result.warnings


@pytest.mark.parametrize("installed", [["kitti = drone_source:VisDrone"]], indirect=True)
def test_a_source_keeps_a_name_that_a_built_in_one_has_too(installed):
    assert registry.source_class("kitti").title == "VisDrone labels"
