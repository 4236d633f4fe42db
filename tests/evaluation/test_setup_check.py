"""Outputs that once scored low in silence. Each gives the right figure, or says what to change, which then does."""

import json
import math
import re

import numpy as np
import pytest

from shardwright import InputError, evaluate, open_dataset


@pytest.fixture(scope="module")
def truth(data):
    return data / "yolo/yolox/instances.json"  # 16 images


@pytest.fixture(scope="module")
def objects(truth):
    """For each image: its entry, its objects' corners, and their positions among the 80 classes."""
    document = json.loads(truth.read_text())
    ids, found = sorted(item["id"] for item in document["categories"]), []
    for image in document["images"]:
        own = [item for item in document["annotations"] if item["image_id"] == image["id"] and not item["iscrowd"]]
        boxes = np.array([item["bbox"] for item in own])
        boxes[:, 2:] += boxes[:, :2]
        found.append((image, boxes, [ids.index(item["category_id"]) for item in own]))
    return found


@pytest.fixture
def run(truth, tmp_path):
    return lambda outputs, **settings: evaluate(
        outputs, **{"truth": truth, "out": tmp_path / "out", "workers": 1, **settings}
    )


def advised(warning):
    """The flags of a warning, as settings."""
    return {name.replace("-", "_"): value.rstrip(".") for name, value in re.findall(r"--([\w-]+) ([\w.-]+)", warning)}


def perfect_yolov8(folder, objects, side=640, to_stride=False, as_fractions=False, rows=None):
    """Outputs for a centred letterbox, by the arithmetic that Ultralytics documents."""
    folder.mkdir()
    for image, boxes, classes in objects:
        size = np.array([image["width"], image["height"]])
        scaled = np.floor(size * side / size.max() + 0.5)
        padding = (side - scaled) % 32 if to_stride else side - scaled
        corners, canvas = boxes.reshape(-1, 2, 2) * scaled / size + padding // 2, scaled + padding
        values = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]]) / (
            np.tile(canvas, 2) if as_fractions else 1
        )
        output = np.zeros((84, rows or int(sum(math.prod(canvas / stride) for stride in (8, 16, 32)))), np.float32)
        output[:4, : len(values)] = values.T
        output[np.add(classes, 4), range(len(values))] = 0.9
        np.savez_compressed(folder / f"{image['id']}.npz", output)
    return folder


YOLOV8 = {"head": "yolov8", "resize": "letterbox", "size": 320, "align": "center", "round": "nearest", "iou": 1}


@pytest.mark.parametrize(
    ("rows", "given"),
    [(None, {}), (100, {}), (100, {"align": "top-left"}), (None, {"resize": "longest"})],
    ids=["centred", "with no telling rows", "top-left", "longest"],
)
def test_a_letterbox_to_a_multiple_of_the_stride_is_advised(run, objects, tmp_path, rows, given):
    outputs = perfect_yolov8(tmp_path / "heads", objects, 320, to_stride=True, rows=rows)

    wrong = run(outputs, **YOLOV8 | given)

    assert wrong["AP"] < 0.9 and wrong["warnings"]
    assert all(advised(warning)["stride"] == "32" and "top-left" not in warning for warning in wrong["warnings"])
    if not given:
        right = run(outputs, **YOLOV8 | advised(wrong["warnings"][0]))
        assert (right["AP"], right["warnings"]) == (1, [])


@pytest.mark.parametrize("to_stride", [False, True])
def test_ultralytics_protocol_takes_the_letterbox_that_the_rows_show(run, objects, tmp_path, to_stride):
    metrics = run(perfect_yolov8(tmp_path / "heads", objects, 320, to_stride), protocol="ultralytics", size=320, iou=1)
    assert (metrics["AP"], metrics["warnings"]) == (1, [])


def test_boxes_as_fractions_of_the_input(run, objects, tmp_path):
    metrics = run(perfect_yolov8(tmp_path / "heads", objects, 320, as_fractions=True), **YOLOV8)
    assert (metrics["AP"], metrics["warnings"]) == (1, [])


def test_rows_of_another_input_size(run, objects, tmp_path):
    metrics = run(perfect_yolov8(tmp_path / "heads", objects, 320), **YOLOV8 | {"size": 640})
    assert re.search("2,100 rows where the input is said to be 640x640.* those of 320x320", metrics["warnings"][0])


YOLOX = {"resize": "letterbox", "size": 192, "round": "nearest"}


@pytest.mark.parametrize("unit", [1, 192], ids=["pixels", "fractions"])
def test_decoded_yolox_outputs_are_not_taken_as_raw(run, data, tmp_path, unit):
    grid = np.array([(x, y, step) for step in (8, 16, 32) for y in range(192 // step) for x in range(192 // step)])
    (tmp_path / "heads").mkdir()
    for path in (data / "yolo/yolox/heads").iterdir():
        rows = np.load(path)["output"].astype(np.float32)
        rows[:, :4] = np.hstack([rows[:, :2] + grid[:, :2], np.exp(rows[:, 2:4])]) * grid[:, 2:] / unit
        np.save(tmp_path / "heads" / path.stem, rows)

    with pytest.raises(InputError, match=r"already decoded.*--head decoded"):
        run(tmp_path / "heads", head="yolox", **YOLOX)
    assert run(tmp_path / "heads", head="decoded", **YOLOX)["AP"] == pytest.approx(0.246999, abs=1e-5)


def test_raw_yolox_outputs_are_not_taken_as_decoded(run, data):
    with pytest.raises(InputError, match=r"not decoded.*--head yolox"):
        run(data / "yolo/yolox/heads", head="decoded", **YOLOX)


def test_detrs_real_outputs(run, data):
    metrics = run(data / "eval/detr/outputs", head="detr", truth=data / "coco", split="val2017")
    assert (metrics["detections"], metrics["warnings"]) == (7900, [])
    figures = [metrics[name] for name in ("AP", "AP50", "APs", "AR100")]
    assert figures == pytest.approx([0.422868, 0.609986, 0.148164, 0.520527], abs=2e-5)  # from float32 logits


def test_a_cfgs_kind_of_nms_is_heeded(run, data, tmp_path):
    cfg = data / "yolo/models/yolo-fastest-1.1-xl.cfg"
    (tmp_path / "diou.cfg").write_text(cfg.read_text().replace("greedynms", "diounms"))
    flags = {
        "outputs": data / "yolo/coco/heads/000000000139.npz",
        "subset": True,
        "max_det": 5000,
        **YOLOX,
        "size": 320,
    }

    plain, by_diou = run(cfg=cfg, **flags), run(cfg=tmp_path / "diou.cfg", **flags)
    as_darknet = run(cfg=cfg, protocol="darknet", conf=0.001, iou=0.6, align="top-left", **flags)

    assert "nms_kind=greedynms" in plain["notes"][0] and not by_diou["notes"]
    assert plain["detections"] != by_diou["detections"] == as_darknet["detections"]
    assert by_diou["AP"] == as_darknet["AP"]


def results_file(path, entries):
    """From an image's id, corners, a category id and a score."""
    rows = [
        {"image_id": image, "category_id": int(category), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for image, (x1, y1, x2, y2), category, score in entries
    ]
    path.write_text(json.dumps(rows))
    return path


@pytest.fixture(scope="module")
def few_classes(converted, data, truth, tmp_path_factory):
    """Letterboxed, with three classes that are numbered afresh."""
    classes = tmp_path_factory.mktemp("classes") / "classes.txt"
    classes.write_text("chair\nperson\ncup\n")
    fit = {"resize": "letterbox", "size": 128, "align": "center"}
    return converted(truth, images=data / "coco/val2017", classes=classes, format="webdataset", **fit)


@pytest.mark.parametrize(
    ("resized", "renumbered", "flags"),
    [
        (True, False, {"boxes": "resized"}),
        (False, True, {"numbering": "dataset"}),
        (True, True, {"boxes": "resized", "numbering": "dataset"}),
    ],
)
def test_results_in_a_datasets_pixels_or_labels(run, few_classes, tmp_path, resized, renumbered, flags):
    entries = []
    for record in open_dataset(few_classes):
        about = record.annotation
        boxes = record.boxes if resized else (record.boxes - about.offset * 2) / (about.scale * 2)
        for box, item in zip(boxes.tolist(), about.objects, strict=True):
            category = item.label if renumbered else {"chair": 62, "person": 1, "cup": 47}[item.name]
            entries += [] if item.crowd else [(int(record.id), box, category, 0.9)]
    results = results_file(tmp_path / "results.json", entries)

    wrong, right = run(results, dataset=few_classes), run(results, dataset=few_classes, **flags)

    if resized:
        assert wrong["AP"] < 0.1 and advised(wrong["warnings"][-1]) == flags
    else:  # which the matches settle
        assert wrong["AP"] == 1 and "--numbering dataset" in wrong["warnings"][0]
    assert (right["AP"], right["warnings"]) == (1, [])


@pytest.mark.parametrize("side", [1, 416], ids=["fractions", "a letterbox that no flag tells of"])
def test_results_in_other_units_without_a_dataset(run, objects, tmp_path, side):
    entries = []
    for image, boxes, classes in objects:
        size = np.array([image["width"], image["height"]] * 2)
        placed = boxes * side / (size if side == 1 else size.max())
        entries += [(image["id"], box, index, 0.9) for box, index in zip(placed.tolist(), classes, strict=True)]
    results = results_file(tmp_path / "results.json", entries)

    with pytest.raises(InputError, match=r"category ids that the truth lacks: 0.*--numbering index"):
        run(results)
    [warning] = run(results, numbering="index")["warnings"]
    assert run(results, numbering="index", **advised(warning))["AP75"] == 1


def test_eighty_classes_are_scored_on_fewer(run, data, truth, few_classes, tmp_path):
    results, document = data / "yolo/yolox/detections.json", json.loads(truth.read_text())
    expected = {name: ap for name, ap in run(results)["per_class"].items() if name in ("chair", "person", "cup")}

    def fewer(new_ids):
        kept = {
            key: [item for item in document[key] if item.get("category_id", item["id"]) in new_ids]
            for key in ("annotations", "categories")
        }
        kept["annotations"] = [item | {"category_id": new_ids[item["category_id"]]} for item in kept["annotations"]]
        kept["categories"] = [item | {"id": new_ids[item["id"]]} for item in kept["categories"]]
        (tmp_path / "fewer.json").write_text(json.dumps(document | kept))
        return tmp_path / "fewer.json"

    for metrics in (run(results, dataset=few_classes), run(results, truth=fewer({1: 1, 47: 47, 62: 62}))):
        assert metrics["per_class"] == pytest.approx(expected)
        assert ["that the truth lacks" in warning for warning in metrics["warnings"]] == [True]
    renumbered = fewer({1: 2, 47: 3, 62: 1})
    assert advised(run(results, truth=renumbered)["warnings"][-1]) == {"numbering": "coco"}
    assert run(results, truth=renumbered, numbering="coco")["per_class"] == pytest.approx(expected)


def test_conf_and_max_det_apply_to_a_results_file(run, data, tmp_path):
    results = data / "yolo/yolox/detections.json"
    confident = [item for item in json.loads(results.read_text()) if item["score"] > 0.3]
    best = [
        item
        for item in confident
        if sum(other["image_id"] == item["image_id"] and other["score"] > item["score"] for other in confident) < 3
    ]

    metrics = run(results, conf=0.3, max_det=3, iou=0.5)

    written = json.loads((tmp_path / "out/detections.json").read_text())
    assert len(best) < len(confident) and sorted(item["score"] for item in written) == sorted(
        item["score"] for item in best
    )
    assert "do nothing: --iou." in " ".join(metrics["warnings"])
