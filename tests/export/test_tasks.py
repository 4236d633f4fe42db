"""The drawn sample of each task: it converts, exports, loads and scores."""

import json

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from playwright.sync_api import expect

import shardwright
from shardwright import InputError, evaluate, export, view
from tests.browser import browser, browser_page  # noqa: F401
from tests.making import Result, checksums

SCORING = {
    "segment": ("AP", "found.json", {"iou_type": "segm"}),
    "pose": ("AP", "found.json", {"iou_type": "keypoints", "keypoint_sigmas": [0.1] * 3}),
    "obb": ("mAP", "found", {}),
    "semantic": ("mIoU", "found", {}),
    "classify": ("top1", "found.csv", {}),
}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    made = {}

    def draw(task):
        if task not in made:
            folder = tmp_path_factory.mktemp(task)
            shardwright.sample(folder / "s", task=task, results=folder / SCORING[task][1])
            made[task] = Result(folder / "s", encoding="png"), folder / SCORING[task][1]
        return made[task]

    return draw


@pytest.mark.slow
@pytest.mark.parametrize("task", SCORING)
def test_its_results_score_fairly_and_the_report_draws_them(drawn, browser_page, tmp_path, task, monkeypatch):  # noqa: F811
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (result, found), (figure, _, flags) = drawn(task), SCORING[task]

    metrics = evaluate(found, dataset=result.path, split="val", out=tmp_path, workers=1, **flags)

    browser_page.goto((tmp_path / "report.html").as_uri())
    assert result.ledger == [] and 0.4 < metrics[figure] < 0.95
    assert browser_page.locator("#figures dd").first.inner_text() == f"{metrics[figure]:.3f}"
    assert browser_page.locator("figure").count() > 0
    assert (browser_page.locator("figure path").count() > 0) == (task != "classify")
    browser_page.set_viewport_size({"width": 400, "height": 800})
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 400

    erring = {f"val/{row.partition(',')[0]}" for row in (tmp_path / "errors.csv").read_text().splitlines()[1:]}
    with view(result.path, scores=tmp_path) as viewer:
        browser_page.goto(viewer.url)
        browser_page.get_by_label("Error").select_option("any error")
        expect(browser_page.locator("#images .mark + .words")).to_have_count(len(erring))
        assert (
            set(browser_page.locator("#images figure").evaluate_all("all => all.map(one => one.dataset.key)")) == erring
        )
        assert (browser_page.locator(".found path").count() > 0) == (task in ("segment", "pose", "obb"))


def test_class_folders_as_torchvision_reads_them(drawn, tmp_path):
    result, _ = drawn("classify")
    export(result.path, tmp_path / "out", to="folder", workers=1)
    folder = torchvision.datasets.ImageFolder(tmp_path / "out/train")
    assert {image.tobytes(): folder.classes[label] for image, label in folder} == {
        record.pixels.tobytes(): record.annotation.name for record in result.splits["train"]
    }


def test_mask_folders_are_read_again(drawn, tmp_path):
    result, _ = drawn("semantic")
    export(result.path, tmp_path / "out", to="masks", workers=1)
    again = Result(tmp_path / "out")
    assert again.classes == result.classes
    for record in result.splits["val"]:
        name = record.id.replace(".jpg", ".png")
        assert np.array_equal(Image.open(tmp_path / "out/masks/val" / name), record.class_mask)
        assert np.array_equal(again.records[name].class_mask, record.class_mask)


@pytest.mark.parametrize(("task", "to"), [("classify", "masks"), ("semantic", "folder")])
def test_a_layout_for_other_labels_is_refused(drawn, tmp_path, task, to):
    with pytest.raises(InputError, match=f"--to {to} needs"):
        export(drawn(task)[0].path, tmp_path / "out", to=to, workers=1)


@pytest.mark.slow
def test_both_frameworks_load_class_masks(drawn):
    result, _ = drawn("semantic")
    expected = sorted(int((record.class_mask == 3).sum()) for record in result.splits["val"])
    examples = shardwright.MapDataset(result.path, "val", kind="segmentation")
    for batches in (
        torch.utils.data.DataLoader(examples, 3, collate_fn=examples.collate),
        shardwright.segmentation_loader(result.path, "val", 3),
        shardwright.tfdata.load(result.path, "val", 3, kind="segmentation"),
    ):
        pairs = [pair for images, masks in batches for pair in zip(images, masks, strict=True)]
        assert sorted(int((np.asarray(mask) == 3).sum()) for _, mask in pairs) == expected
        assert all(np.size(image) == 3 * np.size(mask) for image, mask in (map(np.asarray, pair) for pair in pairs))


def test_a_sample_replaces_nothing(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps([]))
    before = checksums(tmp_path)
    for results in ("mine.json", "s/found.json"):
        with pytest.raises(InputError, match=results):
            shardwright.sample(tmp_path / "s", results=tmp_path / results)
    assert checksums(tmp_path) == before
