"""Exports as their publishers write them, and the figures that those publishers give."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from shardwright import InputError, evaluate, open_dataset, predict
from tests.making import Result, annotation, coco, encoded, image_entry, picture, put
from transforms_lib.images.geometry import Fit
from transforms_lib.prediction.images import Images
from transforms_lib.prediction.models import open_model
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.protocols import PROTOCOLS
from transforms_lib.settings.evaluation import EvaluationSettings

FLOAT = onnx.TensorProto.FLOAT
ULTRALYTICS = {"task": "detect", "stride": 32, "imgsz": [64, 64], "names": {0: "cat", 1: "dog"}}
MIDDLE, NOWHERE = [0.5, 0.5, 0.5, 0.5], [0.1, 0.1, 0.1, 0.1]  # centre and size, as fractions


@pytest.fixture(scope="module")
def dogs(tmp_path_factory):
    """Three images, each with a dog in its middle."""
    objects = [annotation(n, category_id=2, bbox=[15, 10, 30, 20]) for n in range(3)]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    return Result(
        coco(tmp_path_factory.mktemp("dogs") / "s", list(map(image_entry, range(3))), objects, categories)
    ).path


def export(path, outputs, metadata=None, batch=1, inputs=()):
    """A model that gives the same tensors for each of `batch` images, however many it is given."""
    arrays = {name: np.float32([rows] * batch) for name, rows in outputs.items()}
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(rows))
            for name, rows in arrays.items()
        ],
        "model",
        [helper.make_tensor_value_info("images", FLOAT, [1 if batch == 1 else "batch", 3, 64, 64]), *inputs],
        [helper.make_tensor_value_info(name, FLOAT, rows.shape) for name, rows in arrays.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    "rows", [[[*MIDDLE, 0.9, 1], [*NOWHERE, 0.1, 0]], [[*MIDDLE, 0.1, 0.9], [*NOWHERE, 0.1, 0.1]]], ids=["8.4", "8.3"]
)
def test_rtdetr_of_ultralytics(dogs, tmp_path, rows):
    model = export(tmp_path / "m.onnx", {"output0": rows}, ULTRALYTICS | {"head": "RTDETRDecoder"})
    assert evaluate(model, dataset=dogs, out=tmp_path)["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("logits", "metadata"),
    [
        ([-6, 2, -6], {}),
        ([-6, -6, 2], {}),  # on Roboflow's data, whose class 0 is only the parent of the others
        ([2, -6, -6], {"rfdetr_inference": json.dumps({"class_id_to_name": {0: "dog", 1: "cat"}})}),
    ],
)
def test_rfdetr_has_sigmoids_and_a_column_to_spare(dogs, tmp_path, logits, metadata):
    model = export(tmp_path / "m.onnx", {"dets": [NOWHERE, MIDDLE], "labels": [[-6, -4, -6], logits]}, metadata)

    metrics = evaluate(model, dataset=dogs, out=tmp_path)
    predict(model, dataset=dogs, out=tmp_path)

    best = json.loads((tmp_path / "detections.json").read_text())[0]
    assert (metrics["AP"], metrics["warnings"]) == (pytest.approx(1), [])
    assert (best["category_id"], best["score"]) == (2, pytest.approx(torch.tensor(2.0).sigmoid().item()))
    assert "--normalize imagenet" in metrics["notes"][0]


@pytest.mark.parametrize(
    ("outputs", "head"),
    [({"a": [NOWHERE] * 3, "b": [[-6, -4, -7]] * 3}, None), ({"a": [[0.5, 0.5, 0.2, 0.2, 0.9, 1]]}, "end2end")],
)
def test_a_head_that_would_misread_them_is_refused(dogs, tmp_path, outputs, head):
    with pytest.raises(InputError, match="--head rtdetr"):
        evaluate(export(tmp_path / "m.onnx", outputs), head=head, dataset=dogs, out=tmp_path)


def test_a_pixel_mask_of_a_fixed_size(dogs, tmp_path):
    mask = helper.make_tensor_value_info("pixel_mask", onnx.TensorProto.INT64, [1, 16, 16])
    model = export(tmp_path / "m.onnx", {"logits": [[0, 5, 0]], "pred_boxes": [MIDDLE]}, inputs=[mask])
    assert evaluate(model, dataset=dogs, out=tmp_path)["AP"] == pytest.approx(1)


@pytest.mark.parametrize(("lowest", "warnings"), [(0.26, 1), (0.002, 0)])
def test_an_export_with_nms_gets_its_own_batch_and_its_threshold_is_told(dogs, tmp_path, lowest, warnings):
    rows = [[16, 20.75, 48, 42.25, 0.9, 1], [0, 12, 5, 17, lowest, 0], [0] * 6]
    about = ULTRALYTICS | {"batch": 2, "args": {"nms": True, "dynamic": True}}

    metrics = evaluate(export(tmp_path / "m.onnx", {"output0": rows}, about, batch=2), dataset=dogs, out=tmp_path)

    assert (metrics["AP"], metrics["detections"]) == (pytest.approx(1), 6)
    assert ["nms=True" in warning for warning in metrics["warnings"]] == [True] * warnings


def test_a_processor_that_pads_has_boxes_in_the_padded_image(dogs, tmp_path):
    import transformers

    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.YolosConfig(
        image_size=[64, 64], num_detection_tokens=1, id2label={0: "cat", 1: "dog"}, **small
    )
    model = transformers.YolosForObjectDetection(config)
    processor = transformers.DetrImageProcessor(do_resize=False, do_pad=True, pad_size={"height": 64, "width": 64})
    label = {"image_id": 0, "annotations": [{"bbox": [15, 10, 30, 20], "category_id": 1, "area": 600}]}
    [trained_on] = processor(np.zeros((40, 60, 3), np.uint8), label, return_tensors="pt")["labels"][0]["boxes"]
    with torch.no_grad():
        for head, bias in ((model.bbox_predictor, trained_on.logit()), (model.class_labels_classifier, [0, 9, 0])):
            head.layers[-1].weight.zero_()
            head.layers[-1].bias.copy_(torch.as_tensor(bias))
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")

    assert evaluate(f"hf:{tmp_path}/model", dataset=dogs, out=tmp_path)["AP"] == pytest.approx(1)


def test_the_protocol_of_ultralytics_gives_its_validators_figure(data, converted, tmp_path):
    model = onnx.load(data / "tasks/models/seg.onnx")
    bounds = {"first": 0, "last": 84, "axis": 1}  # the boxes and the classes
    model.graph.initializer.extend(numpy_helper.from_array(np.array([at]), name) for name, at in bounds.items())
    model.graph.node.append(helper.make_node("Slice", ["output0", *bounds], ["boxes"]))
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info("boxes", FLOAT, [1, 84, 756]))
    helper.set_model_props(model, {item.key: item.value for item in model.metadata_props} | {"task": "detect"})
    onnx.save(model, tmp_path / "m.onnx")
    dataset = converted(
        data / "coco/annotations/instances_val2017.json", images=data / "coco/val2017", format="webdataset"
    )

    metrics = evaluate(tmp_path / "m.onnx", dataset=dataset, out=tmp_path)

    assert (metrics["AP"], metrics["AP50"]) == pytest.approx((0.4700, 0.6135), abs=5e-4)


def test_images_of_similar_shape_are_padded_alike(tmp_path):
    sizes = {"a": (64, 20), "b": (30, 64), "c": (64, 50), "d": (10, 64), "e": (64, 10)}
    for name, size in sizes.items():
        put(tmp_path / f"s/{name}.png", encoded(picture(size), "PNG"))
    fit = {"resize": "letterbox", "size": 64, "stride": 32, "stride_pad": 0.5}
    dataset = Result(tmp_path / "s").path

    canvases = Images(EvaluationSettings.of(dataset=dataset, out="out", **fit)).shared_canvases(2)

    expected = {"e": (96, 64), "a": (96, 64), "c": (96, 96), "b": (96, 96), "d": (32, 96)}
    assert dict(zip(open_dataset(dataset).ids.id, canvases, strict=True)) == {
        f"{n}.png": at for n, at in expected.items()
    }


@pytest.mark.parametrize(("line", "resize"), [("", "stretch"), ("letter_box=1", "letterbox")])
def test_darknet_stretches_unless_its_cfg_says_otherwise(data, coco64, tmp_path, line, resize):
    models = data / "yolo/models"
    cfg = put(tmp_path / "a.cfg", (models / "yolo-fastest-1.1-xl.cfg").read_text().replace("[net]", f"[net]\n{line}"))
    given = EvaluationSettings.of(dataset=coco64, out="out", cfg=cfg, protocol="darknet")

    settings = PredictionPlan.of(open_model(models / "yolo-fastest-1.1-xl.onnx"), given).settings
    [image] = Images(settings).read(range(1))

    left, top, right, bottom = map(int, image.geometry.content)
    source = torch.tensor(open_dataset(coco64)[0].pixels).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(
        source, (bottom - top, right - left), mode="bilinear", align_corners=True
    )
    assert (settings.resize, settings.conf, settings.iou) == (resize, 0.005, 0.45)
    np.testing.assert_allclose(image.pixels[top:bottom, left:right], expected[0].permute(1, 2, 0), atol=1)


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [  # each by the arithmetic of its own source, for 500 × 333 in 192 × 192
        ("yolox", [192 / (192 / 500), 127 / (192 / 500)]),
        ("yolov5", [192 / (128 / 333), (127 - 32) / (128 / 333)]),
        ("ultralytics", [500, (127 - 32) / (128 / 333)]),
    ],
)
def test_boxes_go_back_as_the_publisher_takes_them(protocol, expected):
    own = PROTOCOLS[protocol]
    fit = Fit(own.fit["resize"], (192, 192), own.fit["align"], own.fit["round"])
    [box] = own.way_back(fit.geometry((500, 333))).unmap_boxes(np.array([[0, 40, 192, 127.0]]), own.clips)
    assert box[2:].tolist() == pytest.approx(expected)
