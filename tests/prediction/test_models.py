"""Each kind of MODEL, against figures and references that other tools computed."""

import json

import onnx
import pytest
import torch
from PIL import Image

from beam_pipelines import cli
from shardwright import InputError, evaluate, predict
from tests.prediction.patches import FindPatch
from transforms_lib.prediction.models import is_model, open_model
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.settings.prediction import PredictionSettings

EXPORT, RAW, CFG = (f"yolo/models/yolo-fastest-1.1-xl{end}" for end in ("-v8layout.onnx", ".onnx", ".cfg"))


def test_an_export_with_metadata_needs_only_the_dataset(data, coco64, tmp_path, capsys):
    assert cli.run(["evaluate", str(data / EXPORT), "--dataset", str(coco64), "--out", str(tmp_path), "--json"]) == 0

    printed = capsys.readouterr()
    metrics = json.loads(printed.out)
    # The figure is that of pycocotools, for the predictions.json of Ultralytics 8.4.190.
    assert (metrics["AP"], metrics["images"], metrics["warnings"]) == (pytest.approx(0.191866, abs=1e-3), 64, [])
    assert "--head yolov8 --resize letterbox --size 320x320 --align center" in printed.err
    assert not list(tmp_path.glob(".*"))


def test_what_predict_writes_scores_as_the_model_does(data, coco64, tmp_path):
    summary = predict(data / RAW, cfg=data / CFG, round="nearest", raw=True, dataset=coco64, out=tmp_path)

    for outputs, settings in (("detections.json", {}), ("raw", {"cfg": data / CFG})):
        metrics = evaluate(tmp_path / outputs, dataset=coco64, out=tmp_path / "scores", workers=1, **settings)
        assert (metrics["AP"], metrics["detections"]) == (pytest.approx(0.186229, abs=1e-5), summary["detections"])


@pytest.mark.parametrize("batch", [5, torch.export.Dim("batch", max=4)], ids=["fixed", "bounded"])
def test_an_exported_program_gets_the_batches_and_size_that_it_takes(dataset, tmp_path, batch):
    shapes = None if batch == 5 else ({0: batch},)
    example = torch.zeros(5 if batch == 5 else 2, 3, 192, 256)
    torch.export.save(torch.export.export(FindPatch(), (example,), dynamic_shapes=shapes), tmp_path / "model.pt2")

    metrics = evaluate(tmp_path / "model.pt2", head="end2end", dataset=dataset, out=tmp_path)

    assert (metrics["AP75"], metrics["images"]) == (1, 12)


def constant_onnx(path, input_shape, outputs, dtype=onnx.TensorProto.FLOAT, **metadata):
    """A model that gives zeros."""
    make = onnx.helper
    shapes = {f"output{number}": (1, *shape) for number, shape in enumerate(outputs)}
    values = {name: onnx.numpy_helper.from_array(torch.zeros(shape).numpy()) for name, shape in shapes.items()}
    graph = make.make_graph(
        [make.make_node("Constant", [], [name], value=value) for name, value in values.items()],
        "constant",
        [make.make_tensor_value_info("images", dtype, input_shape)],
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()],
    )
    model = make.make_model(graph, ir_version=9, opset_imports=[make.make_opsetid("", 17)])
    make.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def completed(model, dataset, **flags):
    return PredictionPlan.of(open_model(model), PredictionSettings.of(dataset=dataset, out="out", **flags)).settings


TWO, ONE = {"names": {0: "red", 1: "blue"}, "stride": 32}, {"names": {0: "red"}, "stride": 32}


@pytest.mark.parametrize(
    ("outputs", "metadata", "head"),
    [
        ([(6, 126)], {}, "yolov8"),
        ([(378, 7)], {}, "decoded"),
        ([(378, 6)], ONE, "decoded"),
        ([(300, 6)], TWO, "end2end"),
        ([(300, 6)], ONE | {"end2end": True}, "end2end"),
        ([(300, 6)], ONE | {"args": {"nms": True}}, "end2end"),
        ([(300, 6)], TWO | {"description": "Ultralytics RT-DETR-l model"}, "rtdetr"),
        ([(100, 92), (100, 4)], {}, "detr"),
        ([(100, 4), (100, 3)], {}, "detr"),
        ([(300, 2), (300, 4)], {}, "rtdetr"),
        ([(300, 6)], {}, None),
        ([(300, 6)], ONE, None),
        ([(126, 7)], {}, None),  # YOLOX, raw or decoded
    ],
)
def test_the_head_is_told_only_where_it_is_sure(dataset, tmp_path, outputs, metadata, head):
    model = constant_onnx(tmp_path / "a.onnx", (1, 3, 64, 96), outputs, **metadata)
    if head:
        assert (completed(model, dataset).head, completed(model, dataset).size) == (head, (96, 64))
    else:
        with pytest.raises(InputError, match=f"{outputs[0][0]} × {outputs[0][1]}.*--head"):
            completed(model, dataset)


def test_flags_come_before_a_protocol_and_a_protocol_before_the_model(dataset, tmp_path):
    model = constant_onnx(tmp_path / "a.onnx", ("n", 3, "h", "w"), [(6, 126)], imgsz=[64, 96], **TWO)

    def values(**flags):
        settings = completed(model, dataset, **flags)
        return settings.size, settings.align, settings.fill, settings.stride, settings.iou, settings.max_det

    assert values() == values(protocol="ultralytics") == ((96, 64), "center", 114, 32, 0.7, 300)
    assert values(protocol="yolox", size=128, fill=0) == ((128, 128), "top-left", 0, None, 0.65, 1000)


def test_bytes_with_channels_last(dataset, tmp_path):
    model = constant_onnx(tmp_path / "a.onnx", (1, 64, 96, 3), [(6, 126)], onnx.TensorProto.UINT8)
    assert predict(model, dataset=dataset, out=tmp_path)["images"] == 12
    assert json.loads((tmp_path / "detections.json").read_text()) == []


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("absent.onnx", {}, "absent.onnx does not exist"),
        ("text.onnx", {}, "text.onnx can't be loaded as an ONNX model"),
        ("text.pt2", {}, "text.pt2 can't be loaded as a torch.export program"),
        ("best.pt", {}, "best.pt is not a kind of model.*exported"),
        ("depth.onnx", {}, "the task 'depth'"),
        ("vector.onnx", {}, "takes 1 × 10, and not N × 3 × H × W"),
        ("a.onnx", {"size": 640}, "takes only images of 96x64"),
        ("a.onnx", {"half": True}, "precision that it was exported with"),
        ("a.onnx", {"dataset": None}, "needs images.*--dataset"),
        ("no_such_module:run", {"head": "detr"}, "no_such_module:run can't be imported"),
        ("tests.prediction.patches:FindPatch", {"head": "detr"}, "is not a function or a model"),
        ("tests.prediction.patches:find_patch", {}, "Nothing says what kind of outputs"),
    ],
)
def test_a_model_that_cannot_run_is_named(dataset, tmp_path, monkeypatch, model, flags, message):
    monkeypatch.chdir(tmp_path)
    for name in ("text.onnx", "text.pt2"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    constant_onnx("a.onnx", (1, 3, 64, 96), [(6, 126)])
    constant_onnx("depth.onnx", (1, 3, 64, 96), [(56, 126)], task="depth", **ONE)
    constant_onnx("vector.onnx", (1, 10), [(6, 126)])
    with pytest.raises(InputError, match=message):
        predict(model, **{"dataset": dataset, "out": "out", **flags})
    assert not (tmp_path / "out/detections.json").exists()


def test_saved_outputs_are_never_taken_for_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run:one").mkdir()
    (tmp_path / "best.onnx").mkdir()
    (tmp_path / "run:two.json").touch()
    assert not any(map(is_model, ["run:one", "best.onnx", "run:two.json", "s3://bucket/heads", "heads", "a.pt"]))
    assert all(map(is_model, ["run:three", "s3://bucket/A.ONNX", "hf:a/b", tmp_path / "a.pt2", len]))


def test_a_transformers_detector_gives_what_its_own_postprocessing_does(data, converted, tmp_path):
    import transformers

    name, photograph = "facebook/detr-resnet-50", data / "coco/val2017/000000000139.jpg"
    document = json.loads((data / "yolo/coco/instances.json").read_text())
    document["images"] = [image for image in document["images"] if image["id"] == 139]
    document["annotations"] = [item for item in document["annotations"] if item["image_id"] == 139]
    (tmp_path / "one.json").write_text(json.dumps(document))
    dataset = converted(tmp_path / "one.json", images=photograph.parent, format="webdataset")

    summary = predict(f"hf:{name}", dataset=dataset, out=tmp_path)

    processor, image = transformers.AutoImageProcessor.from_pretrained(name), Image.open(photograph)
    with torch.no_grad():
        outputs = transformers.AutoModelForObjectDetection.from_pretrained(name)(
            **processor(image, return_tensors="pt")
        )
    [expected] = processor.post_process_object_detection(outputs, 0.9, [image.size[::-1]])
    order = expected["scores"].argsort(descending=True)
    found = [item for item in json.loads((tmp_path / "detections.json").read_text()) if item["score"] > 0.9]
    corners = [[x, y, x + width, y + height] for x, y, width, height in (item["bbox"] for item in found)]
    assert len(found) > 5 and (summary["detections"], summary["warnings"]) == (100, [])
    assert [item["category_id"] for item in found] == expected["labels"][order].tolist()
    limit = torch.tensor(image.size * 2)
    torch.testing.assert_close(
        torch.tensor(corners), expected["boxes"][order].clamp(min=0).minimum(limit), atol=0.1, rtol=0
    )
