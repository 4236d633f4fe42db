"""report.html, in Chromium."""

import collections
import csv
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask
from pycocotools.coco import COCO

from shardwright import evaluate
from tests.browser import browser, browser_page  # noqa: F401
from tests.evaluation.cases import judged, run_pycocotools

NAMES = ["<script>alert(1)</script>", 'it\'s "x"', "../x", "[bold]", "</text><img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    """The folder of a real model's scores, its metrics, and what pycocotools makes of the same files."""
    results, truth = data / "yolo/coco/detections.json", data / "yolo/coco/instances.json"
    out = tmp_path_factory.mktemp("scores")
    metrics = evaluate(results, truth=truth, images=data / "coco/val2017", at_precision=0.9, out=out, workers=1)
    return out, metrics, run_pycocotools(COCO(truth), str(results), "bbox")


@pytest.fixture
def page(browser_page, real):  # noqa: F811
    browser_page.goto((real[0] / "report.html").as_uri())
    return browser_page


def column(page, number):
    return page.locator(f"#classes tbody td:nth-child({number})").all_text_contents()


def test_the_figures_and_any_classs_curve(page, real):
    _, metrics, reference = real
    assert page.locator("#figures dd").all_text_contents()[:2] == ["0.186", "0.392"]
    assert column(page, 1)[0] == "person" and sorted(column(page, 1)) == sorted(metrics["per_class"])
    page.get_by_role("button", name="AP", exact=True).click()
    assert column(page, 4) == [f"{ap:.3f}" for ap in sorted(metrics["per_class"].values())]

    for name in (column(page, 1)[0], "bottle"):
        page.get_by_role("button", name=name, exact=True).click()
        points = [point.split(",") for point in page.locator("polyline.chosen").get_attribute("points").split()]
        place = reference.params.catIds.index(*reference.cocoGt.getCatIds(catNms=[name]))
        drawn = 1 - np.interp(range(101), *np.array(points, float).T) / 100
        np.testing.assert_allclose(drawn, reference.eval["precision"][0, :, place, 0, -1], atol=0.001)
        assert page.locator(".key.chosen").inner_text() == name
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_counts_and_pictures_follow_the_threshold_by_cocos_rules(page, real):
    _, metrics, reference = real
    images, categories, scores, hits = judged(reference)
    objects = [item for item in reference.cocoGt.anns.values() if not item["iscrowd"]]
    choices = {
        metrics["best_f1"]["conf"]: lambda: None,
        0.002: lambda: page.get_by_label("Slider").fill("2"),
        0.25: lambda: page.get_by_label("Threshold").fill("0.25"),
        0.071: lambda: page.get_by_label("Threshold").fill("0.071"),
        metrics["at_precision"]["conf"]: page.get_by_role("button", name="Precision 0.9").click,
    }
    for conf, choose in choices.items():
        choose()
        kept = scores >= conf
        shown = [page.inner_text(f"#{name}") for name in ("precision", "recall")]
        assert shown == [f"{hits[kept].mean():.3f}", f"{hits[kept].sum() / len(objects):.3f}"]
        assert column(page, 5)[0] == f"{hits[kept & (categories == 1)].mean():.3f}"
        in_truth_rows = page.locator("#confusion tr:not(:last-child) td").all_text_contents()
        assert sum(int(count or 0) for count in in_truth_rows) == len(objects)
        people = [item for item in reference.cocoDt.anns.values() if item["category_id"] == 1]
        assert column(page, 3)[0] == f"{sum(item['score'] >= conf for item in people):,}"
        errors = collections.Counter(item["image_id"] for item in objects)
        errors.update(images[kept & (hits == 0)].tolist())
        errors.subtract(images[kept & (hits == 1)].tolist())
        shown = page.locator("#worst figure:visible").evaluate_all("all => all.map(one => +one.dataset.id)")
        absent = list(map(int, re.findall(r"\d+", page.inner_text("#absent"))))
        assert sorted(errors[image] for image in shown + absent) == sorted(errors.values())[-12:] and len(absent) < 4
        figure, own = page.locator("#worst figure:visible").first, hits[kept & (images == shown[0])].astype(int)
        missed = sum(item["image_id"] == shown[0] for item in objects) - own.sum()
        counts = {"correct": own.sum(), "false": len(own) - own.sum(), "missed": missed}
        assert figure.locator("output").inner_text() == ", ".join(f"{count} {kind}" for kind, count in counts.items())
        assert {kind: figure.locator(f".box.{kind}:visible").count() for kind in counts} == counts


def test_the_commonest_confusion_is_named_and_outcomes_look_different(page):
    page.get_by_label("Threshold").fill("0.25")
    assert page.locator("#pairs tbody tr").first.inner_text().split("\t")[:2] == ["orange", "apple"]
    assert page.locator('#confusion [title="orange as apple"]').is_visible()
    style = "box => [getComputedStyle(box).stroke, getComputedStyle(box).strokeWidth]"
    looks = [page.locator(f"#worst .{kind} rect").first.evaluate(style) for kind in ("correct", "false", "missed")]
    assert [len(set(values)) for values in zip(*looks, strict=True)] == [3, 3]
    assert page.locator("#worst figure:visible").count() == 12
    page.locator("#worst .picture:visible").first.click()
    assert page.locator("#viewer image").first.bounding_box()["height"] > 550


def test_names_stay_text_and_boxes_lie_where_they_should(browser_page, tmp_path):  # noqa: F811
    page = browser_page
    Image.new("RGB", (600, 200)).save(tmp_path / "a.jpg")
    objects = [
        {"id": label, "image_id": NAMES[0], "category_id": label, "bbox": [100 * label, 50, 60, 100]}
        for label in range(len(NAMES))
    ]
    document = {
        "images": [{"id": NAMES[0], "file_name": "a.jpg", "width": 600, "height": 200}],
        "categories": [{"id": label, "name": name} for label, name in enumerate(NAMES)],
        "annotations": objects,
    }
    (tmp_path / "truth.json").write_text(json.dumps(document))
    results = [objects[0] | {"score": 0.8}, objects[4] | {"score": 0.9, "category_id": 2}]
    (tmp_path / "<b>.json").write_text(json.dumps(results))
    evaluate(tmp_path / "<b>.json", truth=tmp_path / "truth.json", out=tmp_path / "out", workers=1)
    page.goto((tmp_path / "out/report.html").as_uri())

    assert page.locator("h1").text_content() == "Evaluation of <b>.json"
    assert column(page, 1) == NAMES
    titles = [f"{NAMES[2]} 0.90", *(f"missed {name}" for name in NAMES[1:]), f"{NAMES[0]} 0.80"]
    assert sorted(page.locator("#worst .box:not([hidden]) text").all_text_contents()) == sorted(titles)
    caption = page.locator("#worst figcaption").text_content()
    assert caption.split()[:7] == [NAMES[0], "1", "correct,", "1", "false,", "4", "missed"]
    assert page.locator("#pairs td").all_text_contents() == [NAMES[4], NAMES[2], "1"]
    assert f"labelled {NAMES[4]}, but the model sees {NAMES[2]} (0.90)" in page.locator("#suspects").inner_text()
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    photo, box = page.locator("#worst image").bounding_box(), page.locator("#worst .false rect").first.bounding_box()
    centre = (box["x"] + box["width"] / 2 - photo["x"]) / photo["width"]
    assert centre == pytest.approx(430 / 600, abs=0.005)


def test_detrs_thresholds_lose_nothing_and_all_its_suspects_can_be_judged(browser_page, data, tmp_path):  # noqa: F811
    page, results = browser_page, data / "eval/detr/detections.json"
    truth = COCO(data / "coco/annotations/instances_val2017.json")
    images = shutil.copytree(data / "coco/val2017", tmp_path / "images")
    (images / "000000217285.jpg").write_text("cut short")
    metrics = evaluate(
        results, truth=data / "coco/annotations/instances_val2017.json", images=images, out=tmp_path, workers=1
    )
    page.goto((tmp_path / "report.html").as_uri())
    found = json.loads(results.read_text())

    for name, shown in zip(column(page, 1), column(page, 7), strict=True):
        best, [label] = metrics["best_f1"]["per_class"][name], truth.getCatIds(catNms=[name])
        scores = np.array([item["score"] for item in found if item["category_id"] == label])
        assert not best["recall"] if shown == "–" else (scores >= float(shown)).sum() == (scores >= best["conf"]).sum()
    page.locator("#classes [data-conf]").first.click()
    assert column(page, 6)[0] == f"{metrics['best_f1']['per_class']['person']['recall']:.3f}"
    page.get_by_label("Threshold").fill("0.9995")
    page.keyboard.press("Tab")
    assert page.get_by_label("Threshold").input_value() == "0.9995"
    assert sum(map(int, column(page, 3))) == sum(item["score"] >= 0.9995 for item in found) > 0
    assert "can't be read" in page.locator('#worst [data-id="217285"]').text_content()

    rows = list(csv.DictReader((tmp_path / "suspects.csv").read_text().splitlines()))
    page.get_by_role("button", name=f"Show all {len(rows)}").click()
    shares = "all => all.map(one => one.getBoundingClientRect()).map(box => Math.max(box.width, box.height))"
    sides = page.locator("#suspects .box.false rect").evaluate_all(shares)
    assert len(sides) == len(rows) == 326 and min(sides) > 15
    words = page.locator("#suspects b ~ .words:first-of-type").all_text_contents()
    for row, said in zip(rows, words, strict=True):
        own = truth.getAnnIds(int(row["image_id"]), truth.getCatIds(catNms=[row["detected"]]), iscrowd=False)
        box = [float(row[side]) for side in ("x", "y", "width", "height")]
        overlap = np.max(mask.iou([box], [truth.anns[each]["bbox"] for each in own], [0] * len(own))) if own else 0
        assert ("is labelled here" in said) == (row["problem"] == "missing label" and overlap < 0.1)
        assert overlap < 0.4 or row["problem"] != "missing label"
    assert sum(row["problem"] == "poor fit" for row in rows) > 15
