"""Masks, poses and oriented boxes, from a model to its score."""

import json
import tracemalloc

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from shapely import Polygon

from shardwright import InputError, compare, evaluate, open_dataset, predict
from tests.evaluation.cases import run_pycocotools
from tests.making import Result, annotation, coco, encoded, image_entry, picture, put
from tests.prediction.test_publishers import ULTRALYTICS, export

ANNOTATIONS = {"seg": "instances", "pose": "person_keypoints"}
YOLO = ULTRALYTICS | {"task": "segment"}
WITH_NMS = {"args": {"nms": True}}
CORNERS, CENTRED = [16, 24, 48, 40], [32, 32, 32, 16]  # of the object of `square`


@pytest.fixture(scope="module")
def real(data, converted):
    def dataset(name):
        source = f"coco/annotations/{ANNOTATIONS[name]}_val2017.json" if name in ANNOTATIONS else "tasks/coco-obb"
        return converted(data / source, images=data / "coco/val2017", format="webdataset")

    return dataset


@pytest.mark.parametrize(
    ("name", "iou_type", "expected"),
    [("seg", "segm", (0.2286, 0.4755, 0.4700)), ("pose", "keypoints", (0.2388, 0.5222, 0.4568))],
)
def test_real_exports_give_their_publishers_figures(data, real, tmp_path, name, iou_type, expected):
    model, given = data / f"tasks/models/{name}.onnx", {"dataset": real(name), "workers": 1}

    metrics = evaluate(model, out=tmp_path / "a", raw=True, **given)
    boxes = evaluate(model, out=tmp_path / "b", iou_type="bbox", **given)
    again = evaluate(tmp_path / "a/raw", out=tmp_path / "c", protocol="ultralytics", iou_type=iou_type, **given)

    truth = COCO(data / f"coco/annotations/{ANNOTATIONS[name]}_val2017.json")
    reference = run_pycocotools(truth, str(tmp_path / "a/detections.json"), iou_type)
    assert (metrics["AP"], metrics["AP50"], boxes["AP"]) == pytest.approx(expected, abs=5e-4)
    assert [reference.stats[0], again["AP"]] == pytest.approx([metrics["AP"]] * 2, abs=1e-9)
    assert metrics["warnings"] == []


def test_a_real_export_of_oriented_boxes(data, real, tmp_path):
    model, given = data / "tasks/models/obb.onnx", {"dataset": real("obb"), "workers": 1}

    metrics = evaluate(model, out=tmp_path / "a", **given)
    predict(model, out=tmp_path / "b", **given)
    again = evaluate(tmp_path / "b/detections.json", out=tmp_path / "c", **given)

    assert (metrics["metric"], metrics["mAP"]) == ("dota", pytest.approx(0.6783, abs=5e-4))
    assert again["mAP"] == pytest.approx(metrics["mAP"], abs=1e-9)
    assert compare(tmp_path / "a", tmp_path / "c", resamples=20)["interval"] == pytest.approx([0, 0], abs=1e-9)


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    """One image of the models' own size, with a dog that has a mask and two keypoints."""
    dog = annotation(
        category_id=2,
        bbox=[16, 24, 32, 16],
        segmentation=[[16, 24, 32, 24, 32, 40, 16, 40]],  # the left half of its box
        keypoints=[20, 30, 2, 40, 35, 2],
    )
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    source = tmp_path_factory.mktemp("square") / "s"
    coco(source, [image_entry(width=64, height=64)], [dog], categories, {"1.jpg": encoded(picture((64, 64)))})
    return Result(source).path


def grid(row, rows=84):
    return np.vstack([row, np.zeros((rows - 1, len(row)))])


def prototypes():
    """The second is above 0 in the left half."""
    return np.stack([np.full((16, 16), -1), np.resize(np.repeat([1, -1], 8), (16, 16)), np.zeros((16, 16))])


@pytest.mark.parametrize(
    ("table", "metadata"),
    [
        (grid([*CENTRED, 0, 0.9, 0, 5, 0]).T, YOLO),
        (grid([*CORNERS, 0.9, 1, 0, 5, 0], 300), YOLO | WITH_NMS),
        (grid([*CORNERS, 0.9, 1, 0, 5, 0], 300), YOLO | {"end2end": True}),
        (grid([*CENTRED, 0.9, 0, 1, 0, 5, 0], 252), {"stride": 32, "names": YOLO["names"]}),
        (grid([*CENTRED, 0, 0.9, 0, 5, 0]).T, {}),
    ],
    ids=["yolov8", "nms", "end2end", "yolov5", "no metadata"],
)
def test_each_layout_of_masks(square, tmp_path, table, metadata):
    model = export(tmp_path / "m.onnx", {"output0": table, "output1": prototypes()}, metadata)
    metrics = evaluate(model, dataset=square, out=tmp_path)
    [found] = json.loads((tmp_path / "detections.json").read_text())
    assert (metrics["AP"], coco_mask.toBbox(found["segmentation"]).tolist()) == (pytest.approx(1), [16, 24, 16, 16])
    assert evaluate(model, dataset=square, out=tmp_path, iou_type="bbox")["AP"] == pytest.approx(1)


@pytest.mark.parametrize("points", [[20, 30, 0.9, 40, 35, 0.1], [20, 30, 40, 35]], ids=["scored", "plain"])
@pytest.mark.parametrize("has_nms", [False, True])
def test_each_layout_of_poses(square, tmp_path, points, has_nms):
    table = grid([*CORNERS, 0.9, 1, *points], 300) if has_nms else grid([*CENTRED, 0, 0.9, *points]).T
    model = export(tmp_path / "m.onnx", {"output0": table}, YOLO | {"task": "pose"} | (WITH_NMS if has_nms else {}))
    metrics = evaluate(model, dataset=square, out=tmp_path, keypoint_sigmas=[0.01, 0.01])
    assert metrics["AP"] == pytest.approx(1)


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    """Two thin planes that cross, and so have one upright box."""
    source = tmp_path_factory.mktemp("crossed") / "s"
    put(source / "images/a.jpg", encoded(picture((64, 64))))
    put(source / "labelTxt/a.txt", "14 10 54 50 50 54 10 14 dog 0\n50 10 54 14 14 54 10 50 dog 0\n")
    return Result(source).path


@pytest.mark.parametrize("metadata", [{}, WITH_NMS, {"end2end": True}], ids=["yolov8", "nms", "end2end"])
def test_each_layout_of_oriented_boxes(crossed, tmp_path, metadata):
    box, angles = [32, 32, 40 * 2**0.5, 4 * 2**0.5], (np.pi / 4, -np.pi / 4)
    rows = [[*box, 0.9, 1, angle] if metadata else [*box, 0, 0.9, angle] for angle in angles]
    table = np.array(rows) if metadata else np.array([*rows, [*box, 0, 0.8, 0.8], *np.zeros((81, 7))]).T
    model = export(tmp_path / "m.onnx", {"output0": table}, YOLO | {"task": "obb"} | metadata)
    metrics = evaluate(model, dataset=crossed, out=tmp_path)
    assert (metrics["mAP"], metrics["detections"]) == (pytest.approx(1), 2)


def test_rotated_nms_is_greedy_by_the_overlap_of_polygons(crossed, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.uniform([24, 24, 10, 4, 0.1, -2], [40, 40, 30, 12, 1, 2], (84, 6))
    put(tmp_path / "raw/a.npy", b"")
    np.save(tmp_path / "raw/a.npy", rows.T.astype(np.float32))
    fit = {"resize": "stretch", "size": 64, "workers": 1}

    def shapes(iou):
        evaluate(tmp_path / "raw", dataset=crossed, out=tmp_path / "s", head="yolov8", iou_type="obb", iou=iou, **fit)
        entries = json.loads((tmp_path / "s/detections.json").read_text())
        return [Polygon(np.reshape(entry["poly"], (4, 2))) for entry in entries]

    expected = []
    for shape in shapes(1):
        if all((shape & kept).area <= 0.3 * (shape | kept).area for kept in expected):
            expected.append(shape)
    assert shapes(0.3) == expected and 5 < len(expected) < 60


def test_300_masks_of_12_megapixels_take_little_memory(tmp_path):
    size = 4000, 3000
    files = {"1.jpg": encoded(picture(size))}
    dog = annotation(segmentation=[[0, 0, 2000, 0, 2000, 3000, 0, 3000]])
    dataset = Result(coco(tmp_path / "s", [image_entry(width=size[0], height=size[1])], [dog], files=files)).path
    rows = [[n % 9, n % 7, 64, 64, 0.9, 0, 0, 5, 0] for n in range(300)]
    model = export(tmp_path / "m.onnx", {"output0": rows, "output1": prototypes()}, YOLO | {"end2end": True})
    onnxruntime.InferenceSession(model)  # so that its imports do not count

    tracemalloc.start()
    try:
        summary, peak = predict(model, dataset=dataset, out=tmp_path / "o"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert summary["detections"] == 300
    assert peak < 300e6  # where 300 whole masks would take 3.6 GB


def rcnn(kind, **options):
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = torchvision.models.detection.rpn.AnchorGenerator(((32,),), ((1.0,),))
    small = {"min_size": 96, "max_size": 96, "rpn_post_nms_top_n_test": 4, "box_score_thresh": 0}
    return kind(backbone, num_classes=3, rpn_anchor_generator=anchors, **small, **options).eval()


def pixels_of(dataset):
    return torch.tensor(open_dataset(dataset)[0].pixels).permute(2, 0, 1) / 255


def test_torchvisions_masks(square, tmp_path):
    model = rcnn(torchvision.models.detection.MaskRCNN)
    with torch.no_grad():
        model.roi_heads.mask_predictor.mask_fcn_logits.weight *= 50
        [expected] = model([pixels_of(square)])

    for given, flags in ((model, {}), (lambda images: model(images), {"head": "end2end", "iou_type": "segm"})):
        predict(given, dataset=square, out=tmp_path, numbering="source", **flags)

        found = json.loads((tmp_path / "detections.json").read_text())
        masks = np.array([coco_mask.decode(entry["segmentation"]) for entry in found])
        assert [entry["category_id"] for entry in found] == expected["labels"].tolist()
        assert (masks != (expected["masks"][:, 0] > 0.5).numpy()).sum() <= 0.01 * masks.sum() > 0


def test_torchvisions_keypoints(square, tmp_path):
    model = rcnn(torchvision.models.detection.KeypointRCNN, num_keypoints=2)
    with torch.no_grad():
        [expected] = model([pixels_of(square)])

    predict(model, dataset=square, out=tmp_path, numbering="source")

    found = [entry["keypoints"] for entry in json.loads((tmp_path / "detections.json").read_text())]
    np.testing.assert_allclose(np.reshape(found, (-1, 2, 3))[..., :2], expected["keypoints"][..., :2], atol=0.01)


def test_mask2former_as_its_own_processor_reads_it(square, tmp_path):
    import transformers

    torch.manual_seed(0)
    stages = [f"stage{n}" for n in range(1, 5)]
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=stages)
    sizes = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"), 32)
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=2, num_queries=5, id2label=YOLO["names"], **sizes
    )
    model = transformers.Mask2FormerForUniversalSegmentation(config).eval()
    processor = transformers.Mask2FormerImageProcessor(size={"height": 128, "width": 128})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    with torch.no_grad():
        outputs = model(**processor(np.array(open_dataset(square)[0].pixels), return_tensors="pt"))
    [expected] = processor.post_process_instance_segmentation(
        outputs, threshold=0, target_sizes=[(64, 64)], return_binary_maps=True
    )

    evaluate(f"hf:{tmp_path}/model", dataset=square, out=tmp_path)

    found = json.loads((tmp_path / "detections.json").read_text())
    pairs = sorted(zip(expected["segments_info"], expected["segmentation"], strict=True), key=lambda p: -p[0]["score"])
    assert len(found) == len(pairs) > 0
    for entry, (about, mask) in zip(found, pairs, strict=True):
        assert (entry["category_id"] - 1, entry["score"]) == (about["label_id"], pytest.approx(about["score"], 0.02))
        assert (coco_mask.decode(entry["segmentation"]) == mask.numpy()).mean() > 0.9


@pytest.mark.parametrize(
    ("config", "kind"), [("OwlViTConfig", "zero-shot detector"), ("CLIPConfig", "zero-shot classifier")]
)
def test_a_model_that_cannot_run_is_refused_with_its_true_kind(square, tmp_path, config, kind):
    import transformers

    getattr(transformers, config)().save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match=kind):
        predict(f"hf:{tmp_path}/model", dataset=square, out=tmp_path / "out")
