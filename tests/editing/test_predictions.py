"""A model's predictions as labels: in an export to start from, and as a source that is marked as a model's."""

import json

import numpy as np
import pytest
import torch
from lxml import etree

import shardwright as sw

BOXES = [[20.0, 40.0, 60.0, 70.0, 0.9, 1], [70.0, 50.0, 100.0, 80.0, 0.3, 0]]  # in the model's input


def detector(images):
    return torch.tensor([BOXES] * len(images))


@pytest.fixture(scope="module")
def predicted(sample, converted, tmp_path_factory):
    dataset, out = converted(sample, resize="letterbox", size=128, align="center"), tmp_path_factory.mktemp("found")
    sw.predict(detector, dataset=dataset, split="val", head="end2end", out=out, workers=1)
    return dataset, out


def test_the_folder_is_a_source_with_its_images_and_names(predicted, tmp_path, as_on_a_cluster):
    dataset, found = predicted
    with pytest.raises(sw.InputError, match="least score"):
        sw.convert(found, tmp_path / "new", workers=1)
    as_on_a_cluster()
    sw.convert(found, tmp_path / "new", conf=0.5, workers=1)
    old, new = sw.open_dataset(dataset, "val"), sw.open_dataset(tmp_path / "new")
    assert new.manifest.classes == old.manifest.classes and len(new) == 8
    for record in new:
        assert (record.encoded.image, record.captions) == (
            old.get(record.id).encoded.image,
            old.get(record.id).captions,
        )
        np.testing.assert_allclose(record.boxes, [BOXES[0][:4]], atol=0.01)
        assert record.annotation.objects[0].name == old.manifest.classes[1].name
        assert record.object_fields["score"] == pytest.approx([0.9])


def test_they_are_not_the_truth_unless_asked(predicted, sample, tmp_path):
    _, found = predicted
    sw.convert(found, new := tmp_path / "new", conf=0.5, workers=1)
    sw.convert(new, again := tmp_path / "again", holdout="dev=0.5", workers=1)
    sw.convert([sample, new], merged := tmp_path / "merged", workers=1)
    flags = {"out": tmp_path / "scores", "workers": 1}
    for truth in (
        {"dataset": new},
        {"truth": new},
        {"dataset": again, "split": "dev"},
        {"dataset": merged, "split": "val"},
    ):
        with pytest.raises(sw.InputError, match="--model-truth"):
            sw.evaluate(found / "detections.json", **truth, **flags)
    assert not sw.open_dataset(merged, "train").manifest.is_predicted("train")
    with pytest.raises(sw.InputError, match="a model's predictions"):
        sw.Evaluator(sw.detection_loader(new, "val", batch_size=2))
    assert sw.evaluate(detector, head="end2end", dataset=new, model_truth=True, **flags)["AP"] == pytest.approx(1)


def test_detections_to_start_from_become_labels_once_they_come_back(predicted, tmp_path):
    dataset, found = predicted
    sw.export(dataset, tmp_path / "studio", to="label-studio", predictions=found, workers=1)
    tasks = json.loads((tmp_path / "studio/tasks.json").read_text())
    assert len(tasks) == 8 and not any("annotations" in task for task in tasks)
    first = tasks[0]["predictions"][0]["result"]
    assert [each["score"] for each in first] == pytest.approx([0.9, 0.3])
    assert first[0]["value"]["x"] == pytest.approx(100 * 20 / 128, abs=0.01)
    sw.export(dataset, tmp_path / "cvat", to="cvat", predictions=found, conf=0.5, workers=1)
    assert len(etree.parse(tmp_path / "cvat/annotations.xml").findall("image/box")) == 8
    sw.convert(dataset, tmp_path / "new", update=tmp_path / "cvat", workers=1)
    for record in sw.open_dataset(tmp_path / "new", "val"):
        np.testing.assert_allclose(record.boxes, [BOXES[0][:4]], atol=0.01)


def test_labels_that_a_person_has_been_through_lose_the_mark(predicted, tmp_path):
    sw.convert(predicted[1], tmp_path / "guessed", conf=0.5, workers=1)
    sw.export(tmp_path / "guessed", tmp_path / "cvat", to="cvat", workers=1)
    sw.convert(tmp_path / "guessed", tmp_path / "checked", update=tmp_path / "cvat", workers=1)
    assert not sw.open_dataset(tmp_path / "checked").manifest.is_predicted("val")


@pytest.mark.parametrize(("task", "head"), [("classify", "classifier"), ("semantic", "semantic")])
def test_classes_of_images_and_of_pixels(tmp_path, task, head):
    sw.sample(tmp_path / "source", task=task)
    sw.convert(tmp_path / "source", dataset := tmp_path / "dataset", resize="letterbox", size=64, workers=1)
    classes = sw.open_dataset(dataset, "val").manifest.classes
    channels = len({0} | {item.label for item in classes})

    def model(images):
        logits = torch.zeros(len(images), channels, *(images.shape[2:] if task == "semantic" else ()))
        logits[:, 2] = 9
        return logits

    sw.predict(model, dataset=dataset, split="val", head=head, out=tmp_path / "found", workers=1)
    sw.convert(tmp_path / "found", tmp_path / "new", conf=0.5, workers=1)
    new = sw.open_dataset(tmp_path / "new")
    assert len(new) == 8 and new.manifest.is_predicted("val") and new.manifest.classes[-1].name == classes[-1].name
    for record in new:
        assert record.label == 2 if task == "classify" else set(record.class_mask.ravel()) - {255} == {2}
