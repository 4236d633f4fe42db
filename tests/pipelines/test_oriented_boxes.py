"""Oriented boxes, from each tool's file through the shards, the loaders and the exports."""

import json

import albumentations
import cv2
import numpy as np
import pytest
import supervision as sv
import torch
from PIL import Image
from torchvision.transforms import v2

import shardwright
from shardwright import Evaluator, InputError, evaluate, export
from tests.making import SIZE, Result, encoded, put, voc_xml

CORNERS = np.array([[22, 4], [46, 22], [40, 30], [16, 12]])  # 30 by 10 about (31, 17), turned by about 37°
ANGLE = np.arctan2(3, 4)
DOTA = " ".join(map(str, CORNERS.ravel()))
RECTANGLE = {"x": 2200 / 60, "y": 10, "width": 50, "height": 25, "rotation": np.degrees(ANGLE)}
REGION = {"type": "rectanglelabels", "original_width": 60, "original_height": 40}
TASK = {"result": [REGION | {"value": RECTANGLE | {"rectanglelabels": ["plane"]}}]}
ROBNDBOX = f"<robndbox><cx>31</cx><cy>17</cy><w>30</w><h>10</h><angle>{ANGLE}</angle></robndbox>"
LABELS = {
    "dota": {"labelTxt/a.txt": f"{DOTA} plane 0"},
    "yolo": {"labels/a.txt": f"0 {' '.join(map(str, (CORNERS / SIZE).ravel()))}", "classes.txt": "plane"},
    "cvat": {
        "annotations.xml": '<annotations><version>1.1</version><image id="0" name="a.png" width="60" height="40">'
        f'<box label="plane" xtl="16" ytl="12" xbr="46" ybr="22" rotation="{np.degrees(ANGLE)}"/></image></annotations>'
    },
    "label-studio": {"export.json": json.dumps([{"id": 1, "data": {"image": "a.png"}, "annotations": [TASK]}])},
    "voc": {"a.xml": voc_xml(f"<object><type>robndbox</type><name>plane</name>{ROBNDBOX}</object>", file_name="a.png")},
}


def source_of(folder, tool="dota"):
    """A white box on black."""
    fine = cv2.fillPoly(np.zeros((400, 600, 3), np.uint8), [CORNERS * 10], (255, 255, 255))
    put(folder / "images/a.png", encoded(Image.fromarray(fine).resize(SIZE), "PNG"))
    for name, text in LABELS[tool].items():
        put(folder / name, text)
    return folder


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    return Result(source_of(tmp_path_factory.mktemp("plane") / "s"), encoding="png").path


def assert_outlines_the_white(image, corners):
    """Of an H × W image from 0 to 1."""
    centres = np.stack(np.indices(image.shape)[::-1], -1).reshape(-1, 2) + 0.5
    inside = [cv2.pointPolygonTest(np.float32(corners), tuple(point), False) > 0 for point in centres]
    inside, white = np.reshape(inside, image.shape), image > 0.7
    assert (inside & white).sum() / (inside | white).sum() > 0.8


@pytest.mark.parametrize("tool", LABELS)
def test_each_tools_turned_box_has_the_same_corners(tmp_path, tool):
    result = Result(source_of(tmp_path / "s", tool))
    assert (result.summary["source_format"], result.ledger) == (tool, [])
    np.testing.assert_allclose(result.only.corners, [CORNERS], atol=1e-3)
    np.testing.assert_allclose(result.only.boxes, [[16, 4, 46, 30]], atol=1e-3)


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_corners_are_resized_stored_and_read_again_in_every_format(tmp_path, format):
    result = Result(source_of(tmp_path / "s"), format=format, resize="letterbox", size=120, align="center")
    for each in (result, Result(result.path), Result(result.path / format)):
        np.testing.assert_allclose(each.only.corners, [CORNERS * 2 + (0, 20)], atol=1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        shardwright.Compose([shardwright.Letterbox(96), shardwright.RandomHorizontalFlip(1)]),
        shardwright.Compose([shardwright.Resize((90, 120)), shardwright.CenterCrop(64)]),
        v2.Compose([v2.RandomRotation((25, 25)), v2.RandomVerticalFlip(1), v2.Resize(80)]),
        albumentations.Compose([albumentations.Affine(rotate=(-50, -50), p=1), albumentations.Resize(80, 120)]),
    ],
    ids=["flip", "crop", "torchvision", "albumentations"],
)
def test_every_transform_moves_them_with_the_pixels(plane, transform):
    [([image], [target])] = shardwright.detection_loader(plane, "train", 1, transform=transform)
    assert_outlines_the_white(image[0].numpy() / image.max().item(), target["corners"][0])


def test_tfdata_moves_them_too(plane):
    batches = shardwright.tfdata.load(plane, "train", 1, resize=96, crop=80, flip=True)
    for _ in range(4):
        [(images, targets)] = batches
        assert_outlines_the_white(images[0, ..., 0].numpy() / images.numpy().max(), targets["corners"][0, 0].numpy())


def test_an_upright_box_does_not_pass_for_a_turned_one(plane, tmp_path):
    transform = shardwright.Compose([shardwright.Letterbox(96), shardwright.RandomHorizontalFlip(1)])
    loader = shardwright.detection_loader(plane, "train", 1, transform=transform)
    [(_, [target])] = loader
    upright = target["boxes"][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(1, 4, 2)
    for corners, expected in ((target["corners"], 1), (upright, 0)):
        evaluator = Evaluator(loader, iou_type="obb")
        evaluator.update([{"corners": corners, "labels": target["labels"], "scores": torch.ones(1)}], [target])
        assert evaluator.compute()["mAP"] == pytest.approx(expected)


def test_the_exports_as_supervision_and_convert_read_them(plane, tmp_path):
    for to in ("yolo", "dota"):
        export(plane, tmp_path / to, to=to, workers=1)
        np.testing.assert_allclose(Result(tmp_path / to).only.corners, [CORNERS], atol=1e-3)
    folders = (str(tmp_path / "yolo" / name) for name in ("images/train", "labels/train", "data.yaml"))
    [(_, _, found)] = sv.DetectionDataset.from_yolo(*folders, is_obb=True)
    np.testing.assert_allclose(found.data["xyxyxyxy"], [CORNERS], atol=1e-3)
    assert "become upright" in " ".join(export(plane, tmp_path / "coco", to="coco", workers=1)["warnings"])


@pytest.mark.parametrize(("metric", "expected"), [(None, 0.652682), ("voc", 0.678438)])
def test_the_figures_of_dotas_devkit(data, converted, tmp_path, metric, expected):
    dota = data / "tasks/dota"
    for truth in ({"truth": dota}, {"dataset": converted(dota, resize="letterbox", size=64)}):
        metrics = evaluate(data / "tasks/dota-results", metric=metric, out=tmp_path, workers=1, **truth)
        assert metrics["mAP"] == pytest.approx(expected, abs=1e-5)  # it sorts equal scores by chance


@pytest.mark.parametrize("line", [f"a {DOTA}", f"a nan {DOTA}", f"b 0.5 {DOTA}"])
def test_a_bad_line_of_results_is_refused(plane, tmp_path, line):
    put(tmp_path / "found/Task1_plane.txt", f"a 0.9 {DOTA}\n{line}\n")
    with pytest.raises(InputError, match="found"):
        evaluate(tmp_path / "found", dataset=plane, out=tmp_path / "out", workers=1)
