import json

import pytest
from PIL import Image

from beam_pipelines import evaluate
from tests.browser import browser_page  # noqa: F401

NAMES = ["<script>alert(1)</script>", 'it\'s "x"', "../x", "[bold]", "</text><img src=x onerror=alert(1)>"]


@pytest.fixture
def page(browser_page):  # noqa: F811
    return browser_page


def column(page, number):
    return page.locator(f"#classes tbody td:nth-child({number})").all_text_contents()


def test_the_report_of_a_real_model(page, data, tmp_path):
    metrics = evaluate(
        data / "yolo/coco/heads",
        truth=data / "yolo/coco/instances.json",
        images=data / "coco/val2017",
        cfg=data / "yolo/models/yolo-fastest-1.1-xl.cfg",
        resize="letterbox",
        size=320,
        round="nearest",
        out=tmp_path,
    )
    page.goto((tmp_path / "report.html").as_uri())

    assert page.locator("#figures dd").all_text_contents()[:2] == ["0.186", "0.392"]
    assert column(page, 1)[0] == "person" and sorted(column(page, 1)) == sorted(metrics["per_class"])
    page.get_by_role("button", name="AP").click()
    assert column(page, 4) == [f"{ap:.3f}" for ap in sorted(metrics["per_class"].values())]
    for _ in range(2):
        page.get_by_role("button", name="Detections").click()
    counts = [int(count.replace(",", "")) for count in column(page, 3)]
    assert counts == sorted(counts, reverse=True)
    assert page.locator("#curves polyline").count() == 7
    in_truth_rows = page.locator("#confusion tbody tr:not(:last-child) td").all_text_contents()
    assert sum(int(count or 0) for count in in_truth_rows) == 507 - 4  # every object but the crowds
    widths = page.evaluate(
        """Promise.all([...document.querySelectorAll("#worst image")].map(async (shown) => {
            const image = Object.assign(new Image(), {src: shown.getAttribute("href")});
            await image.decode();
            return image.naturalWidth;
        }))"""
    )
    assert len(widths) == 12 and min(widths) > 200
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_names_stay_text_and_boxes_lie_where_they_should(page, tmp_path):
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
    results = [objects[0] | {"score": 0.9}, objects[1] | {"score": 0.8, "category_id": 2}]
    (tmp_path / "<b>.json").write_text(json.dumps(results))
    evaluate(tmp_path / "<b>.json", truth=tmp_path / "truth.json", out=tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())

    assert page.locator("h1").text_content() == "Evaluation of <b>.json"
    assert column(page, 1) == NAMES
    assert page.locator("#worst rect title").all_text_contents() == [f"{NAMES[0]} 0.90", f"{NAMES[2]} 0.80", *NAMES]
    assert page.locator("#worst figcaption").text_content() == f"{NAMES[0]}: 3 missed, 0 false, 1 of the wrong class"
    assert page.locator("#confusion td.right, #confusion td.wrong").nth(0).get_attribute("title").startswith(NAMES[0])
    assert page.locator("#worst text").first.text_content() == f"{NAMES[0]} 0.90"
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    photo, box = page.locator("#worst image").bounding_box(), page.locator("#worst rect").last.bounding_box()
    centre = (box["x"] + box["width"] / 2 - photo["x"]) / photo["width"]
    assert centre == pytest.approx(430 / 600, abs=0.005)
