"""Sliced inference, with a model that finds exactly what it is shown."""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import shardwright
from shardwright import Evaluator, InputError, OutputWriter, evaluate, predict
from tests.making import Result, annotation, coco, encoded, image_entry, put
from transforms_lib.images.masks import encode_rle

SIZE, TILE = (400, 300), 128
FIT = {"resize": "letterbox", "size": TILE, "fill": 0, "head": "end2end", "workers": 1}


def scene(seed):
    """Ellipses that never touch: one larger than a tile, pairs of close neighbours, and small ones on any seam."""
    rng, shapes, taken = np.random.default_rng(seed), [], np.zeros(SIZE[::-1], np.uint8)

    def add(centre, radii):
        mask = cv2.ellipse(np.zeros_like(taken), centre, radii, 0, 0, 360, 1, -1)
        if not (cv2.dilate(mask, np.ones((5, 5))) & taken).any():
            shapes.append(mask)
            taken[mask > 0] = 1

    add(tuple(rng.integers(100, 200, 2).tolist()), (90, 70))
    for _ in range(25):
        x, y, across, down = *rng.integers((25, 25), (335, 275)).tolist(), *rng.integers(6, 20, 2).tolist()
        add((x, y), (across, down))
        add((x + 2 * across + 4, y), (across, down))
    return shapes


def png(values):
    return encoded(Image.fromarray(values), "PNG")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    images, objects, files = [], [], {}
    for number in range(4):
        images.append(image_entry(number, file_name=f"{number}.png", width=SIZE[0], height=SIZE[1]))
        files[f"{number}.png"] = png(np.uint8(255) * np.any(scene(number), 0))
        for mask in scene(number):
            x, y, width, height = cv2.boundingRect(mask)
            about = {"bbox": [x, y, width, height], "segmentation": encode_rle(mask), "area": int(mask.sum())}
            objects.append(annotation(number, keypoints=[x + width / 2, y + height / 2, 2], **about))
    return coco(tmp_path_factory.mktemp("scenes") / "s", images, objects, files=files)


def blobs(images):
    """As a torchvision detector gives them."""
    found = []
    for image in images:
        count, labels, stats, _ = cv2.connectedComponentsWithStats((image[0] > 0.5).numpy().astype(np.uint8))
        boxes = torch.tensor(np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]])).float()
        masks = torch.tensor(labels == np.arange(1, count)[:, None, None]).float()
        centres = torch.nn.functional.pad((boxes[:, None, :2] + boxes[:, None, 2:]) / 2, (0, 1), value=1)
        rest = {"scores": torch.full([count - 1], 0.9), "labels": torch.zeros(count - 1), "keypoints": centres}
        found.append({"boxes": boxes, "masks": masks, **rest})
    return found


def assert_each_is_found_once(metrics, least=0.99):
    assert (metrics["images"], metrics["detections"], metrics["warnings"]) == (4, metrics["objects"], [])
    assert metrics["AP"] > least


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("overlap", [None, 0.5])
def test_each_object_is_found_once_and_whole(source, converted, tmp_path, iou_type, overlap):
    given = {"dataset": converted(source, encoding="png"), "iou_type": iou_type, "tile": TILE, "overlap": overlap}

    metrics = evaluate(blobs, out=tmp_path / "a", raw=True, **given, **FIT)
    predict(blobs, out=tmp_path / "b", **given, **FIT)

    assert_each_is_found_once(metrics)
    scored, predicted = (json.loads((tmp_path / name / "detections.json").read_text()) for name in "ab")
    assert scored == sorted(predicted, key=lambda entry: entry["image_id"])
    if iou_type == "bbox":
        assert_each_is_found_once(evaluate(tmp_path / "a/raw", out=tmp_path / "c", **given, **FIT))


def test_tiles_that_only_touch_and_keypoints(source, converted, tmp_path):
    given = {"dataset": converted(source, encoding="png"), "tile": TILE, "out": tmp_path, **FIT}
    assert evaluate(blobs, overlap=0, **given)["AP50"] > 0.9
    assert_each_is_found_once(
        evaluate(blobs, iou_type="keypoints", keypoint_sigmas=[0.2], scored_det=100, **given), 0.9
    )


def test_tiles_of_many_images_fill_a_batch_and_a_stopped_run_goes_on(source, converted, tmp_path):
    sizes, given = [], {"dataset": converted(source, encoding="png"), "tile": TILE, "out": tmp_path, **FIT}

    def counting(images):
        sizes.append(len(images))
        if len(sizes) == 30:
            raise RuntimeError("stopped")
        return blobs(images)

    predict(counting, batch_size=10, **given)
    assert sizes == [10] * 5 + [2]  # four images of twelve tiles, and each whole
    with pytest.raises(InputError, match="stopped"):
        predict(counting, batch_size=2, **given)
    assert predict(counting, batch_size=2, **given)["images_resumed"] > 0


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("more", [{}, {"resize": "stretch", "size": 200, "rename": "cat=blob", "format": "tfrecord"}])
def test_a_dataset_of_tiles_is_scored_on_its_whole_images(source, converted, tmp_path, iou_type, more):
    dataset = converted(source, encoding="png", tile=TILE, masks=True, min_visible=0.5, **more)
    given = {"dataset": dataset, "iou_type": iou_type, "head": "end2end", "workers": 1}
    loader = shardwright.detection_loader(dataset, "train", 5, normalize=False, labels="index")
    evaluator, writer = Evaluator(loader, iou_type=iou_type), OutputWriter(tmp_path / "raw", iou_type)
    for images, targets in loader:
        evaluator.update(blobs(images), targets)
        writer.add([target["id"] for target in targets], blobs(images), targets)

    saved = evaluate(tmp_path / "raw", out=tmp_path / "b", **given)
    for metrics in (evaluate(blobs, out=tmp_path / "a", **given), evaluator.compute(), saved):
        assert_each_is_found_once(metrics, 0.93 if more else 0.99)


def test_on_a_cluster(source, converted, tmp_path, as_on_a_cluster):
    dataset = converted(source, encoding="png", tile=TILE, masks=True, min_visible=0.5)
    as_on_a_cluster()
    assert_each_is_found_once(evaluate("tests.prediction.test_tiles:blobs", dataset=dataset, out=tmp_path, **FIT))


def test_what_is_wrong_with_a_dataset_is_said(source, converted, tmp_path):
    given = {"head": "end2end", "out": tmp_path, "workers": 1}
    shrunk = evaluate(blobs, dataset=converted(source, encoding="png"), size=64, **given)
    sparse = evaluate(blobs, dataset=converted(source, tile=32, drop_empty=True, rename="cat=blob"), **given)
    assert "data:image/" in (tmp_path / "report.html").read_text()  # put together from its tiles
    assert "--tile" in " ".join(shrunk["warnings"]) and "--drop-empty" in " ".join(sparse["warnings"])
    of_tile = {"image_id": "0@0_0_32_32", "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.9}
    tiled = converted(source, tile=32, drop_empty=True, rename="cat=blob")
    with pytest.raises(InputError, match="results for tiles"):
        evaluate(put(tmp_path / "found.json", json.dumps([of_tile])), dataset=tiled, out=tmp_path)
    with pytest.raises(InputError, match="tiles of 32 already"):
        predict(blobs, dataset=tiled, tile=64, **given)


def test_a_dense_tile_keeps_all_that_is_likely(tmp_path):
    dots = np.zeros((256, 256), np.uint8)
    dots[3::6, 3::6] = 255
    put(tmp_path / "s/a.png", png(dots))
    given = {"dataset": Result(tmp_path / "s", encoding="png").path, "tile": TILE, "out": tmp_path, "head": "end2end"}
    assert predict(blobs, **given)["detections"] == np.count_nonzero(dots)
    assert predict(blobs, max_det=10, **given)["detections"] <= 10 * 10


def turned_blobs(images):
    tables = torch.zeros(len(images), 20, 7)
    for table, image in zip(tables, images, strict=True):
        outlines = cv2.findContours((image[0] > 0.5).numpy().astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        for row, ((x, y), (width, height), degrees) in enumerate(map(cv2.minAreaRect, outlines[0])):
            table[row] = torch.tensor([x + 0.5, y + 0.5, width + 1, height + 1, 0.9, 0, np.radians(degrees)])
    return tables


def test_oriented_boxes_side_by_side_across_seams(tmp_path):
    ships = [cv2.boxPoints(((90 + 30 * number, 110), (12, 70), 40)).round().astype(int) for number in range(8)]
    ships.append(cv2.boxPoints(((200, 230), (260, 24), 10)).round().astype(int))
    put(tmp_path / "s/images/a.png", png(cv2.fillPoly(np.zeros(SIZE[::-1], np.uint8), ships, 255)))
    put(tmp_path / "s/labelTxt/a.txt", "".join(f"{' '.join(map(str, each.ravel()))} ship 0\n" for each in ships))
    dataset = Result(tmp_path / "s", encoding="png").path
    metrics = evaluate(turned_blobs, dataset=dataset, out=tmp_path, iou_type="obb", tile=TILE, match_iou=0.7, **FIT)
    assert (metrics["mAP"], metrics["detections"]) == (pytest.approx(1), len(ships))


def blind_at_its_edges(images):
    logits = images[:, :1] - 0.5
    logits[..., :4, :] = logits[..., -4:, :] = logits[..., :4] = logits[..., -4:] = -1
    return logits


@pytest.mark.parametrize("is_tiled", [False, True])
def test_class_masks_are_joined_away_from_the_seams(tmp_path, is_tiled):
    for number in range(2):
        mask = np.uint8(np.any(scene(number), 0))
        put(tmp_path / f"s/images/{number}.png", png(mask * 255))
        put(tmp_path / f"s/masks/{number}.png", png(mask))
    put(tmp_path / "s/class_names.txt", "ground\nblob")
    dataset = Result(tmp_path / "s", encoding="png", tile=TILE if is_tiled else None).path
    given = {"dataset": dataset, "head": "semantic", "tile": TILE, "input_scale": 1, "workers": 1}

    results = [evaluate(blind_at_its_edges, out=tmp_path / "a", raw=True, **given)]
    results.append(evaluate(tmp_path / "a/raw", out=tmp_path / "b", **given))
    predict(blind_at_its_edges, out=tmp_path / "c", **given)
    results.append(evaluate(tmp_path / "c/masks", truth=tmp_path / "s", out=tmp_path / "d", workers=1))
    if is_tiled:
        (tmp_path / "s").rename(tmp_path / "gone")
        evaluator = Evaluator(loader := shardwright.segmentation_loader(dataset, "train", 5, normalize=False))
        for images, masks in loader:
            evaluator.update(blind_at_its_edges(images), masks)
        results.append(evaluator.compute())

    assert {(metrics["images"], metrics["mIoU"]) for metrics in results} == {(2, 1)}


@pytest.mark.parametrize("is_tiled", [False, True])
def test_a_class_that_shows_in_one_tile_is_the_images(tmp_path, is_tiled):
    lines = []
    for number, channels in enumerate([[0], [1], [0, 1], [1]]):
        pixels = np.zeros((*SIZE[::-1], 3), np.uint8)
        for channel in channels:
            pixels[40 * number + 5, 300 * channel + 7, channel] = 255
        put(tmp_path / f"s/{number}.png", png(pixels))
        lines.append(json.dumps({"file_name": f"{number}.png", "labels": [("dent", "rust")[at] for at in channels]}))
    put(tmp_path / "s/metadata.jsonl", "\n".join(lines))
    dataset = Result(tmp_path / "s", encoding="png", tile=TILE if is_tiled else None).path

    metrics = evaluate(
        lambda images: images[:, :2].amax((2, 3)), dataset=dataset, head="classifier", tile=TILE, out=tmp_path
    )

    assert (metrics["images"], metrics["mAP"], metrics["best_f1"]["conf"]) == (4, 1, 1)
