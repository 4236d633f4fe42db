"""The page of `shardwright inspect --html`, in Chromium."""

import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pycocotools.coco import COCO

from shardwright import inspect, open_dataset
from tests import making
from tests.browser import browser, browser_page  # noqa: F401
from transforms_lib.reports import ledger
from transforms_lib.reports.inspection import html, statistics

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


def covered(paths, size):
    """Which pixels of an image the browser takes to lie in each of these outlines."""
    test = """(all, [width, height]) => all.map(path => {
        const canvas = new OffscreenCanvas(width, height).getContext("2d");
        canvas.fill(new Path2D(path.getAttribute("d")), "evenodd");
        const { data } = canvas.getImageData(0, 0, width, height);
        return data.filter((_, at) => at % 4 === 3).map(alpha => alpha > 127).join("");
    })"""
    return [
        np.frombuffer(each.encode(), "u1").reshape(size[::-1]) - ord("0")
        for each in paths.evaluate_all(test, list(size))
    ]


def numbers(locator, *names):
    return locator.evaluate_all("(all, names) => all.map(one => names.map(name => +one.getAttribute(name)))", names)


def test_the_gallery_draws_the_sources_labels_on_its_pixels(show, converted, sample):
    truth = COCO(sample / "annotations/instances_val.json")
    captions = json.loads((sample / "annotations/captions_val.json").read_text())["annotations"]
    page = show(converted(sample, split="val", masks=True, encoding="float32", normalize="vgg"))
    assert page.locator("#gallery figure").count() == len(truth.imgs)
    for image_id, image in truth.imgs.items():
        figure, objects = page.locator(f'#gallery [data-id="{image_id}"]'), truth.imgToAnns[image_id]
        pixels = embedded(figure.locator(".frame image").first)
        source = Image.open(sample / "val" / image["file_name"]).resize(pixels.size)
        assert np.abs(np.asarray(pixels, float) - source).mean() < 3
        objects.sort(key=lambda item: -max(item["bbox"][2:]))  # the small are drawn last
        np.testing.assert_array_equal(
            covered(figure.locator(".box path"), pixels.size), list(map(truth.annToMask, objects))
        )
        boxes = numbers(figure.locator(".box rect"), "x", "y", "width", "height")
        np.testing.assert_allclose(boxes, [item["bbox"] for item in objects], atol=0.1)
        points = np.reshape([value for item in objects for value in item.get("keypoints", [])], (-1, 3))[:, :2]
        assert sorted(numbers(figure.locator("circle"), "cx", "cy")) == sorted(points.tolist())
        expected = [item["caption"] for item in captions if item["image_id"] == image_id]
        assert figure.locator(".caption").all_text_contents() == expected


def test_the_gallery_filters_by_split_and_hides_layers(show, converted, sample):
    page = show(converted(sample, masks=True))
    figures = page.locator("#gallery figure:visible")
    assert figures.count() == 9
    page.get_by_role("button", name="Show all").click()
    assert figures.count() == page.locator("#gallery figure").count() >= 32
    page.get_by_label("Split").select_option("val")
    assert figures.evaluate_all("all => all.map(one => one.dataset.split)") == ["val"] * 8
    for layer, drawn in {"boxes": ".box rect", "names": "text", "masks": ".masked path", "keypoints": "circle"}.items():
        assert page.locator(f"#gallery {drawn}:visible").count()
        page.get_by_label(layer).uncheck()
        assert not page.locator(f"#gallery {drawn}:visible").count()


def test_a_picture_is_enlarged_on_the_screen_and_by_keys(show, converted, sample):
    page = show(converted(sample, masks=True))
    viewer, ids = page.get_by_role("dialog"), page.locator("#gallery figcaption > b").all_text_contents()
    page.get_by_label("captions").focus()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)

    place = viewer.locator("image").first.bounding_box()
    assert viewer.locator("b").inner_text() == ids[1]
    assert place["y"] >= 0 and place["y"] + place["height"] <= 900 and place["width"] > 900
    viewer.locator(".picture").click()
    assert viewer.locator("image").first.bounding_box()["height"] == pytest.approx(3 * place["height"], rel=0.01)
    for key, shown in ("ArrowLeft", ids[0]), ("ArrowLeft", ids[-1]), ("ArrowRight", ids[0]):
        page.keyboard.press(key)
        assert viewer.locator("b").inner_text() == shown
    page.keyboard.press("Escape")
    expect(page.locator("#gallery .enlarge").nth(1)).to_be_focused()
    assert not viewer.is_visible()


def test_after_back_the_filters_and_the_page_agree(show, converted, sample, tmp_path):
    page = show(converted(sample, masks=True))
    page.get_by_label("Split").select_option("val")
    page.get_by_label("masks").uncheck()
    page.get_by_role("link", name="Ledger").click()
    page.get_by_label("Split").select_option("train")
    page.goto(making.put(tmp_path / "other.html", "<p>other").as_uri())

    for _ in range(2):
        page.go_back()
        splits = page.locator("#gallery figure:visible").evaluate_all("all => all.map(one => one.dataset.split)")
        assert set(splits) == {page.get_by_label("Split").input_value()} == {"train"}
        assert not page.get_by_label("masks").is_checked() and not page.locator(".masked path:visible").count()


def test_each_class_of_real_data_has_pictures_and_people_have_their_skeleton(show, converted, data):
    truth = COCO(data / "coco/annotations/person_keypoints_val2017.json")
    things = COCO(data / "coco/annotations/instances_val2017.json")
    page = show(converted(data / "coco", split="val2017"))

    labels = sorted({item["category_id"] for item in things.anns.values()})
    pictured = page.locator("#gallery [data-label]").evaluate_all("all => all.map(one => +one.dataset.label)")
    assert sorted(set(pictured)) == labels
    for label in labels[::16]:
        page.get_by_label("Class").select_option(str(label))
        shown = page.locator("#gallery figure:visible").evaluate_all("all => all.map(one => +one.dataset.id)")
        assert shown and set(shown) <= set(things.getImgIds(catIds=label))
    page.get_by_label("Class").select_option("person")
    clear = page.locator("#gallery figure:visible .box:not(.dim) text").all_text_contents()
    assert set(clear) == {"person", "person (crowd)"}
    figure = page.locator('#gallery [data-id="368212"]')
    [points] = (np.reshape(item["keypoints"], (-1, 3)).tolist() for item in truth.imgToAnns[368212])
    limbs = [[points[end - 1] for end in limb] for limb in truth.cats[1]["skeleton"]]
    drawn = np.reshape(re.findall(r"[\d.]+", figure.locator(".pose path").get_attribute("d")), (-1, 2, 2))
    assert sorted(map(sorted, drawn.astype(float).tolist())) == sorted(
        sorted([start[:2], end[:2]]) for start, end in limbs if start[2] and end[2]
    )


def test_labels_leave_small_objects_in_view(show, converted, tmp_path):
    boxes = [[2 + 3 * (number % 8), 8 + 3 * (number // 8), 1.5, 1.5] for number in range(32)]
    objects = [making.annotation(id=number, bbox=box) for number, box in enumerate(boxes)]
    page = show(converted(making.coco(tmp_path / "source", [making.image_entry(1)], objects)))

    def places(selector):
        found = page.locator(selector).evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")
        return np.array([[item[side] for side in ("left", "top", "right", "bottom")] for item in found])

    small, labels = places("#gallery .box rect"), places("#gallery text:visible")
    centres = (small[:, None, :2] + small[:, None, 2:]) / 2
    assert 0 < len(labels) < 32 and not ((labels[:, :2] < centres) & (centres < labels[:, 2:])).all(-1).any()
    page.locator("#gallery .picture").click()
    assert len(places("#viewer text:visible")) == 32


@pytest.mark.parametrize("source_format", ["coco", "yolo"])
def test_a_dropped_object_is_marked_where_it_was(show, converted, tmp_path, source_format):
    width, height = making.SIZE
    if source_format == "coco":
        boxes = [making.BOX, [width / 4, height / 2, width / 2, 0], [500, 0, 9, height]]
        objects = [making.annotation(id=number, bbox=box) for number, box in enumerate(boxes)]
        making.coco(tmp_path / "source", [making.image_entry(1)], objects)
    else:
        making.put(tmp_path / "source/images/train/1.jpg", making.encoded())
        making.put(tmp_path / "source/labels/train/1.txt", "0 .5 .5 .2 .2\n0 .5 .5 .5 0\n")
    page = show(converted(tmp_path / "source", resize="stretch", size="200x100", max_dropped="100%"))

    marks = numbers(page.locator("#noted .box.dropped rect"), "x", "y", "width", "height")
    assert sorted(marks) == [[50, 50, 100, 0.01], [200, 0, 0.01, 100]][: 2 if source_format == "coco" else 1]
    assert "dropped: empty_box" in page.locator("#noted .keys").inner_text()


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
    expected = np.asarray(Image.open(root / "SegmentationClass/000032.png"))
    drawn = covered(figure.locator(".region path"), expected.shape[::-1])
    np.testing.assert_array_equal(drawn, [expected == value for value in np.unique(expected)])
    assert figure.locator(".key").all_inner_texts() == ["aeroplane", "person", "background", "void"]


def test_class_masks_are_counted_and_each_class_has_its_own_colour(show, converted, data):
    root = data / "formats/masks-palette"
    masks = [np.asarray(Image.open(path)) for path in (root / "SegmentationClass").iterdir()]
    classes = inspect(converted(root))["classes"]
    for item in classes:
        pixels = [int((mask == item["label"]).sum()) for mask in masks]
        assert (item["counts"], item["mask_pixels"]) == ({"train": sum(map(bool, pixels))}, {"train": sum(pixels)})
    assert classes[0]["counts"] == {"train": 3}

    page = show(converted(data / "tasks/cityscapes"))
    keys = page.locator("#gallery .key").all_inner_texts()
    colours = page.locator("#classes .key").evaluate_all("all => all.map(one => one.getAttribute('style'))")
    assert (keys[0], keys[-1]) == ("road", "void") and len(set(colours)) == len(colours) == 19


def test_a_small_object_in_a_large_photograph_has_its_stored_pixels(show, converted, data):
    dataset = converted(data / "formats/large-aerial")
    page, record = show(dataset), open_dataset(dataset).get("DJI_0028.JPG")
    images = page.locator('#gallery [data-id="DJI_0028.JPG"] image')
    windows = np.array(numbers(images, "x", "y", "width", "height"), int)[1:]
    for x1, y1, x2, y2 in record.boxes:
        assert ((windows[:, :2] <= (x1, y1)) & (windows[:, :2] + windows[:, 2:] >= (x2, y2))).all(1).any()
    x, y, width, height = windows[-1]
    assert np.abs(np.asarray(embedded(images.last), float) - record.pixels[y : y + height, x : x + width]).mean() < 5
    page.locator('#gallery [data-id="DJI_0028.JPG"] .close-ups button').first.click()
    assert int(page.locator("#scale").inner_text().rstrip("%")) >= 100


def test_captions_are_whole(show, converted, data):
    root = data / "formats/sidecar-captions"
    expected = [path.read_text().strip() for path in root.glob("0*.txt")]
    assert max(map(len, expected)) > 300
    assert sorted(show(converted(root)).locator("#gallery .caption").all_text_contents()) == sorted(expected)


def test_every_split_has_ledger_lines_and_every_picture_its_dropped_boxes(show, converted, data, monkeypatch):
    monkeypatch.setattr(html, "LINES_OF_A_REASON", 20)
    monkeypatch.setattr(html, "ENOUGH_PICTURES", 0)
    dataset = converted(data / "coco", min_box=16, limit=20)
    page, lines = show(dataset), list(map(json.loads, (dataset / "ledger.jsonl").read_text().splitlines()))

    splits = page.locator('#lines [data-reason="box_too_small"] td:first-child').all_inner_texts()
    assert splits == ["train2017"] * 10 + ["val2017"] * 10
    sizes = """all => all.map(one => [
        one.dataset.id, [...one.querySelectorAll(".box.dropped rect")].map(box => box.width.baseVal.value)
    ])"""
    for image_id, widths in page.locator("#gallery figure").evaluate_all(sizes):
        boxes = [line["object"]["box"] for line in lines if line["id"] == image_id]
        assert sorted(widths) == pytest.approx(sorted(box[2] - box[0] for box in boxes), abs=0.02)
    lost = [int(text.replace(",", "")) for text in page.locator("#reasons td:nth-child(4)").all_inner_texts()]
    assert min(lost) > 0 and f"Objects dropped\n{sum(lost):,}" in page.locator(".tiles").inner_text()
    page.locator("#lines button").first.click()
    assert page.locator("#viewer .box.dropped").count()


def test_class_folders_and_their_repeats_are_shown(show, converted, tmp_path):
    for name, seed in {"train/<b>/a.jpg": 1, "train/bee/b.jpg": 2, "val/bee/<i>.jpg": 1}.items():
        making.put(tmp_path / "source" / name, making.encoded(making.picture(seed=seed)))
    page = show(converted(tmp_path / "source"))
    assert sorted(page.locator("#gallery .key").all_inner_texts()) == ["<b>", "bee", "bee"]
    repeat = page.locator("#repeats figure").inner_text()
    assert "<b>/a.jpg train" in repeat and "also bee/<i>.jpg in val" in repeat
    assert "more than one split" in page.locator(".warning").first.inner_text()


def test_a_long_ledger_is_cut_by_reason_and_filters(show, converted, tmp_path, monkeypatch):
    clipped = [making.annotation(1, id=number, bbox=[50, 5, 20, 15]) for number in range(500)]
    empty = making.annotation(2, id=500, bbox=[5, 5, 0, 0])
    source = making.coco(tmp_path / "source", list(map(making.image_entry, (1, 2, 3))), [*clipped, empty])
    (source / "3.jpg").unlink()
    monkeypatch.setattr(ledger, "_BLOCK", 1000)
    page = show(converted(source, max_dropped="100%"))

    assert "box_clipped\trepaired\t500" in page.locator("#reasons").inner_text()
    assert page.get_by_text("a sample: 402 of 502 lines").is_visible()
    assert page.locator('#noted [data-id="1"] .box').count() == 500
    rows = page.locator("#lines tbody tr:visible")
    for reason, count, pictured in (("box_clipped", 400, ["1"]), ("empty_box", 1, ["2"]), ("missing_image", 1, [])):
        page.get_by_label("Reason").select_option(reason)
        assert rows.locator("td:nth-child(4)").all_inner_texts() == [reason] * count
        assert page.locator("#noted figure:visible figcaption > b").all_inner_texts() == pictured
    page.get_by_label("Reason").select_option("all")
    page.get_by_label("Find").fill("3.JPG")
    assert rows.locator("td:nth-child(2)").all_inner_texts() == ["3"]


def test_each_section_says_whether_it_is_from_a_sample(show, converted, sample, monkeypatch):
    monkeypatch.setattr(statistics, "MOST_RECORDS", 10)
    monkeypatch.setattr(statistics, "MOST_DECODED", 2)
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
    page = show(converted(source, max_dropped="100%"))

    for place in ("#classes .key", "#gallery .box text", "#gallery circle title", "#gallery .caption"):
        assert page.locator(place).all_text_contents() == NAMES
    assert page.locator("#gallery figure").get_attribute("data-id") == NAMES[-1]
    assert page.locator("#lines td:nth-child(2)").all_inner_texts() == [NAMES[-1]] * len(NAMES)
    assert page.locator("img").count() == 0
