"""`predict` and `evaluate MODEL` with a detector that is always right."""

import json
import shutil
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_pipelines import cli
from shardwright import InputError, TooManyDroppedError, evaluate, open_dataset, predict
from tests.prediction.patches import find_patch
from transforms_lib import storage
from transforms_lib.prediction.images import Images
from transforms_lib.prediction.models import function
from transforms_lib.settings.evaluation import EvaluationSettings

PATCH = {"head": "end2end", "resize": "letterbox", "size": 256}
STORED = [
    {"encoding": "png"},
    {"resize": "letterbox", "size": 224, "align": "center"},
    {"resize": "stretch", "size": 192, "encoding": "float16", "normalize": "vgg"},
]


class Watched:
    """The detector, with the size of each batch that it was given. It can't be pickled."""

    def __init__(self, fails_after=None, shift=0):
        self.batches, self.fails_after, self.shift, self.lock = [], fails_after, shift, threading.Lock()

    def __call__(self, images):
        if len(self.batches) == self.fails_after:
            raise RuntimeError("the power went")
        self.batches.append(len(images))
        return find_patch(images) + torch.tensor([self.shift, 0, self.shift, 0, 0, 0])


def results(folder):
    return json.loads((folder / "detections.json").read_text())


fits = st.fixed_dictionaries(
    {"resize": st.sampled_from(["letterbox", "stretch", "longest", "shortest"]), "size": st.integers(200, 300)},
    optional={"align": st.just("center"), "round": st.just("nearest"), "no_upscale": st.just(True)},
) | st.sampled_from([{}, {"resize": "letterbox", "size": 256, "align": "center", "stride": 32, "stride_pad": 0.5}])


@settings(max_examples=20)
@given(st.sampled_from(STORED), fits)
def test_what_the_model_sees_maps_back_to_the_source(converted, patches, stored, fit):
    dataset = converted(patches, format="webdataset", **stored)
    boxes = {
        str(item["image_id"]): item["bbox"]
        for item in json.loads((patches / "annotations.json").read_text())["annotations"]
    }
    for image in Images(EvaluationSettings.of(dataset=dataset, out="out", **fit)).read(range(4)):
        [[found]] = find_patch(torch.tensor(image.pixels).permute(2, 0, 1)[None] / 255).numpy()
        x, y, width, height = boxes[image.id]
        assert image.pixels.shape[1::-1] == image.geometry.canvas
        np.testing.assert_allclose(image.geometry.unmap_boxes(found[:4]), [[x, y, x + width, y + height]], atol=1.5)


def test_the_model_is_loaded_once_and_given_batches(dataset, tmp_path, monkeypatch):
    model, load, loads = Watched(), function.FunctionModel.load, []
    monkeypatch.setattr(function.FunctionModel, "load", lambda *arguments: loads.append(1) or load(*arguments))

    metrics = evaluate(model, dataset=dataset, out=tmp_path, batch_size=5, **PATCH)

    assert (metrics["AP75"], metrics["warnings"], sorted(model.batches), len(loads)) == (1, [], [2, 5, 5], 1)


def test_the_next_batch_is_read_while_the_model_runs(dataset, tmp_path, monkeypatch):
    read, running, overlapped = Images.read, threading.Event(), threading.Event()

    def late_read(self, positions, canvases):
        if positions.start and running.wait(30):
            overlapped.set()
        return read(self, positions, canvases)

    def model(images):
        running.set()
        assert overlapped.wait(30)
        return find_patch(images)

    monkeypatch.setattr(Images, "read", late_read)
    assert predict(model, dataset=dataset, out=tmp_path, batch_size=6, workers=1, **PATCH)["detections"] == 12


@pytest.mark.parametrize(
    ("flags", "red"),
    [
        ({}, [1, 0, 0]),
        ({"protocol": "yolox"}, [0, 0, 255]),
        ({"normalize": "imagenet"}, [(1 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225]),
    ],
)
def test_the_values_that_a_model_gets(dataset, tmp_path, flags, red):
    colours = []

    def model(images):
        colours.extend(images[:, :, 40, 40].tolist())
        return torch.zeros(len(images), 0, 6)

    predict(model, dataset=dataset, out=tmp_path, **PATCH | {"size": 200, "no_upscale": True}, **flags)
    assert colours.count(pytest.approx(red, abs=1e-5)) == 6


def test_a_torchvision_detector_with_the_sources_labels(dataset, tmp_path):
    class Detector(torch.nn.Module):
        def forward(self, images):
            assert not self.training
            rows = find_patch(images)
            return [{"boxes": each[:, :4], "scores": each[:, 4], "labels": 5 + 4 * each[:, 5].long()} for each in rows]

    model = Detector()
    assert evaluate(model, dataset=dataset, out=tmp_path, head="end2end", numbering="source")["AP"] == 1
    assert model.training


@pytest.mark.parametrize("shift", [0, 3], ids=["the same model", "other weights"])
def test_a_stopped_run_resumes_only_with_the_same_model(dataset, tmp_path, shift):
    flags = {"dataset": dataset, "batch_size": 2, "raw": True, **PATCH}
    with pytest.raises(InputError, match=r"Watched failed on 2 images of 256x256.*test_predict.py:\d+, the power went"):
        predict(Watched(fails_after=4), out=tmp_path / "out", **flags)
    assert not (tmp_path / "out/detections.json").exists()
    done, model = 2 * len(list(tmp_path.glob("out/.predictions/*/*.msgpack"))), Watched(shift=shift)

    summary = predict(model, out=tmp_path / "out", **flags)

    predict(Watched(shift=shift), out=tmp_path / "whole", **flags)
    assert done and summary["images_resumed"] == (0 if shift else done)
    assert sum(model.batches) == 12 - summary["images_resumed"] + 1  # one is run again, to compare
    assert results(tmp_path / "out") == results(tmp_path / "whole")
    assert len(list(tmp_path.glob("out/raw/*"))) == 6


def test_tensors_of_an_earlier_run_are_not_left_among_the_new(dataset, tmp_path):
    for batch_size in (4, 12):
        predict(find_patch, dataset=dataset, out=tmp_path, raw=True, batch_size=batch_size, **PATCH)
    assert evaluate(tmp_path / "raw", dataset=dataset, head="end2end", out=tmp_path, workers=1)["AP75"] == 1


def test_an_image_that_cannot_be_read_is_named_and_left_out(converted, patches, tmp_path):
    # Floats are large enough that a checksum's block lies within one image.
    damaged = shutil.copytree(converted(patches, format="webdataset", **STORED[2]), tmp_path / "damaged")
    [shard] = damaged.glob("webdataset/*.tar")
    content, image = bytearray(shard.read_bytes()), open_dataset(damaged).get(7).encoded.image
    content[content.index(image) + len(image) // 2] ^= 1
    shard.write_bytes(content)
    flags = {"dataset": damaged, "out": tmp_path / "out", **PATCH, "size": 192}

    summary, metrics = predict(find_patch, **flags), evaluate(find_patch, **flags)

    assert (list(summary["unreadable"]), summary["images"]) == (["7"], 11)
    assert (metrics["AP75"], metrics["images"], metrics["images_left_out"]) == (1, 11, 1)
    assert metrics["warnings"] == summary["warnings"] and "can't be read: 7." in metrics["warnings"][0]
    with pytest.raises(TooManyDroppedError, match=r"can't be read: 7\."):
        predict(find_patch, max_dropped=0, **flags)


def test_category_ids_are_the_sources_and_without_labels_the_models(converted, patches, tmp_path):
    (tmp_path / "names.txt").write_text("red\nblue\n")
    (tmp_path / "classes.txt").write_text("blue\n")
    flags = {"out": tmp_path / "out", **PATCH}
    renumbered = converted(patches, format="webdataset", classes=tmp_path / "classes.txt")

    summary = predict(find_patch, dataset=renumbered, names=tmp_path / "names.txt", **flags)
    assert [item["category_id"] for item in results(tmp_path / "out")] == [9] * 6
    assert "classes that the truth lacks" in summary["warnings"][0]

    renamed = converted(patches, format="webdataset", rename=["red=blue"])
    summary = predict(find_patch, dataset=renamed, names=tmp_path / "names.txt", **flags)
    assert summary["category_ids"] == "dataset" and "are the dataset's labels" in summary["warnings"][0]
    assert {item["category_id"] for item in results(tmp_path / "out")} == set(open_dataset(renamed)[0].labels)

    summary = predict(find_patch, dataset=converted(patches, format="webdataset", source_format="images"), **flags)
    assert (summary["category_ids"], summary["warnings"]) == ("index", [])
    found = {item["image_id"]: item["category_id"] for item in results(tmp_path / "out")}
    assert found == {f"{number}.png": number % 2 for number in range(1, 13)}


def test_a_dataset_smaller_than_the_input_is_warned_of(converted, patches, tmp_path):
    metrics = evaluate(find_patch, dataset=converted(patches, format="webdataset", **STORED[1]), out=tmp_path, **PATCH)
    assert metrics["AP75"] == 1 and "at 224x224, so they are enlarged" in metrics["warnings"][0]


def test_the_command_in_an_object_store_with_a_clusters_steps(dataset, bucket, as_on_a_cluster, capsys):
    for path in filter(lambda path: path.is_file(), dataset.rglob("*")):
        storage.write(f"{bucket}/dataset/{path.relative_to(dataset)}", path.read_bytes())
    as_on_a_cluster()
    flags = ["--dataset", f"{bucket}/dataset", "--head", "end2end", "--out", f"{bucket}/out", "--batch-size", "5"]

    assert cli.run(["predict", "tests.prediction.patches:find_patch", *flags]) == 0

    assert "12 detections in 12 images" in capsys.readouterr().out
    assert list(storage.listing(f"{bucket}/out")) == [".shardwright-results/run.json", "detections.json"]
