import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from transforms_lib.detection import Detections, Truth, score_coco, score_voc
from transforms_lib.evaluation.metrics.matching import outcomes


def tables(objects, found):
    """From rows of (image, class, box, ignored) and of (image, class, box, score)."""
    ids, names = (sorted({row[column] for row in objects + found}) for column in (0, 1))

    def columns(rows):
        return (
            np.array([ids.index(row[0]) for row in rows], int),
            np.array([names.index(row[1]) for row in rows], int),
            np.array([row[2] for row in rows], float).reshape(-1, 4),
        )

    images, classes, boxes = columns(objects)
    areas, ignored = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.array([row[3] for row in objects], bool)
    truth = Truth(ids, names, images, classes, boxes, areas, ignored)
    return truth, Detections(*columns(found), np.array([row[3] for row in found], float))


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
    eleven_point = score_voc(truth, detections, eleven_point=True, recall_points=np.arange(11) * 0.1)

    assert (all_point.figures["mAP"], eleven_point.figures["mAP"]) == pytest.approx(expected, abs=1e-6)


def random_case(seed):
    random = np.random.default_rng(seed)

    def box():
        corner = random.integers(0, 8, 2) * 8
        return [*corner, *(corner + random.choice([0, 16, 32, 96, 128], 2))]

    objects = [(random.integers(5), random.integers(3), box(), random.random() < 0.2) for _ in range(30)]
    near = [(*row[:2], row[2] + random.integers(0, 3, 4).cumsum() * 4) for row in objects * 2]
    stray = [(random.integers(1, 7), random.integers(4), box()) for _ in range(random.choice([20, 900]))]
    crowded = [(1, 1, box()) for _ in range(random.choice([0, 120]))]
    return tables(objects, [(*row, random.integers(1, 6) / 5) for row in near + stray + crowded])


def stock_pycocotools(truth, detections):
    def entries(table, **extra):
        return [
            {"image_id": int(image) * 7, "category_id": int(label) * 3, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | {key: values[row].item() for key, values in extra.items()}
            for row, (image, label, (x1, y1, x2, y2)) in enumerate(
                zip(table.images, table.classes, table.boxes.tolist(), strict=True)
            )
        ]

    known = COCO()
    known.dataset = {
        "images": [{"id": index * 7} for index in range(len(truth.image_ids))],
        "categories": [{"id": index * 3} for index in range(len(truth.class_names))],
        "annotations": entries(truth, id=np.arange(1, 31), area=truth.areas, iscrowd=truth.ignored),
    }
    known.createIndex()
    evaluation = COCOeval(known, known.loadRes(entries(detections, score=detections.scores)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_both_scorers_equal_pycocotools_with_crowds_ties_and_empty_images(seed):
    truth, detections = random_case(seed)
    expected = stock_pycocotools(truth, detections)
    per_class = expected.eval["precision"][..., 0, -1].mean((0, 1))
    assert 0 < expected.stats[0] < 1

    for scorer in ("hotcoco", "pycocotools"):
        scores = score_coco(truth, detections, scorer)

        np.testing.assert_allclose(list(scores.figures.values()), expected.stats, atol=1e-9)
        actual = {index: score.ap for index, score in scores.per_class.items()}
        assert actual == pytest.approx({index: ap for index, ap in enumerate(per_class) if ap >= 0})


def test_no_detections_score_zero(capfd):
    truth, detections = tables([("a", "cat", [0, 0, 50, 50], False)], [])
    for scorer in ("hotcoco", "pycocotools"):
        figures = score_coco(truth, detections, scorer).figures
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
