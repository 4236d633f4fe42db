from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from shardwright import Detections, InputError, Truth, score_coco, score_voc
from tests.evaluation.cases import FIGURES, random_case, stock_pycocotools, tables
from transforms_lib.evaluation.analysis import analyse
from transforms_lib.evaluation.metrics import coco, overlaps, ranking
from transforms_lib.evaluation.metrics.matching import outcomes
from transforms_lib.settings.evaluation import ScoringSettings


def text_rows(folder, scored, xywh=False):
    rows = []
    for path in sorted(folder.glob("*.txt")):
        for name, *fields in map(str.split, filter(str.strip, path.read_text().splitlines())):
            score = float(fields.pop(0)) if scored else False
            x1, y1, x2, y2 = map(float, fields)
            rows.append((path.stem, name, [x1, y1, x2 + x1 * xywh, y2 + y1 * xywh], score))
    return rows


@pytest.mark.parametrize(
    ("name", "folders", "iou", "expected"),
    [
        ("padilla_7_images", ("groundtruths", "detections"), 0.3, (0.245687, 0.268398)),
        ("cartucho_85_images", ("ground-truth", "detection-results"), 0.5, (0.310477, 0.316965)),
    ],
)
def test_published_voc_figures(data, name, folders, iou, expected):
    rows = [text_rows(data / "eval" / name / part, index, "padilla" in name) for index, part in enumerate(folders)]
    figures = [score_voc(*tables(*rows), iou, eleven_point=points).figures["mAP"] for points in (False, True)]
    assert figures == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("ignore", "expected"), [(True, (0.613875, 0.607511)), (False, (0.610913, 0.598969))])
def test_voc_figures_with_difficult_objects(data, ignore, expected):
    voc, folder = data / "voc/VOCdevkit/VOC2012", data / "eval/voc100_detections"
    names = (folder / "voc.names").read_text().split()
    found = [(image, names[int(index)], *rest) for image, index, *rest in text_rows(folder / "abs_xyx2y2", True)]
    objects = [
        (
            image,
            item.findtext("name"),
            [float(item.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")],
            ignore and item.findtext("difficult") == "1",
        )
        for image in (voc / "ImageSets/Main/default.txt").read_text().split()
        for item in etree.parse(voc / f"Annotations/{image}.xml").findall("object")
    ]
    truth, detections = tables(objects, found)

    all_point = score_voc(truth, detections)
    with mock.patch.object(ranking, "TENTHS", np.arange(11) * 0.1):  # as the tool that gave the figures has them
        eleven_point = score_voc(truth, detections, eleven_point=True)

    assert (all_point.figures["mAP"], eleven_point.figures["mAP"]) == pytest.approx(expected, abs=1e-6)


def by_each_scorer(truth, detections, **settings):
    yield score_coco(truth, detections, **settings)
    with mock.patch.object(coco, "_FREE_BYTES", -np.inf), mock.patch.object(overlaps, "_PAIRS_AT_ONCE", 50):
        yield score_coco(truth, detections, **settings)


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_every_scorer_equals_pycocotools_with_crowds_ties_and_empty_images(seed):
    truth, detections = random_case(seed)
    expected = stock_pycocotools(truth, detections)
    precisions = expected.eval["precision"][..., 0, -1]
    assert 0 < expected.stats[0] < 1

    for scores in by_each_scorer(truth, detections):
        assert tuple(scores.figures) == FIGURES
        np.testing.assert_allclose(list(scores.figures.values()), expected.stats, atol=1e-9)
        actual = {index: score.ap for index, score in scores.per_class.items()}
        assert actual == pytest.approx({index: ap for index, ap in enumerate(precisions.mean((0, 1))) if ap >= 0})
        for index, score in scores.per_class.items():
            np.testing.assert_allclose(score.precisions, precisions[0, :, index], atol=1e-9)


@pytest.mark.parametrize(("most", "recalls"), [(3, ["AR1", "AR3"]), (300, ["AR1", "AR10", "AR100", "AR300"])])
def test_another_cap_equals_pycocotools_with_that_cap(most, recalls):
    truth, detections = random_case(5)
    expected = stock_pycocotools(truth, detections, maxDets=[1, 2, most])
    precisions = expected.eval["precision"][..., 0, -1]  # its first figure is for a cap of 100 only
    assert np.bincount(detections.images * 4 + detections.classes).max() > 100

    for figures, _ in by_each_scorer(truth, detections, scored_det=most):
        assert list(figures)[6:-3] == recalls
        assert figures["AP"] == pytest.approx(precisions[precisions >= 0].mean())
        assert [figures[name] for name in ("AP50", recalls[-1], "ARm")] == pytest.approx(expected.stats[[1, 8, 10]])


def found_exactly(images, classes, boxes):
    ids, names = (list(map(str, range(column.max() + 1))) for column in (images, classes))
    truth = Truth(ids, names, images, classes, boxes, np.full(len(boxes), 9.0), np.zeros(len(boxes), bool))
    return truth, Detections(images, classes, boxes, np.linspace(0.9, 0.5, len(boxes)))


@pytest.mark.parametrize("metric", ["coco", "voc"])
def test_a_dense_scene_and_many_classes_need_no_table_of_all_pairs(metric, monkeypatch):
    monkeypatch.delattr("hotcoco.COCOeval")
    rows = np.arange(20_000)
    boxes = np.tile(np.column_stack(divmod(rows, 200)) * 5.0, 2) + np.array([0, 0, 3, 3])
    for images, classes in (rows * 0, rows * 0), (rows % 3000, rows % 2001):
        metrics = analyse(*found_exactly(images, classes, boxes), ScoringSettings(metric, scored_det=len(rows))).metrics
        assert (metrics.get("AP") or metrics["mAP"], metrics["best_f1"]["f1"]) == (1, 1)


def test_too_many_overlaps_are_refused(monkeypatch):
    monkeypatch.setattr(overlaps, "FREE_PAIRS", 7_999)
    with pytest.raises(InputError, match=r"Over 9,999 pairs.*Image 0 has 100 detections and 100 objects"):
        score_voc(*found_exactly(*np.zeros((2, 100), int), np.tile([0.0, 0, 3, 3], (100, 1))))


def test_no_detections_score_zero(capfd):
    truth, detections = tables([("a", "cat", [0, 0, 50, 50], False)], [])
    for figures, _ in by_each_scorer(truth, detections):
        assert (figures["AP"], figures["AR100"], figures["APs"]) == (0, 0, -1)
    assert score_voc(truth, detections).figures == {"mAP": 0}
    assert capfd.readouterr() == ("", "")


def test_outcomes_tell_confusions_misses_and_false_alarms_apart():
    left, middle, right, below = [0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [0, 20, 9, 29]
    objects = [("a", "cat", left, 0), ("a", "cat", middle, 0), ("a", "dog", right, 0), ("a", "dog", below, 1)]
    found = [("a", "cat", left, 0.9), ("a", "dog", middle, 0.8), ("a", "cat", left, 0.7)]
    found += [("a", "dog", right, 0.1), ("a", "dog", below, 0.9)]

    result = outcomes(*tables(objects, found), iou=0.5)

    assert sorted(zip(result.actual, result.predicted, strict=True)) == [(-1, 0), (0, 0), (0, 1), (1, -1)]
