"""The two pages, opened as files, and the viewer, in both Chromium and Firefox."""

import json

import pytest

from shardwright import evaluate, inspect, view
from tests import making
from tests.browser import browser, browser_page, firefox, user  # noqa: F401

# ruff: noqa: F811
BOXES = [[4, 4, 50, 32], [20, 14, 12, 12], [21, 15, 0, 5]]  # one within another, and one that is dropped


@pytest.fixture(scope="module")
def pages(converted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    objects = [
        making.annotation(image, id=10 * image + place, bbox=box, category_id=1 + place % 2)
        for image in (1, 2, 3)
        for place, box in enumerate(BOXES)
    ]
    categories = [{"id": 1, "name": "table"}, {"id": 2, "name": "cup"}]
    dataset = converted(making.coco(folder / "source", list(map(making.image_entry, (1, 2, 3))), objects, categories))
    results = making.put(folder / "found.json", json.dumps([objects[0] | {"score": 0.9, "category_id": 2}]))
    inspect(dataset, html=folder / "page.html")
    evaluate(results, dataset=dataset, out=folder / "scores", workers=1)
    with view(dataset, scores=folder / "scores") as viewer:
        yield {
            "inspect": ((folder / "page.html").as_uri(), "#gallery"),
            "report": ((folder / "scores/report.html").as_uri(), "#worst"),
            "view": (viewer.url, "#images"),
        }


@pytest.mark.parametrize("name", ["inspect", "report", "view"])
def test_the_enlarged_view_counts_zooms_pans_and_goes_back(user, pages, name):
    url, gallery = pages[name]
    user.goto(url)
    user.click(f"{gallery} figure:first-child .enlarge")
    user.wait_for("document.querySelector('#viewer').open")
    assert user.text("#place") == "1 of 3"
    assert {"inspect": "dropped: empty_box", "report": "missed", "view": "missed"}[name] in user.text("#viewer .keys")
    user.press("ArrowLeft")
    user.wait_for("document.querySelector('#place').value === '3 of 3'")

    fitted = user.bounds("#viewer image")
    x, y = fitted["x"] + fitted["width"] * 25 / 60, fitted["y"] + fitted["height"] / 2
    user.point(x, y)  # inside both boxes, and on no outline
    assert "cup" in user.wait_for("document.querySelector('#viewer .box:hover text')?.textContent")
    assert user.bounds("#viewer .box:hover text")["width"] > 10
    user.scroll(x, y, -400)
    user.wait_for("!!document.querySelector('#viewer .zoomed')")
    zoomed = user.bounds("#viewer image")
    assert zoomed["width"] > 2 * fitted["width"]
    assert zoomed["x"] + zoomed["width"] * 25 / 60 == pytest.approx(x, abs=3)
    user.drag((x, y), (x + 70, y - 40))
    moved = user.bounds("#viewer image")
    assert (moved["x"] - zoomed["x"], moved["y"] - zoomed["y"]) == pytest.approx((70, -40), abs=2)

    user.evaluate("history.back()")
    user.wait_for("!document.querySelector('#viewer').open")
    assert user.evaluate("location.href") == url

    user.resize(400)
    if name == "view":
        user.click("[data-tab=ledger]")
        user.wait_for("!!document.querySelector('#lines td')")
    assert user.evaluate("document.documentElement.scrollWidth <= innerWidth && innerWidth <= 500")
    cells = "[...document.querySelectorAll('td')].map(cell => cell.getBoundingClientRect().height)"
    assert 0 < max(user.evaluate(cells)) < 90  # no word is stood on end


def test_a_threshold_outlasts_a_reload_but_not_its_model(user, pages, tmp_path):
    truth = making.coco(tmp_path / "source") / "annotations.json"
    threshold = "document.querySelector('#threshold').value"

    def score(value):
        results = making.put(tmp_path / "found.json", json.dumps([making.annotation() | {"score": value}]))
        evaluate(results, truth=truth, out=tmp_path / "out", workers=1)

    score(0.75)
    user.goto((tmp_path / "out/report.html").as_uri())
    user.click("[type=range]")
    chosen = user.evaluate(threshold)
    user.reload()
    assert user.evaluate(threshold) == chosen != "0.75"
    score(0.25)
    user.reload()
    assert user.evaluate(threshold) == "0.25" and user.text("#recall") == "1.000"
