"""`evaluate --by`, and `compare` as a nightly job uses it."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO

from beam_pipelines import cli
from shardwright import InputError, compare, evaluate
from tests.browser import browser, browser_page  # noqa: F401
from tests.evaluation.cases import run_pycocotools
from tests.making import BOX, Result, annotation, coco, encoded, image_entry, picture, put

CAMERAS = ("north", "<b>south</b>", None)


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    """A real model's results, and their truth with fields added."""
    truth = json.loads((data / "yolo/coco/instances.json").read_text())
    for number, image in enumerate(truth["images"]):
        image |= {"camera": CAMERAS[number % 3], "altitude": number * 2.5, "tags": ["day", "rain"][: number % 3]}
    file = put(tmp_path_factory.mktemp("slices") / "truth.json", json.dumps(truth))
    return data / "yolo/coco/detections.json", file, truth["images"]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("camera", {"north": np.s_[0::3], "<b>south</b>": np.s_[1::3], "(none)": np.s_[2::3]}),
        ("altitude:50,100", {"under 50": np.s_[:20], "50 to under 100": np.s_[20:40], "100 or more": np.s_[40:]}),
    ],
)
def test_each_slice_has_the_figures_of_pycocotools(real, tmp_path, by, expected):
    results, truth, images = real

    metrics = evaluate(results, truth=truth, by=by, out=tmp_path, workers=1)

    assert metrics["slices"].keys() == expected.keys()
    for value, entry in metrics["slices"].items():
        ids = [image["id"] for image in images[expected[value]]]
        reference = run_pycocotools(COCO(truth), str(results), "bbox", imgIds=ids)
        assert [each for each in entry.values() if isinstance(each, float)] == pytest.approx(reference.stats.tolist())
        assert entry["images"] == len(ids) and entry["interval"][0] < entry["AP"] < entry["interval"][1]


@pytest.mark.parametrize("metric", ["coco", "voc"])
def test_a_slice_is_as_only_its_images_and_the_report_has_the_weakest_first(real, tmp_path, browser_page, metric):  # noqa: F811
    results, truth, images = real
    given = {"truth": truth, "metric": metric, "workers": 1}
    only = put(tmp_path / "rain.txt", "\n".join(str(image["id"]) for image in images[2::3]))

    slices = evaluate(results, by=["tags", "altitude", "camera"], out=tmp_path / "a", **given)["slices"]

    alone, figure = evaluate(results, only=only, out=tmp_path / "b", **given), "AP" if metric == "coco" else "mAP"
    assert slices["tags=rain"][figure] == pytest.approx(alone[figure])
    assert slices["tags=rain"]["per_class"] == pytest.approx(alone["per_class"])
    assert [entry["images"] for entry in slices.values() if entry["field"] == "altitude"] == [13, 13, 12, 13, 13]
    browser_page.goto((tmp_path / "a/report.html").as_uri())
    shown = browser_page.locator("#slices td:nth-child(2)").all_text_contents()
    assert shown == [entry["value"] for entry in sorted(slices.values(), key=lambda entry: entry[figure])]


def at_night(image, sample):
    return sample.with_fields(night=sample.id.endswith("0.jpg"))


def test_a_field_of_the_dataset_a_file_name_and_a_floor_for_classes(tmp_path):
    names = [f"{name}/{camera}_{number}.jpg" for name in ("cat", "dog") for camera in "ab" for number in range(2)]
    for seed, name in enumerate(names):
        put(tmp_path / "s" / name, encoded(picture(seed=seed)))
    rows = (f"{name},{'cat' if '0' in name else name[:3]}" for name in names)
    results = put(tmp_path / "found.csv", "\n".join(["image_id,class", *rows]))
    given = {"dataset": Result(tmp_path / "s", step=at_night).path, "out": tmp_path / "out"}

    slices = evaluate(results, by=["night", "^(.)_"], fail_under="slices.night=false.top1=1", **given)["slices"]

    assert [(each["value"], each["images"], each["top1"]) for each in slices.values()] == [
        *[("false", 4, 1), ("true", 4, 0.5), ("a", 4, 0.75), ("b", 4, 0.75)]
    ]
    with pytest.raises(InputError, match="They have: file_name, height, night, width"):
        evaluate(results, by="weather", **given)


def test_a_worse_model_fails_unless_it_is_worse_on_only_one_video(tmp_path, capsys):
    images = [image_entry(number, video=f"v{number // 10}") for number in range(50)]
    truth = coco(tmp_path / "s", images, [annotation(number) for number in range(50)], files={}) / "annotations.json"
    for name, first in (("a", 0), ("b", 10)):
        entries = [{"image_id": n, "category_id": 1, "bbox": BOX, "score": 0.9} for n in range(first, 50)]
        evaluate(put(tmp_path / f"{name}.json", json.dumps(entries)), truth=truth, out=tmp_path / name, subset=False)
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    capsys.readouterr()

    assert cli.run(["compare", a, b, "--fail-if-worse", "--json"]) == 4
    printed = json.loads(capsys.readouterr().out)
    assert (printed["exit_code"], printed["delta"]) == (4, pytest.approx(-0.2, abs=0.01))
    assert cli.run(["compare", b, a, "--fail-if-worse"]) == 0
    grouped = compare(a, b, fail_if_worse=True, group_by="video")
    assert (grouped["groups"], grouped["interval"][1]) == (5, 0)
