"""Thresholds, error types and suspect labels, against tidecv, pycocotools and plain arithmetic."""

import collections
import csv
import dataclasses
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import InputError, ScoreTooLowError
from tests.evaluation.cases import detr_tables, judged, random_case, stock_pycocotools, tables
from transforms_lib.detection.detections import as_xywh
from transforms_lib.evaluation.analysis import analyse
from transforms_lib.evaluation.analysis.errors import MEANINGS, error_types
from transforms_lib.settings.evaluation import ScoringSettings
from transforms_lib.settings.options import parse_values

A, B, C, D, E = ([left, 0, left + 10, 10] for left in range(0, 100, 20))


@pytest.fixture(scope="module")
def detr(data):
    return detr_tables(data)


def scoring(**given):
    return ScoringSettings(**parse_values(ScoringSettings, given))


def listed(analysis, name):
    return list(csv.DictReader(io.StringIO(analysis.files()[name].decode(), newline="")))


def every_threshold(scores, hits, objects):
    for conf in sorted(set(scores), reverse=True):
        kept, found = (scores >= conf).sum(), hits[scores >= conf].sum()
        yield {"conf": conf, "precision": found / kept, "recall": found / objects, "f1": 2 * found / (kept + objects)}


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_thresholds_are_the_best_of_all_on_the_matches_of_pycocotools(seed):
    truth, detections = random_case(seed)
    _, categories, scores, hits = judged(stock_pycocotools(truth, detections))
    metrics = analyse(truth, detections, scoring(at_precision=0.1)).metrics

    for key, merit in ("best_f1", "f1"), ("at_precision", "recall"):
        for name, point in [(None, metrics[key]), *metrics[key].pop("per_class").items()]:
            classes = [truth.class_names.index(name)] if name else range(len(truth.class_names))
            own, objects = np.isin(categories / 3, classes), (np.isin(truth.classes, classes) & ~truth.ignored).sum()
            points = every_threshold(scores[own], hits[own], objects)
            good = [each for each in points if each["f1"] and (key == "best_f1" or each["precision"] >= 0.1)]
            if good:
                assert point == pytest.approx(max(good, key=lambda each: each[merit]))
            else:
                assert point["recall"] == 0 and point["conf"] > scores[own].max(initial=0)


def test_detrs_errors_are_listed_at_its_best_threshold(detr):
    analysis = analyse(*detr)
    best, counts = analysis.metrics["best_f1"], collections.Counter(r["error"] for r in listed(analysis, "errors.csv"))
    objects = (~detr[0].ignored).sum()

    assert best["conf"] == pytest.approx(0.9, abs=0.01)
    assert counts == {"false": 110, "missed": round(objects * (1 - best["recall"]))}
    assert best["precision"] == pytest.approx(1 - 110 / (110 + objects - counts["missed"]))


def test_error_types_equal_tidecv(detr):
    from tidecv import TIDE, Data

    (truth, found), known, predicted = detr, Data("truth"), Data("model")
    for *row, crowd in zip(truth.images, truth.classes, as_xywh(truth.boxes).tolist(), truth.ignored, strict=True):
        (known.add_ignore_region if crowd else known.add_ground_truth)(*row)
    for row in zip(found.images, found.classes, found.scores, as_xywh(found.boxes).tolist(), strict=True):
        predicted.add_detection(*row)
    expected = TIDE().evaluate(known, predicted, mode=TIDE.BOX)

    analysis = analyse(truth, found)

    costs = {kind.short_name: cost / 100 for kind, cost in expected.fix_main_errors().items()}
    assert min(costs.values()) > 0.002
    assert analysis.metrics["errors"] == pytest.approx(costs, abs=2e-5)  # its recall points differ in the last bit
    types = error_types(analysis.matches).types
    assert np.bincount(types[types >= 0]).tolist() == list(expected.count_errors().values())[:5]
    assert list(costs) == list(MEANINGS)


@pytest.mark.parametrize("metric", ["coco", "voc"])
def test_the_table_gives_each_errors_cause(metric):
    objects = [("a", "cat", box, False) for box in (A, B, C, D, E)] + [("b", "dog", A, False)]
    found = [("a", "cat", A, 0.9), ("a", "cat", A, 0.8), ("a", "dog", B, 0.7), ("a", "cat", [45, 0, 55, 10], 0.6)]
    found += [("a", "dog", [5, 0, 15, 10], 0.55), ("b", "cat", E, 0.5), ("b", "dog", A, 0.4), ("a", "cat", D, 0.1)]
    found += [("b", "cat", C, 0.2)] * 9

    rows = listed(analyse(*tables(objects, found), scoring(metric=metric)), "errors.csv")

    assert [",".join(row.values()) for row in rows] == [
        "a,false,duplicate,cat,0.8,0.0,0.0,10.0,10.0,",
        "a,false,wrong class,dog,0.7,20.0,0.0,10.0,10.0,cat",
        "a,false,poor fit,cat,0.6,45.0,0.0,10.0,10.0,",
        "a,false,wrong class and poor fit,dog,0.55,5.0,0.0,10.0,10.0,cat",
        "b,false,background,cat,0.5,80.0,0.0,10.0,10.0,",
        "a,missed,wrong class,cat,0.7,20.0,0.0,10.0,10.0,dog",
        "a,missed,poor fit,cat,0.6,40.0,0.0,10.0,10.0,",
        "a,missed,low score,cat,0.1,60.0,0.0,10.0,10.0,",
        "a,missed,not detected,cat,,80.0,0.0,10.0,10.0,",
    ]


@pytest.mark.parametrize(("metric", "false"), [("coco", 0), ("voc", 1)])
def test_a_detection_inside_a_crowd_goes_by_the_metrics_rules(metric, false):
    objects = [("a", "cat", [0, 0, 30, 30], True), ("a", "cat", E, False)]
    analysis = analyse(*tables(objects, [("a", "cat", A, 0.9), ("a", "cat", E, 0.8)]), scoring(metric=metric))
    assert len(listed(analysis, "errors.csv")) == false


def test_no_cell_is_a_formula():
    names = ["=1+1", "+x", "-x", "@x", "\tx", " =x", 'a,"b"\n=c', "é"]
    objects = [(name, name, A, False) for name in names]
    analysis = analyse(*tables(objects, [(name, names[at - 1], A, 0.9) for at, name in enumerate(names)]))
    expected = {f"'{name}" for name in names[:6]} | set(names[6:])
    for name, columns in {"errors.csv": ["class", "other_class"], "suspects.csv": ["label", "detected"]}.items():
        for column in ["image_id", *columns]:
            assert {row[column] for row in listed(analysis, name)} == expected


@pytest.mark.parametrize("seed", range(3))
def test_planted_wrong_and_missing_labels_rank_first(detr, seed):
    truth, found = detr
    sure = np.flatnonzero(analyse(truth, found).matches.found_with > 0.995)
    wrong, removed = np.random.default_rng(seed).choice(sure, (2, 10), replace=False)
    classes = truth.classes.copy()
    classes[wrong] = (classes[wrong] + 7) % len(truth.class_names)
    spoilt = dataclasses.replace(truth, classes=classes).objects(np.delete(np.arange(len(classes)), removed))

    rows = listed(analyse(spoilt, found), "suspects.csv")

    planted = collections.Counter(
        (truth.image_ids[truth.images[row]], problem, truth.class_names[truth.classes[row]])
        for problem, objects in (("wrong label", wrong), ("missing label", removed))
        for row in objects
    )
    first = collections.Counter((row["image_id"], row["problem"], row["detected"]) for row in rows[:20])
    assert (planted & first).total() >= 19


def test_a_cap_is_warned_of_only_where_it_cuts_the_score():
    objects, right = [("a", "cat", box, False) for box in (A, B)], [("a", "cat", A, 0.9), ("a", "cat", B, 0.8)]
    case = tables(objects, [*right, ("a", "cat", C, 0.7)])
    assert analyse(*case, scoring(scored_det=2)).metrics["warnings"] == []
    [warning] = analyse(*case, scoring(scored_det=1, metric="voc")).metrics["warnings"]
    assert "1.000 rather than 0.500" in warning and "--scored-det 3" in warning


def test_with_no_detections_everything_is_missed():
    analysis = analyse(*tables([("a", "cat", A, False)], []), scoring(at_precision=0.5))
    assert analysis.metrics["best_f1"]["f1"] == 0
    assert analysis.metrics["warnings"] == ["No threshold reaches a precision of 0.5."]
    assert [row["cause"] for row in listed(analysis, "errors.csv")] == ["not detected"]


def test_floors_name_any_figure():
    metrics = analyse(*tables([("a", "St. =x", A, False), ("a", "b", B, False)], [("a", "St. =x", A, 0.9)])).metrics
    assert scoring(fail_under=["AP=0.5", "per_class.St. =x=1", "best_f1.precision=1"]).check_figures(metrics)
    with pytest.raises(ScoreTooLowError, match=r"AP50 is 0.5, .* 0.6\. APl is not known") as raised:
        scoring(fail_under={"AP": 0.1, "AP50": 0.6, "APl": 0}).check_figures(metrics)
    assert raised.value.metrics == metrics
    with pytest.raises(InputError, match=r"'mAP', which this run does not give.*such as AP\."):
        scoring(fail_under="mAP=0.1").check_figures(metrics)
    for mistaken in ("AP", "AP=50", "ap=0.5", "images=1", "at_precision.recall=0.5"):
        with pytest.raises(InputError, match="--fail-under"):
            scoring(fail_under=mistaken)
