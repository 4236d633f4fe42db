"""Keypoints, the cap on detections, --fail-under and compare, as a user runs them."""

import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from beam_pipelines import cli
from shardwright import InputError, evaluate
from tests.evaluation.cases import judged, run_pycocotools
from tests.making import annotation, coco, put
from transforms_lib import storage
from transforms_lib.evaluation.metrics import coco as coco_metrics

POSE_FIGURES = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")


def posed_results(truth, path, with_boxes=False):
    """Three guesses at each object, which are near its keypoints or, where it has none, in its box."""
    random, results = np.random.default_rng(0), []
    for item in [item for item in truth.anns.values() if item.get("keypoints")] * 3:
        points, (x, y, width, height) = np.reshape(item["keypoints"], (-1, 3)).astype(float), item["bbox"]
        points[points[:, 2] == 0, :2] = x + width / 2, y + height / 2
        points[:, :2] += random.normal(0, random.uniform(0, 0.15) * item["area"] ** 0.5, (len(points), 2))
        result = {key: item[key] for key in ("image_id", "category_id", *["bbox"] * with_boxes)}
        results.append(result | {"keypoints": points.ravel().tolist(), "score": round(random.random(), 2)})
    return put(path, json.dumps(results))


@pytest.mark.parametrize("way", ["hotcoco", "by overlaps", "with boxes", "whole source"])
def test_keypoint_figures_equal_pycocotools(data, tmp_path, monkeypatch, way):
    truth = data / "coco/annotations/person_keypoints_val2017.json"
    results = posed_results(COCO(truth), tmp_path / "results.json", with_boxes=way == "with boxes")
    expected = run_pycocotools(COCO(truth), str(results), "keypoints")
    if way == "by overlaps":
        monkeypatch.setattr(coco_metrics, "_FREE_BYTES", -np.inf)
    settings = {"truth": data / "coco", "split": "val2017"} if way == "whole source" else {"truth": truth}

    metrics = evaluate(results, iou_type="keypoints", out=tmp_path / "out", workers=1, **settings)

    assert 0.1 < expected.stats[0] < 0.9 and list(metrics["per_class"]) == ["person"]
    assert [warning.split(":")[0] for warning in metrics["warnings"]] == ["The score is cut"]  # at COCO's 20
    assert [metrics[name] for name in POSE_FIGURES] == pytest.approx(expected.stats, abs=1e-9)
    *_, scores, hits = judged(expected)
    assert metrics["best_f1"]["precision"] == pytest.approx(hits[scores >= metrics["best_f1"]["conf"]].mean())
    again = run_pycocotools(COCO(truth), str(tmp_path / "out/detections.json"), "keypoints")
    assert again.stats == pytest.approx(expected.stats)


def test_other_keypoints_need_sigmas_and_can_be_scored_against_stored_records(sample, converted, tmp_path):
    truth = COCO(sample / "annotations/instances_val.json")
    for item in truth.anns.values():
        item["num_keypoints"] = len(item.get("keypoints", ())) // 3
    results = posed_results(truth, tmp_path / "results.json")
    expected = run_pycocotools(truth, str(results), "keypoints", kpt_oks_sigmas=np.array([0.05, 0.1, 0.1]))
    shutil.copytree(sample, tmp_path / "source")
    dataset = converted(tmp_path / "source", split="val", resize="letterbox", size=128, align="center")
    shutil.rmtree(tmp_path / "source")
    settings = {"dataset": dataset, "iou_type": "keypoints", "out": tmp_path / "out", "workers": 1}

    metrics = evaluate(results, keypoint_sigmas="0.05,0.1,0.1", **settings)

    assert 0.1 < metrics["AP"] == pytest.approx(expected.stats[0]) and metrics["AP"] < 0.9
    with pytest.raises(InputError, match=r"3 keypoints for an object, and COCO's sigmas are for 17.*--keypoint-sigmas"):
        evaluate(results, **settings)
    boxes = put(tmp_path / "boxes.json", json.dumps([annotation(next(iter(truth.imgs)), score=1)]))
    with pytest.raises(InputError, match="entry 0 does not have the truth's 3 keypoints"):
        evaluate(boxes, keypoint_sigmas=[0.1] * 3, **settings)
    with pytest.raises(InputError, match="has no keypoints to score against"):
        evaluate(boxes, truth=coco(tmp_path / "plain"), iou_type="keypoints", out=tmp_path / "out", workers=1)


def test_the_threshold_for_masks_goes_by_the_masks(data, tmp_path):
    folder = data / "eval/cocoapi_val2014_100"
    truth, results = folder / "instances_val2014_100.json", folder / "instances_val2014_fakesegm100_results.json"
    *_, scores, hits = judged(run_pycocotools(COCO(truth), str(results), "segm"))
    best = evaluate(results, truth=truth, iou_type="segm", out=tmp_path, workers=1)["best_f1"]
    assert best["precision"] == pytest.approx(hits[scores >= best["conf"]].mean())


def command(results, truth, out, *flags):
    return cli.run(["evaluate", str(results), "--truth", str(truth), "--out", str(out), "--workers", "1", *flags])


def test_a_cap_on_a_dense_scene_is_warned_of_and_fails_a_floor(data, tmp_path, capsys):
    files = data / "untidy/dense_scene/results.json", data / "untidy/dense_scene/truth.json", tmp_path
    flags = "--max-det", "300", "--fail-under", "AP=0.9"
    assert command(*files, *flags) == 0
    assert "All detections count" in capsys.readouterr().err
    flags += "--scored-det", "100"

    assert command(*files, *flags) == 4
    printed = capsys.readouterr()
    assert "0.6634" in printed.out and "--scored-det 150" in printed.err and "Error: AP is 0.663366" in printed.err
    assert command(*files, *flags, "--json") == 4
    result = json.loads(capsys.readouterr().out)
    assert (result.pop("exit_code"), "--fail-under" in result.pop("error")) == (4, True)
    assert result == json.loads((tmp_path / "metrics.json").read_text())
    assert command(*files, *flags, "--scored-det", "150", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["AP"], result["AR150"], result["warnings"]) == (pytest.approx(1), 1, [])
    assert command(*files, *flags, "--no-wait") == 2
    assert command(*files, "--max-det", "100") == 0
    assert "--max-det keeps 100 detections" in capsys.readouterr().err


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_two_real_runs_are_compared(data, bucket, tmp_path, capsys):
    truth, results = data / "coco/annotations/instances_val2017.json", data / "eval/detr/detections.json"
    others = [item for item in json.loads(results.read_text()) if item["category_id"] != 1 and item["score"] > 0.9]
    folders = [str(tmp_path / "a"), f"{bucket}/b"]
    for source, out in zip((results, put(tmp_path / "fewer.json", json.dumps(others))), folders, strict=True):
        assert command(source, truth, out) == 0
    a, b = (json.loads(storage.read(f"{folder}/metrics.json")) for folder in folders)
    capsys.readouterr()

    assert cli.run(["compare", *folders, "--resamples", "100", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert cli.run(["compare", *folders, "--resamples", "100"]) == 0
    printed = capsys.readouterr().out

    low, high = result["interval"]
    assert low < result["delta"] == b["AP"] - a["AP"] < high < 0
    assert {item["name"]: item["delta"] for item in result["classes"]}["person"] == -a["per_class"]["person"]
    assert f"B is worse: AP changes by {result['delta']:+.4f}, with a 95% interval of {low:+.4f}" in printed
