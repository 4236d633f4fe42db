"""The figures inside a loop are those of `evaluate` and of pycocotools."""

import contextlib
import io
import json
import shutil

import albumentations as A
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms import v2

from shardwright import (
    Compose,
    Evaluator,
    InputError,
    Letterbox,
    OutputWriter,
    RandomHorizontalFlip,
    Resize,
    caption_loader,
    convert,
    detection_loader,
    evaluate,
)
from tests.evaluation.cases import FIGURES
from tests.loaders.guessing import guesses


def filled(loader, **settings):
    evaluator = Evaluator(loader, **settings)
    for _, targets in loader:
        evaluator.update(guesses(targets), targets)
    return evaluator


def by_pycocotools(truth, results, iou_type="bbox"):
    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO(truth)
        scoring = COCOeval(known, known.loadRes(results), iou_type)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return pytest.approx(scoring.stats.tolist(), abs=1e-6)


def test_boxes_are_scored_in_source_pixels(data, boxed):
    """The detections are made in source pixels, and taken to the batch by hand."""
    truth = data / "coco/annotations/instances_val2017.json"
    generator, objects = np.random.default_rng(0), json.loads(truth.read_text())["annotations"]
    results = [
        item
        | {"bbox": (item["bbox"] * generator.uniform(0.8, 1, 4) ** [0, 0, 1, 1]).tolist(), "score": generator.random()}
        for item in objects
    ]
    categories = sorted(item["id"] for item in json.loads(truth.read_text())["categories"])
    loader = detection_loader(boxed, labels="index+1", transform=Compose([RandomHorizontalFlip(), Resize((70, 130))]))
    evaluator = Evaluator(loader)
    for _, targets in loader:
        predictions = []
        for target in targets:
            own = [item for item in results if item["image_id"] == target["image_id"]]
            corners = torch.tensor([item["bbox"] for item in own], dtype=torch.float64).reshape(-1, 2, 2).cumsum(1)
            boxes = (corners * target["geometry"][:2] + target["geometry"][2:4]).sort(1).values.flatten(1)
            labels = [categories.index(item["category_id"]) + 1 for item in own]
            predictions.append({"boxes": boxes, "scores": [item["score"] for item in own], "labels": labels})
        evaluator.update(predictions, targets)
    metrics = evaluator.compute()
    assert [metrics[name] for name in FIGURES] == by_pycocotools(truth, results) and 0.3 < metrics["APs"] < 0.9


@pytest.mark.parametrize(("iou_type", "stored"), [("bbox", {"holdout": {"dev": 0.5}}), ("segm", {}), ("keypoints", {})])
def test_all_of_metrics_json_equals_that_of_evaluate(sample, converted, tmp_path, iou_type, stored):
    path = converted(sample, masks=True, resize="letterbox", size=128, **stored)
    split, sigmas = "dev" if stored else "val", {"keypoint_sigmas": [0.1] * 3} if iou_type == "keypoints" else {}
    evaluator = filled(detection_loader(path, split, 5, transform=Resize(96)), iou_type=iou_type, **sigmas)
    metrics = evaluator.compute()
    evaluator.save(tmp_path / "saved")

    results = tmp_path / "saved/detections.json"
    assert metrics == evaluate(results, dataset=path, split=split, iou_type=iou_type, out=tmp_path / "again", **sigmas)
    assert metrics == json.loads((tmp_path / "saved/metrics.json").read_text()) and 0.05 < metrics["AP"] < 0.95
    assert {file.name for file in (tmp_path / "again").glob("[!.]*")} == {
        file.name for file in results.parent.iterdir()
    }
    if iou_type == "segm":
        truth = sample / "annotations/instances_val.json"
        found = [{key: item[key] for key in item.keys() - {"bbox"}} for item in json.loads(results.read_text())]
        assert [metrics[name] for name in FIGURES] == by_pycocotools(truth, found, "segm")


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose([v2.Resize(70), v2.Pad(9), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]),
        A.Compose([A.LongestMaxSize(200), A.PadIfNeeded(200, 200), A.HorizontalFlip()]),
        Letterbox(300, align="center"),
    ],
)
def test_the_targets_themselves_score_1_after_any_librarys_resize(painted, transform):
    loader = detection_loader(painted(), transform=transform, train=True)
    evaluator = Evaluator(loader)
    for _, targets in loader:
        evaluator.update([target | {"scores": torch.ones(len(target["boxes"]))} for target in targets], targets)
    assert evaluator.compute()["AP"] == pytest.approx(1)


def test_stored_records_serve_once_the_source_is_gone(sample, tmp_path):
    convert(
        shutil.copytree(sample, tmp_path / "source"),
        tmp_path / "out",
        split=["val"],
        resize="stretch",
        size=64,
        workers=1,
    )
    before = filled(detection_loader(tmp_path / "out")).compute()
    shutil.rmtree(tmp_path / "source")
    after = filled(detection_loader(tmp_path / "out")).compute()
    assert [after[name] for name in FIGURES] == pytest.approx([before[name] for name in FIGURES])
    assert "is gone" in " ".join(after["warnings"])


def test_a_repeated_image_counts_once_and_what_is_not_scored_is_named(painted):
    loader = detection_loader(painted(), None, 8, train=False)
    evaluator, (_, targets) = Evaluator(loader), next(iter(loader))
    evaluator.update(guesses(targets), targets)
    once = evaluator.compute()
    evaluator.update(guesses(targets), targets)
    assert evaluator.compute() == once and once["images"] == 8 and "4 images" in " ".join(once["warnings"])

    evaluator.update([each | {"labels": each["labels"] + 4} for each in guesses(targets)], targets)
    assert "5, 6, 7" in " ".join(evaluator.compute()["warnings"])
    evaluator.update([{"boxes": [], "scores": [], "labels": []}] * 8, targets)
    assert evaluator.compute()["AP"] == 0
    evaluator.reset()
    with pytest.raises(InputError, match="no predictions"):
        evaluator.compute()


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"transform": v2.RandomRotation((10, 20))}, {}, "no geometry"),
        ({"mosaic": 1}, {}, "no geometry"),
        ({}, {"scores": [0.5] * 99}, "N scores"),
        ({}, {"boxes": [[0, 0, float("nan"), 1]], "scores": [1], "labels": [1]}, "NaN"),
        ({}, {"boxes": [[9, 9, 2, 2]], "scores": [1], "labels": [1]}, "x1, y1, x2, y2"),
        ({}, {"boxes": [[0, 0, 2, 2]], "scores": [1], "labels": [1], "masks": torch.ones(1, 28, 28)}, "image's size"),
    ],
)
def test_what_would_give_a_wrong_score_is_refused(painted, options, change, message):
    loader = detection_loader(painted(), **options)
    _, targets = next(iter(loader))
    with pytest.raises(InputError, match=message):
        Evaluator(loader, iou_type="segm").update([each | change for each in guesses(targets)], targets)


def test_another_loader_or_setting_is_refused(boxed):
    with pytest.raises(InputError, match="Give a detection_loader"):
        Evaluator(caption_loader(boxed))
    with pytest.raises(InputError, match="no setting head="):
        Evaluator(detection_loader(boxed), head="yolox")


def test_output_writer_saves_torchvisions_predictions(painted, tmp_path):
    loader, writer = (
        detection_loader(painted(), None, 5, train=False, transform=Resize(70)),
        OutputWriter(tmp_path / "raw"),
    )
    for _, targets in loader:
        writer.add(tuple(target["id"] for target in targets), tuple(guesses(targets)), tuple(targets))
    metrics = evaluate(
        tmp_path / "raw", dataset=painted(), head="end2end", numbering="dataset", out=tmp_path, workers=1
    )
    expected = filled(loader).compute()
    assert [metrics[name] for name in FIGURES] == pytest.approx([expected[name] for name in FIGURES])


@pytest.mark.parametrize(
    ("arrange", "saved"),
    [(lambda a, b: (a, b), [5, 6]), (lambda a, b: (a, [b, b], None), [5]), (lambda a, b: ([a, b],), [5, 6])],
)
def test_output_writer_takes_tuples(tmp_path, arrange, saved):
    OutputWriter(tmp_path).add(["a", "b"], arrange(torch.ones(2, 5), torch.ones(2, 6)))
    with np.load(next(tmp_path.iterdir())) as arrays:
        assert [arrays[name].shape[1] for name in arrays if name != "ids"] == saved
