"""With no flag, a figure is the one that the field's own tool gives, or the run stops and names the cause."""

import json
import shutil

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask

import shardwright
from shardwright import InputError
from tests.making import (
    BOX,
    Result,
    annotation,
    coco,
    encoded,
    image_entry,
    numbered_coco,
    picture,
    put,
    voc,
    voc_object,
    voc_xml,
)

CATEGORIES = [{"id": 4, "name": "cat"}, {"id": 7, "name": "dog"}, {"id": 9, "name": "hen"}]


def found(image=1, box=BOX, category=1, score=0.9, **more):
    return {"image_id": image, "category_id": category, "bbox": box, "score": score, **more}


@pytest.fixture
def score(tmp_path):
    def run(results, **settings):
        given = put(tmp_path / "results.json", json.dumps(results)) if isinstance(results, list | dict) else results
        return shardwright.evaluate(given, out=tmp_path / "scores", workers=1, **settings)

    return run


def noisy_lvis_results(truth, iou_type):
    random, sizes = (
        np.random.default_rng(5),
        {image["id"]: (image["height"], image["width"]) for image in truth["images"]},
    )
    used, results = sorted({item["category_id"] for item in truth["annotations"]}), []
    crowded = truth["annotations"][0]["image_id"]
    for item in truth["annotations"]:
        absent = next(image["neg_category_ids"] for image in truth["images"] if image["id"] == item["image_id"])
        for _ in range(400 if item is truth["annotations"][0] else 3):
            box = np.abs(item["bbox"] + random.normal(0, 0.08, 4) * np.tile(item["bbox"][2:], 2)).round(2).tolist()
            category = random.choice([item["category_id"]] * 2 + [random.choice(used), random.choice(absent or used)])
            results.append(found(item["image_id"], box, int(category), random.random()))
    assert sum(result["image_id"] == crowded for result in results) > 300
    for result in results if iou_type == "segm" else ():
        [rle] = coco_mask.frPyObjects(np.array([result.pop("bbox")]), *sizes[result["image_id"]])
        result["segmentation"] = rle | {"counts": rle["counts"].decode()}
    return results


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_lvis_equals_its_own_package(score, data, tmp_path, monkeypatch, iou_type):
    import lvis

    monkeypatch.setattr(np, "float", float, raising=False)  # which the package still uses
    path = data / "wild/lvis/lvis_val_100.json"
    results = noisy_lvis_results(json.loads(path.read_text()), iou_type)

    ours = score(results, truth=path, iou_type=iou_type)

    theirs = lvis.LVISEval(str(path), str(tmp_path / "results.json"), iou_type)
    theirs.run()
    expected = {name.replace("AR@", "AR").removesuffix("@300"): value for name, value in theirs.results.items()}
    assert ours["metric"] == "lvis" and expected["AP"] > 0.01
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert score(results, truth=path, iou_type=iou_type, metric="coco")["AP"] < ours["AP"]


def test_lvis_keeps_its_rules_through_a_dataset_or_stops(score, tmp_path):
    images = [image_entry(n, neg_category_ids=[], not_exhaustive_category_ids=[]) for n in (1, 2)]
    source = coco(tmp_path / "s", images, [annotation(1, category_id=4), annotation(2, category_id=7)], CATEGORIES)
    dataset = Result(source).path
    results = [found(1, category=4, score=0.5), found(2, category=7, score=0.5), found(2, category=4)]

    assert score(results, dataset=dataset)["AP"] == pytest.approx(1)
    shutil.rmtree(source)
    with pytest.raises(InputError, match=r"LVIS.*--metric coco.*--truth"):
        score(results, dataset=dataset)
    assert score(results, dataset=dataset, metric="coco")["AP"] == pytest.approx(0.75)


@pytest.mark.parametrize("change", ["moved", "added", "renamed", "image removed"])
def test_a_source_that_has_changed_does_not_change_the_score(score, tmp_path, change):
    source, results = numbered_coco(tmp_path / "s", 3), [found(n) for n in range(3)]
    dataset = Result(source, resize="letterbox", size=32).path
    assert score(results, dataset=dataset)["warnings"] == []
    document = json.loads((source / "annotations.json").read_text())
    document["annotations"][0]["bbox"] = [30, 20, 20, 15] if change == "moved" else BOX
    document["annotations"] += [annotation(0, bbox=[40, 20, 9, 9])] * (change == "added")
    document["categories"][0]["name"] = "dog" if change == "renamed" else "cat"
    del document["images"][: change == "image removed"]
    put(source / "annotations.json", json.dumps(document))

    metrics = score(results, dataset=dataset)

    assert (metrics["AP"], metrics["images"]) == (pytest.approx(1), 3)
    assert "now has other labels" in metrics["warnings"][0]


@pytest.mark.parametrize("truth", ["source", "gone", "renamed"])
def test_objects_that_training_leaves_out_still_count(score, tmp_path, truth):
    small = voc_object(box=[40, 5, 43, 8]) + voc_object(box=[50, 5, 53, 8], extra="<difficult>1</difficult>")
    source = voc(tmp_path / "s", {"a": voc_xml(voc_object() + small)})
    dataset = Result(source, min_box=8, rename={"cat": "pet"} if truth == "renamed" else None).path
    if truth == "gone":
        shutil.rmtree(source)

    assert score([found("a")], dataset=dataset)["mAP"] == 0.5


def test_small_keypoints_that_only_the_source_had_stop_the_run(score, tmp_path):
    points = {"keypoints": [12, 8, 2]}
    source = coco(tmp_path / "s", annotations=[annotation(**points), annotation(bbox=[11, 7, 2, 2], **points)])
    dataset = Result(source, min_box=8).path
    shutil.rmtree(source)
    with pytest.raises(InputError, match=r"--min-box.*--truth"):
        score([found(**points)], dataset=dataset, iou_type="keypoints", keypoint_sigmas=[0.1])


@pytest.mark.parametrize("given", ["source", "records"])
def test_oks_takes_part_of_the_box_where_no_area_is_stated(score, tmp_path, given):
    """25 pixels off, in 0.53 of 200 × 200, is an OKS of 0.69: four of the ten thresholds."""
    put(tmp_path / "s/images/val/a.jpg", encoded(picture((400, 400))))
    put(tmp_path / "s/labels/val/a.txt", "0 0.5 0.5 0.5 0.5 0.5 0.5 2\n")
    put(tmp_path / "s/data.yaml", "val: images/val\nnames: [fish]\nkpt_shape: [1, 3]\n")
    dataset = Result(tmp_path / "s").path
    if given == "records":
        shutil.rmtree(tmp_path / "s")
    results = [found("a", [100, 100, 200, 200], 0, keypoints=[225, 200, 1])]

    assert score(results, dataset=dataset, iou_type="keypoints", keypoint_sigmas=[0.1])["AP"] == pytest.approx(0.4)


def test_keypoints_under_a_flip_are_swapped_back(tmp_path):
    categories = [{"id": 1, "name": "cat", "keypoints": ["left_eye", "right_eye"]}]
    source = coco(tmp_path / "s", annotations=[annotation(keypoints=[11, 8, 2, 28, 8, 2])], categories=categories)
    loader = shardwright.detection_loader(Result(source).path, transform=shardwright.RandomHorizontalFlip(1.0))
    evaluator = shardwright.Evaluator(loader, iou_type="keypoints", keypoint_sigmas=[0.05, 0.05])
    [(_, [target])] = loader

    evaluator.update([target | {"scores": torch.ones(1)}], [target])

    assert evaluator.compute()["AP"] == pytest.approx(1)


@pytest.mark.parametrize("names_files", [True, False], ids=["with file_name", "without"])
@pytest.mark.parametrize("layout", ["coco", "yolo"])
def test_predictions_of_ultralytics_score_as_they_are(score, tmp_path, layout, names_files):
    """The last class is never predicted, so its numbers would fit the truth's as well."""
    stems = range(101, 113) if layout == "yolo" or not names_files else range(12, 0, -1)
    images = [image_entry(n, file_name=f"{stem:06}.jpg") for n, stem in enumerate(stems, 1)]
    objects = [annotation(n, category_id=(4, 7)[n % 2], bbox=[3 * n, 5, 9, 9]) for n in range(1, 13)]
    truth = coco(tmp_path / "s", images, objects, CATEGORIES)
    if layout == "yolo":
        shardwright.export(Result(truth).path, truth := tmp_path / "y", to="yolo", workers=1)
    results = [
        found(stem, [3 * n, 5, 9, 9], 1 + n % 2, **{"file_name": f"{stem:06}.jpg"} if names_files else {})
        for n, stem in enumerate(stems, 1)
    ]

    metrics = score(results, truth=truth)

    assert metrics["AP"] == pytest.approx(1)
    assert "--numbering index-from-1" in "".join(metrics["notes"] + metrics["warnings"])


def test_names_apply_the_order_that_the_set_up_check_finds(score, tmp_path):
    ids = [item["id"] for item in CATEGORIES]
    objects = [annotation(n, category_id=ids[n % 3]) for n in range(12)]
    truth = coco(tmp_path / "s", list(map(image_entry, range(12))), objects, CATEGORIES)
    results = [found(n, category=ids[(n + 1) % 3]) for n in range(12)]

    assert "--names" in score(results, truth=truth)["warnings"][0]
    assert score(results, truth=truth, names=put(tmp_path / "names.txt", "hen\ncat\ndog\n"))["AP"] == pytest.approx(1)


def test_results_for_half_of_the_images(score, tmp_path):
    truth = numbered_coco(tmp_path / "s", 20)
    best = [found(n) for n in range(10)]
    results = best + [found(n, [40, 20, 9, 9], score=0.01) for n in range(10)]
    seen = put(tmp_path / "seen.txt", "".join(f"{n}\n" for n in range(16)))
    document = {"images": [{"id": n} for n in range(16)], "annotations": results}

    with pytest.raises(InputError, match=r"nothing for 10 images.*--subset.*--no-subset"):
        score(results, truth=truth)
    assert "count as missed" in score(best, truth=truth)["warnings"][0]
    assert "--only" in score(results, truth=truth, subset=True)["warnings"][0]
    for given, flags, images in [
        (results, {"subset": False}, 20),
        (results, {"only": seen}, 16),
        (document, {"subset": True}, 16),
    ]:
        metrics = score(given, truth=truth, **flags)
        assert (metrics["images"], metrics["AR100"], metrics["warnings"]) == (images, pytest.approx(10 / images), [])


GRID = [[2 + 3 * (n % 15), 2 + 3 * (n // 15), 2, 2] for n in range(150)]


def whole_grid(images):
    """As a decoded head gives it."""
    return torch.tensor([[x + 1, y + 1, 2, 2, 0.9, 1.0] for x, y, *_ in GRID]).expand(len(images), -1, -1)


def test_no_default_cuts_the_score_of_a_dense_scene(score, tmp_path):
    source = coco(tmp_path / "s", annotations=[annotation(id=n, bbox=box) for n, box in enumerate(GRID)])
    dataset, results = Result(source).path, [found(box=box) for box in GRID]
    shardwright.predict(whole_grid, head="decoded", dataset=dataset, raw=True, out=tmp_path / "found")

    for outputs, flags in [
        (results, {}),
        (whole_grid, {"head": "decoded"}),
        (tmp_path / "found/raw", {"head": "decoded"}),
        (tmp_path / "found/detections.json", {}),
    ]:
        metrics = score(outputs, dataset=dataset, **flags)
        assert (metrics["AP"], metrics["AR"]) == pytest.approx((1, 1))
    assert score(results, dataset=dataset, scored_det=100)["AR100"] == pytest.approx(2 / 3)
    assert "--max-det" in score(whole_grid, head="decoded", dataset=dataset, max_det=100)["warnings"][-1]
    with pytest.raises(InputError, match="--max-det keeps 100"):
        score(whole_grid, head="decoded", dataset=Result(coco(tmp_path / "sparse")).path, truth=source)


def test_a_box_of_one_pixel_is_no_fraction(score, tmp_path):
    source = coco(tmp_path / "s", [image_entry(1), image_entry(2)], [annotation(1, bbox=[0, 0, 1, 1]), annotation(2)])
    dataset = Result(source, resize="stretch", size="60x40").path
    (tmp_path / "raw").mkdir()
    for name, corners in (("1", [0, 0, 1, 1]), ("2", [10, 5, 30, 20])):
        np.save(tmp_path / f"raw/{name}.npy", np.float32([[*corners, 0.9, 0]]))

    assert score(tmp_path / "raw", dataset=dataset, head="end2end")["AP"] == pytest.approx(1)
    assert score([found(1, [0, 0, 1, 1])], dataset=dataset, boxes="resized", subset=True)["AP"] == pytest.approx(1)


def test_the_best_threshold_keeps_its_own_detections(score, tmp_path):
    truth, results = coco(tmp_path / "s"), [found(score=0.87654)]
    assert score(results, truth=truth, conf=score(results, truth=truth)["best_f1"]["conf"])["AR100"] == 1
