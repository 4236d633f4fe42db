import dataclasses
import json

import numpy as np
import pytest

from shardwright import InputError, compare, score_voc
from tests.evaluation.cases import random_case, stock_pycocotools, tables
from transforms_lib.evaluation.analysis import analyse
from transforms_lib.settings.evaluation import ScoringSettings

BOX, AWAY = [0, 0, 10, 10], [50, 50, 60, 60]


@pytest.fixture
def saved(tmp_path):
    def save(name, truth, detections, **settings):
        analysis = analyse(truth, detections, ScoringSettings(**settings))
        (tmp_path / name).mkdir()
        for file, content in {
            "outcomes.npz": analysis.outcomes.packed([]),
            "metrics.json": json.dumps(analysis.metrics).encode(),
        }.items():
            (tmp_path / name / file).write_bytes(content)
        return tmp_path / name

    return save


def drawn(table, images):
    """With a copy of an image's rows for each time that it is drawn."""
    rows = [np.flatnonzero(table.images == image) for image in images]
    chosen = table.objects(np.concatenate(rows)) if hasattr(table, "objects") else table[np.concatenate(rows)]
    return dataclasses.replace(chosen, images=np.repeat(np.arange(len(rows)), list(map(len, rows))))


@pytest.mark.parametrize("metric", ["coco", "voc", "voc07"])
def test_the_interval_is_that_of_scoring_each_draw_afresh(saved, metric):
    truth, first = random_case(1)
    random = np.random.default_rng(0)
    first = dataclasses.replace(first, scores=random.random(len(first)))[:100]
    second = first[random.random(len(first)) < 0.6]

    def ap(truth, detections):
        if metric == "coco":
            return stock_pycocotools(truth, detections).stats[0]
        return score_voc(truth, detections, eleven_point=metric == "voc07").figures["mAP"]

    folders = saved("a", truth, first, metric=metric), saved("b", truth, second, metric=metric)
    result = compare(*folders, resamples=20, seed=3)

    draws = np.random.default_rng(3).integers(len(truth.image_ids), size=(20, len(truth.image_ids)))
    deltas = [ap(drawn(truth, at), drawn(second, at)) - ap(drawn(truth, at), drawn(first, at)) for at in draws]
    assert result["interval"] == pytest.approx(np.percentile(deltas, [2.5, 97.5]))
    assert result["delta"] == pytest.approx(ap(truth, second) - ap(truth, first))
    assert result["interval"][0] < result["interval"][1]


def test_the_interval_has_the_width_of_a_binomial(saved):
    truth, found = tables([(image, "cat", BOX, 0) for image in range(400)], [(n, "cat", BOX, 1) for n in range(400)])
    result = compare(saved("a", truth, found[:200], metric="voc"), saved("b", truth, found, metric="voc"))
    assert result["interval"] == pytest.approx([0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025], abs=0.006)


def test_classes_and_images_are_paired_by_name(saved):
    objects = [("a", "cat", BOX, 0), ("b", "dog", BOX, 0), ("c", "dog", BOX, 0)]
    truth, found = tables(objects, [("a", "cat", BOX, 0.9), ("b", "dog", BOX, 0.8), ("c", "dog", BOX, 0.7)])
    turned = [dataclasses.replace(one, images=2 - one.images, classes=1 - one.classes) for one in (truth, found)]
    turned[0] = dataclasses.replace(turned[0], image_ids=["c", "b", "a"], class_names=["dog", "cat"])
    partial = saved("partial", truth, found[:2])

    same = compare(partial, saved("same", turned[0], turned[1][:2]))
    better = compare(partial, saved("better", *turned))

    assert (same["delta"], same["interval"], same["classes"], same["images"]) == (0, [0, 0], [], [])
    assert [(item["name"], item["delta"]) for item in better["classes"]] == [("dog", pytest.approx(50 / 101))]
    assert better["images"] == [{"id": "c", "a": 1, "b": 0, "delta": -1}]


def test_what_cannot_be_compared_is_refused(saved, tmp_path):
    objects, found = [("a", "cat", BOX, 0), ("b", "cat", BOX, 0)], [("a", "cat", BOX, 0.9)]
    first, cut = saved("first", *tables(objects, found)), saved("cut", *tables(objects, found))
    (cut / "outcomes.npz").write_bytes((cut / "outcomes.npz").read_bytes()[:500])
    others = {
        "only one has these images: b": saved("fewer", *tables(objects[:1], found)),
        "different labels, in b": saved("relabelled", *tables([*objects, ("b", "cat", AWAY, 0)], found)),
        "coco for bbox, and voc at IoU 0.5": saved("voc", *tables(objects, found), metric="voc"),
        "outcomes.npz is missing or damaged": cut,
        "has no whole metrics.json": tmp_path / "nowhere",
    }
    for message, other in others.items():
        with pytest.raises(InputError, match=message):
            compare(first, other)
