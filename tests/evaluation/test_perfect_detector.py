"""`evaluate` on the outputs of a detector that is always right, so any loss is the pipeline's."""

import collections
import itertools
import json
import pickle
import shutil

import apache_beam as beam
import numpy as np
import pytest
import torch
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from beam_pipelines import evaluation
from shardwright import InputError, Letterbox, OutputWriter, RandomHorizontalFlip, convert, detection_loader, evaluate
from tests.making import CORNERS, coco, image_entry
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.settings.evaluation import EvaluationSettings


def perfect_heads(targets, side, classes):
    """A YOLOv3 head of stride 4 with three like anchors, whose outputs encode the true boxes."""
    raw = torch.full((len(targets), 3, 5 + classes, side[1] // 4, side[0] // 4), -12.0)
    for image, target in enumerate(targets):
        for box, label, crowd in zip(target["boxes"], target["labels"], target["iscrowd"], strict=True):
            centre = (box[:2] + box[2:]) / 8
            column, row = centre.long().tolist()
            if not crowd:
                slot = raw[image, raw[image, :, 4, row, column].argmin(), :, row, column]
                slot[:4] = torch.cat([centre.frac().logit(1e-6), ((box[2:] - box[:2]) / 16).log()])
                slot[4] = slot[5 + label] = 12
    return raw.flatten(1, 2)


PERFECT = {"head": "yolov3", "anchors": [(16, 16)] * 3, "iou": 1}


def save_perfect_outputs(dataset, split, folder, classes, geometry, batch_size=4, **loading):
    for images, targets in detection_loader(dataset, split, batch_size, labels="index", num_workers=0, **loading):
        heads = perfect_heads(targets, [-(-side // 4) * 4 for side in images.shape[:1:-1]], classes)
        OutputWriter(folder).add([target["id"] for target in targets], [heads], targets if geometry else None)


@pytest.mark.parametrize(
    ("fit", "geometry", "loading"),
    [
        ({"resize": "letterbox", "size": "192x128", "align": "center"}, False, {}),
        ({"resize": "longest", "size": 160}, False, {"batch_size": 1}),
        ({"resize": "stretch", "size": 128}, True, {"transform": RandomHorizontalFlip(1)}),
        ({}, True, {"transform": Letterbox((160, 160))}),
    ],
    ids=["letterbox", "sizes that differ", "flipped by the loader", "resized by the loader"],
)
def test_the_whole_loop_on_a_held_out_split(data, tmp_path, fit, geometry, loading):
    dataset = tmp_path / "dataset"
    convert(data / "coco", dataset, split="train2017", holdout="dev=0.2", format="webdataset", workers=1, **fit)
    save_perfect_outputs(dataset, "dev", tmp_path / "heads", 80, geometry, **loading)

    metrics = evaluate(tmp_path / "heads", dataset=dataset, split="dev", out=tmp_path / "out", **PERFECT)

    assert metrics["AP"] > 0.99 and metrics["warnings"] == []
    assert metrics["images"] == json.loads((dataset / "manifest.json").read_text())["splits"]["dev"]["written"] > 8


@pytest.mark.parametrize("geometry", [False, True])
def test_a_truth_drawn_at_another_size_is_scored_in_its_own_frame(tmp_path, geometry):
    source = coco(tmp_path / "source", [image_entry(1, width=120, height=80), image_entry(2)])
    convert(source, tmp_path / "dataset", size_mismatch="rescale", resize="letterbox", size=64, workers=1)
    save_perfect_outputs(tmp_path / "dataset", "train", tmp_path / "heads", 1, geometry)

    assert evaluate(tmp_path / "heads", dataset=tmp_path / "dataset", out=tmp_path / "out", **PERFECT)["AP"] > 0.99


def test_images_dropped_in_conversion_are_left_out_and_counted(data, tmp_path):
    source, dataset = tmp_path / "source", tmp_path / "dataset"
    shutil.copytree(data / "wild/labelimg_flat_cards/test", source, copy_function=shutil.copyfile)
    source.chmod(0o755)
    damaged = sorted(source.glob("*.jpg"))[0]
    damaged.write_bytes(b"no image")
    (tmp_path / "classes.txt").write_text("queen\nking\njack\nace\nten\nnine\n")
    convert(source, dataset, resize="letterbox", size=128, classes=tmp_path / "classes.txt", workers=1)
    save_perfect_outputs(dataset, "train", tmp_path / "heads", 6, geometry=False)

    metrics = evaluate(tmp_path / "heads", dataset=dataset, out=tmp_path / "out", **PERFECT)

    assert (metrics["mAP"], metrics["images"], metrics["images_left_out"]) == (1, 6, 1)
    assert metrics["warnings"] == [
        f"Left out 1 images that were dropped in conversion, or added since: {damaged.stem}."
    ]


def differing_sizes(folder, count):
    """Images whose file stems are each other's ids, with an output for each, named by stem."""
    shapes = [(64, 32), (32, 64)]
    images = [
        image_entry(number, file_name=f"{(number + 1) % count}.jpg", width=width, height=height)
        for number, (width, height) in zip(range(count), itertools.cycle(shapes))
    ]
    images.append(image_entry(count, file_name="last.jpg", width=64, height=64))
    coco(folder, images, files={})
    (folder / "heads").mkdir()
    target = {"boxes": torch.tensor([CORNERS], dtype=torch.float32), "labels": [0], "iscrowd": [False]}
    for image in images:
        heads = perfect_heads([target], (image["width"], image["height"]), 1)
        np.save(folder / "heads" / image["file_name"].replace(".jpg", ".npy"), heads.numpy())
    return {"truth": folder / "annotations.json", "resize": "longest", "size": 64, "out": folder / "out", **PERFECT}


@pytest.mark.parametrize("cluster", [False, True])
def test_an_output_named_by_stem_gets_the_input_size_of_its_own_image(tmp_path, as_on_a_cluster, cluster):
    settings = differing_sizes(tmp_path, 8)
    if cluster:
        as_on_a_cluster()
    assert evaluate(tmp_path / "heads", **settings)["AP"] > 0.99

    shutil.copyfile(tmp_path / "heads/0.npy", tmp_path / "heads/stranger.npy")
    with pytest.raises(InputError, match=r"stranger\.npy is for image 'stranger', which the truth does not have"):
        evaluate(tmp_path / "heads", **settings)


side_input_bytes = collections.Counter()


def weigh(element, name):
    side_input_bytes[name] += len(pickle.dumps(element))


def test_no_side_input_grows_with_the_images(tmp_path):
    weights = []
    for count in (10, 400):
        settings = EvaluationSettings.of(**differing_sizes(tmp_path / f"{count:03}", count))
        pipeline = beam.Pipeline(FnApiRunner())
        evaluation.build(EvaluationPlan.of(str(tmp_path / f"{count:03}/heads"), settings), pipeline)
        steps = list(pipeline.transforms_stack[0].parts)
        for step in steps:
            steps += step.parts
        for items in {side.pvalue for step in steps for side in step.side_inputs}:
            items | f"Weigh {items}" >> beam.Map(weigh, str(items))
        side_input_bytes.clear()
        pipeline.run().wait_until_finish()
        weights.append(sum(side_input_bytes.values()))

    assert len(side_input_bytes) > 5
    assert weights[1] - weights[0] < 100  # a few counts take more digits
