"""COCO's twelve figures, from hotcoco or from pycocotools, the reference."""

import contextlib
import io
from typing import Any

import numpy as np

from transforms_lib.evaluation.metrics.tables import ClassScore, Detections, Scores, Truth, as_xywh

FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def score_coco(truth: Truth, detections: Detections, scorer: str = "hotcoco") -> Scores:
    """Score boxes, or masks where the detections have them. A figure with no object to go on is -1."""
    kind = "bbox" if detections.masks is None else "segm"
    evaluation = {"hotcoco": _run_hotcoco, "pycocotools": _run_pycocotools}[scorer](truth, detections, kind)
    precisions = np.asarray(evaluation.eval["precision"])[..., 0, -1]  # IoU x recall x class: any area, best 100
    per_class = {
        index: ClassScore(float(precisions[..., index].mean()), precisions[0, :, index].copy())
        for index in np.flatnonzero(precisions[0, 0] >= 0).tolist()
    }
    return Scores(dict(zip(FIGURES, map(float, evaluation.stats), strict=True)), per_class)


def _run_hotcoco(truth: Truth, detections: Detections, kind: str) -> Any:
    import hotcoco

    known = hotcoco.COCO.from_arrays(
        *_images_and_categories(truth),
        truth.images + 1,
        truth.classes + 1,
        as_xywh(truth.boxes),
        area=truth.areas,
        iscrowd=truth.ignored,
        segmentation=None if truth.masks is None else truth.masks.tolist(),
    )
    if detections.masks is None:
        columns = [detections.images + 1, as_xywh(detections.boxes), detections.scores, detections.classes + 1]
        found = known.load_res(np.column_stack(columns))
    else:
        found = hotcoco.COCO(_document(truth, _detection_entries(detections)))
    evaluation = hotcoco.COCOeval(known, found, kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()  # `summarize` without the printing
    return evaluation


def _run_pycocotools(truth: Truth, detections: Detections, kind: str) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        known, found = COCO(), COCO()  # not `loadRes`, which fails on an empty list
        known.dataset = _document(truth, _entries(truth, area=truth.areas, iscrowd=truth.ignored.astype(int)))
        found.dataset = _document(truth, _detection_entries(detections))
        known.createIndex()
        found.createIndex()
        evaluation = COCOeval(known, found, kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def _images_and_categories(truth: Truth) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Numbered from 1, since the scorers take an id of 0 for "no match". An RLE carries its own size."""
    images = [{"id": index + 1, "width": 0, "height": 0} for index in range(len(truth.image_ids))]
    return images, [{"id": index + 1, "name": str(index)} for index in range(len(truth.class_names))]


def _document(truth: Truth, entries: list[dict[str, Any]]) -> dict[str, Any]:
    images, categories = _images_and_categories(truth)
    return {"images": images, "categories": categories, "annotations": entries}


def _detection_entries(detections: Detections) -> list[dict[str, Any]]:
    from pycocotools import mask

    areas = as_xywh(detections.boxes)[:, 2:].prod(1)
    if detections.masks is not None:
        areas = np.array([float(mask.area(rle)) for rle in detections.masks])
    return _entries(detections, area=areas, score=detections.scores, iscrowd=np.zeros(len(detections), int))


def _entries(table: Truth | Detections, **extra: np.ndarray) -> list[dict[str, Any]]:
    columns = {
        "id": np.arange(len(table.images)) + 1,
        "image_id": table.images + 1,
        "category_id": table.classes + 1,
        "bbox": as_xywh(table.boxes),
        **({} if table.masks is None else {"segmentation": table.masks}),
        **extra,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
