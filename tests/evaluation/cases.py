"""Tables of truth and detections, and what pycocotools makes of them."""

import dataclasses
import json

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardwright import Detections, Truth

FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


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
    truth = Truth(list(map(str, ids)), list(map(str, names)), images, classes, boxes, areas, ignored)
    return truth, Detections(*columns(found), np.array([row[3] for row in found], float))


def detr_tables(data):
    document = json.loads((data / "coco/annotations/instances_val2017.json").read_text())
    names = {item["id"]: item["name"] for item in document["categories"]}

    def rows(entries, last):
        boxes = ([x, y, x + width, y + height] for x, y, width, height in (item["bbox"] for item in entries))
        return [
            (item["image_id"], names[item["category_id"]], box, item[last])
            for item, box in zip(entries, boxes, strict=True)
        ]

    results = json.loads((data / "eval/detr/detections.json").read_text())
    truth, detections = tables(rows(document["annotations"], "iscrowd"), rows(results, "score"))
    return dataclasses.replace(truth, areas=np.array([item["area"] for item in document["annotations"]])), detections


def random_case(seed):
    """With crowds, equal scores, equal overlaps, empty boxes, empty images, and perhaps more detections than count."""
    random = np.random.default_rng(seed)

    def box():
        corner = random.integers(0, 8, 2) * 8
        return [*corner, *(corner + random.choice([0, 16, 32, 96, 128], 2))]

    objects = [(random.integers(5), random.integers(3), box(), random.random() < 0.2) for _ in range(30)]
    near = [(*row[:2], row[2] + random.integers(0, 3, 4).cumsum() * 4) for row in objects * 2]
    stray = [(random.integers(1, 7), random.integers(4), box()) for _ in range(random.choice([20, 900]))]
    crowded = [(1, 1, box()) for _ in range(random.choice([0, 120]))]
    return tables(objects, [(*row, random.integers(1, 6) / 5) for row in near + stray + crowded])


def stock_pycocotools(truth, detections, **params):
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
        "annotations": entries(truth, id=np.arange(len(truth.images)) + 1, area=truth.areas, iscrowd=truth.ignored),
    }
    known.createIndex()
    return run_pycocotools(known, entries(detections, score=detections.scores), "bbox", **params)


def run_pycocotools(known, results, iou_type, **params):
    evaluation = COCOeval(known, known.loadRes(results), iou_type)
    vars(evaluation.params).update(params)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def judged(evaluation):
    """The image id, category id, score and rightness of each detection that counts for pycocotools at IoU 0.5."""
    return np.array(
        [
            (cell["image_id"], cell["category_id"], score, match > 0)
            for cell in evaluation.evalImgs
            if cell and cell["aRng"] == [0, 1e10]
            for score, match, ignored in zip(cell["dtScores"], cell["dtMatches"][0], cell["dtIgnore"][0], strict=True)
            if not ignored
        ]
    ).T
