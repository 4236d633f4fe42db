"""The page of `shardwright inspect --html`, in Chromium."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from tests import making
from tests.browser import browser_page  # noqa: F401
from transforms_lib.reports.inspection import inspect, ledger, sampling

NAMES = ["<script>", 'it\'s "x"', "../x", "[bold]", "</title></svg><img src=x onerror=alert(1)>"]


@pytest.fixture
def show(browser_page, tmp_path):  # noqa: F811
    def open_page(dataset):
        inspect(dataset, html=tmp_path / "page.html")
        browser_page.goto((tmp_path / "page.html").as_uri())
        return browser_page

    return open_page


def embedded(image):
    return Image.open(io.BytesIO(base64.b64decode(image.get_attribute("href").partition(",")[2])))


def numbers(locator, *names):
    return locator.evaluate_all("(all, names) => all.map(one => names.map(name => +one.getAttribute(name)))", names)


def test_the_gallery_draws_the_sources_labels_on_its_pixels(show, converted, sample):
    truth = COCO(sample / "annotations/instances_val.json")
    captions = json.loads((sample / "annotations/captions_val.json").read_text())["annotations"]
    page = show(converted(sample, split="val", masks=True, encoding="float32", normalize="vgg"))
    assert page.locator("#gallery figure").count() == len(truth.imgs)
    for image_id, image in truth.imgs.items():
        figure, objects = page.locator(f'#gallery [data-id="{image_id}"]'), truth.imgToAnns[image_id]
        pixels, mask = map(embedded, figure.locator("image").all())
        source = Image.open(sample / "val" / image["file_name"]).resize(pixels.size)
        assert np.abs(np.asarray(pixels, float) - source).mean() < 3
        union = Image.fromarray(np.max([truth.annToMask(item) for item in objects], axis=0))
        covered = np.asarray(mask.convert("RGBA"))[..., 3] > 0
        assert np.array_equal(covered, union.resize(mask.size, Image.Resampling.NEAREST))
        boxes = numbers(figure.locator("rect"), "x", "y", "width", "height")
        np.testing.assert_allclose(boxes, [item["bbox"] for item in objects], atol=0.1)
        points = np.reshape([value for item in objects for value in item.get("keypoints", [])], (-1, 3))[:, :2]
        assert numbers(figure.locator("circle"), "cx", "cy") == points.tolist()
        expected = [item["caption"] for item in captions if item["image_id"] == image_id]
        assert figure.locator(".caption").all_text_contents() == expected


def test_the_gallery_filters_by_split_and_hides_layers(show, converted, sample):
    page = show(converted(sample, masks=True))
    figures = page.locator("#gallery figure:visible")
    assert figures.count() == 8
    page.get_by_role("button", name="Show all 32").click()
    assert figures.count() == 32
    page.get_by_label("Split").select_option("val")
    assert figures.evaluate_all("all => all.map(one => one.dataset.split)") == ["val"] * 8
    for layer, drawn in {"boxes": "rect", "names": "text", "masks": ".mask", "keypoints": "circle"}.items():
        assert page.locator(f"#gallery {drawn}:visible").count()
        page.get_by_label(layer).uncheck()
        assert not page.locator(f"#gallery {drawn}:visible").count()
    figures.first.locator("svg").click()
    assert figures.first.bounding_box()["width"] > 3 * figures.last.bounding_box()["width"]


def test_the_tables_and_charts_count_the_annotations(show, converted, sample):
    train, val = (COCO(sample / f"annotations/instances_{split}.json") for split in ("train", "val"))
    page = show(converted(sample, masks=True))
    rows = [row.split() for row in page.locator("#classes tbody tr").all_inner_texts()]
    assert {name: [int(in_train), int(in_val)] for name, _, in_train, in_val in rows} == {
        item["name"]: [len(truth.getAnnIds(catIds=label)) for truth in (train, val)] for label, item in val.cats.items()
    }
    middling = sum(32**2 <= item["bbox"][2] * item["bbox"][3] < 64**2 for item in train.anns.values())
    assert page.locator(f'#box_sizes [title="train, 32–63: {middling}"]').is_visible()
    assert page.locator("#caption_lengths").is_visible() and page.locator("#channels").is_visible()


def test_voc_class_masks_are_drawn_and_named(show, converted, data):
    root = data / "voc/VOCdevkit/VOC2007"
    figure = show(converted(root, masks=True, split="trainval")).locator('#gallery [data-id="000032"]')
    layer = embedded(figure.locator(".mask"))
    expected = np.asarray(Image.open(root / "SegmentationClass/000032.png").resize(layer.size)) > 0
    assert np.array_equal(np.asarray(layer.convert("RGBA"))[..., 3] > 0, expected)
    assert figure.locator(".key").all_inner_texts() == ["aeroplane", "person"]


def test_class_folders_and_their_repeats_are_shown(show, converted, tmp_path):
    for name, seed in {"train/<b>/a.jpg": 1, "train/bee/b.jpg": 2, "val/bee/<i>.jpg": 1}.items():
        making.put(tmp_path / "source" / name, making.encoded(making.picture(seed=seed)))
    page = show(converted(tmp_path / "source"))
    assert sorted(page.locator("#gallery .key").all_inner_texts()) == ["<b>", "bee", "bee"]
    repeat = page.locator("#repeats figure").inner_text()
    assert "<b>/a.jpg train" in repeat and "also bee/<i>.jpg in val" in repeat
    assert "more than one split" in page.locator(".warning").inner_text()


def test_a_long_ledger_is_cut_by_reason_and_filters(show, converted, tmp_path, monkeypatch):
    clipped = [making.annotation(1, id=number, bbox=[50, 5, 20, 15]) for number in range(500)]
    empty = making.annotation(2, id=500, bbox=[5, 5, 0, 0])
    source = making.coco(tmp_path / "source", list(map(making.image_entry, (1, 2, 3))), [*clipped, empty])
    (source / "3.jpg").unlink()
    monkeypatch.setattr(ledger, "_BLOCK", 1000)
    page = show(converted(source))

    assert "box_clipped\trepaired\t500" in page.locator("#reasons").inner_text()
    assert page.get_by_text("a sample: 202 of 502 lines").is_visible()
    assert "100 of 500 objects drawn" in page.locator('#noted [data-id="1"]').inner_text()
    rows = page.locator("#lines tbody tr:visible")
    for reason, count, pictured in (("box_clipped", 200, ["1"]), ("empty_box", 1, ["2"]), ("missing_image", 1, [])):
        page.get_by_label("Reason").select_option(reason)
        assert rows.locator("td:nth-child(4)").all_inner_texts() == [reason] * count
        assert page.locator("#noted figure:visible figcaption > b").all_inner_texts() == pictured
    page.get_by_label("Reason").select_option("all")
    page.get_by_label("Find").fill("3.JPG")
    assert rows.locator("td:nth-child(2)").all_inner_texts() == ["3"]


def test_each_section_says_whether_it_is_from_a_sample(show, converted, sample, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_RECORDS", 10)
    monkeypatch.setattr(sampling, "MOST_DECODED", 2)
    page = show(converted(sample, masks=True))
    bases = page.locator("section").evaluate_all(
        "all => all.map(one => [one.id, one.querySelector('.basis').innerText])"
    )
    assert dict(bases) == {
        "gallery": "a sample: 18 of 40 images",
        **dict.fromkeys(("classes", "charts"), "from a sample: 18 of 40 images"),
        "channels": "from a sample: 4 of 40 images",
        **dict.fromkeys(("splits", "repeats", "ledger"), "exact"),
    }


def test_users_text_stays_text(show, converted, tmp_path):
    categories = [{"id": label, "name": name, "keypoints": [name]} for label, name in enumerate(NAMES, 1)]
    objects = [
        making.annotation(NAMES[-1], id=label, category_id=label, bbox=[50, 5, 20, 15], keypoints=[55, 9, 2])
        for label in range(1, len(NAMES) + 1)
    ]
    images = [making.image_entry(NAMES[-1], file_name="1.jpg")]
    source = making.coco(tmp_path / "source", images, objects, categories, name="instances_train.json")
    captions = [{"id": number, "image_id": NAMES[-1], "caption": name} for number, name in enumerate(NAMES)]
    making.put(source / "captions_train.json", json.dumps({"images": images, "annotations": captions}))
    page = show(converted(source))

    for place in ("#classes .key", "#gallery rect title", "#gallery circle title", "#gallery .caption"):
        assert page.locator(place).all_text_contents() == NAMES
    assert page.locator("#gallery text").first.text_content() == NAMES[0]
    assert page.locator("#gallery figure").get_attribute("data-id") == NAMES[-1]
    assert page.locator("#lines td:nth-child(2)").all_inner_texts() == [NAMES[-1]] * len(NAMES)
    assert page.locator("img").count() == 0
