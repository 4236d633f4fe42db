"""COCO's figures, and LVIS's, in which each image was checked for only some classes (Gupta et al., 2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from transforms_lib.detection.detections import Detections, as_xywh
from transforms_lib.evaluation.metrics.matching import (
    IGNORED,
    NO_OBJECT,
    best_of_each_image,
    capped,
    excused,
    groups,
    match_coco,
    places,
    ranked,
)
from transforms_lib.evaluation.metrics.overlaps import find_overlaps
from transforms_lib.evaluation.metrics.ranking import Ranking
from transforms_lib.evaluation.tables import ClassScore, Scores, Truth
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.evaluation.tasks.boxes import Accumulated, Boxes
from transforms_lib.json_values import Json

IOUS = np.linspace(0.5, 0.95, 10).tolist()
AREAS = {"all": [0, 1e10], "small": [0, 32.0**2], "medium": [32**2, 96.0**2], "large": [96**2, 1e10]}
# hotcoco's tables take this much for each class, and for each detection and object of one image and class.
_CLASS_BYTES, _PAIR_BYTES = 400_000, 8
_FREE_BYTES, _ROW_BYTES = 100_000_000, 800


def by_hotcoco(truth: Truth, detections: Detections, caps: list[int]) -> Accumulated:
    import hotcoco

    if detections.iou_type != "bbox":
        known, found = map(hotcoco.COCO, _documents(truth, detections))
    else:
        objects = truth.images + 1, truth.classes + 1, as_xywh(truth.boxes)
        known = hotcoco.COCO.from_arrays(
            *_images_and_categories(truth), *objects, area=truth.areas, iscrowd=truth.ignored
        )
        columns = [detections.images + 1, as_xywh(detections.boxes), detections.scores, detections.classes + 1]
        found = known.load_res(np.column_stack(columns))
    return _accumulate(hotcoco.COCOeval(known, found, detections.iou_type), truth, caps)


class Matching:
    """Slower than hotcoco on usual data, but it holds only the pairs that overlap, and serves any choice of images."""

    def __init__(self, truth: Truth, detections: Detections) -> None:
        detections = ranked(detections)
        overlaps = find_overlaps(truth, detections, IOUS[0])
        overlaps = overlaps.where(overlaps.of_same_class(truth, detections))
        areas, never_false = task_of(detections.iou_type).areas(detections), excused(truth, detections)
        self._truth, self._found, self._places, self._sizes = (
            truth,
            detections.only_boxes(),
            places(truth, detections),
            [],
        )
        for low, high in AREAS.values():
            counted = truth.counted & (low <= truth.areas) & (truth.areas <= high)
            claimed = match_coco(truth, len(detections), overlaps, IOUS, counted).clip(max=0).astype(np.int8)
            claimed[(claimed == NO_OBJECT) & ((areas < low) | (high < areas) | never_false)] = IGNORED
            self._sizes.append((counted, claimed))

    def accumulate(self, caps: list[int], images: np.ndarray | None = None) -> Accumulated:
        """`images` says for each whether it counts."""
        truth, count, parts = self._truth, len(self._truth.class_names), []
        images = np.ones(len(truth.image_ids), bool) if images is None else images
        rows = np.flatnonzero(images[self._found.images])
        classes, place = self._found.classes[rows], self._places[rows]
        for counted, claimed in self._sizes:
            objects, claimed = (
                np.bincount(truth.classes[counted & images[truth.images]], minlength=count),
                claimed[:, rows],
            )
            curves = Ranking(classes, claimed).curves(objects)
            hits = [
                [np.bincount(classes[(own >= 0) & (place < cap)], minlength=count) for own in claimed] for cap in caps
            ]
            recalls = np.where(objects, np.array(hits) / objects.clip(1), -1)
            parts.append((np.where(objects, curves.mean(-1), -1), recalls, curves[0].copy()))
        aps, recalls, curves = map(np.array, zip(*parts, strict=True))
        return Accumulated(aps, recalls, curves[0])


def by_overlaps(truth: Truth, detections: Detections, caps: list[int]) -> Accumulated:
    return Matching(truth, detections).accumulate(caps)


def _accumulate(evaluation: Any, truth: Truth, caps: list[int]) -> Accumulated:
    params = evaluation.params
    params.maxDets, params.kpt_oks_sigmas = caps, np.array(truth.sigmas)
    params.areaRng, params.areaRngLbl = list(AREAS.values()), list(AREAS)
    evaluation.evaluate()
    evaluation.accumulate()
    precisions = np.asarray(evaluation.eval["precision"])[..., -1]  # IoU × recall × class × area
    recalls = np.asarray(evaluation.eval["recall"])  # IoU × class × area × cap
    return Accumulated(
        precisions.mean(1).transpose(2, 0, 1), recalls.transpose(2, 3, 0, 1), precisions[0, ..., 0].T.copy()
    )


def _images_and_categories(truth: Truth) -> tuple[list[Json], list[Json]]:
    """Numbered from 1, since the scorers take an id of 0 for "no match". An RLE carries its own size."""
    images = [{"id": index + 1, "width": 0, "height": 0} for index in range(len(truth.image_ids))]
    return images, [{"id": index + 1, "name": str(index)} for index in range(len(truth.class_names))]


def _documents(truth: Truth, detections: Detections) -> list[Json]:
    images, categories = _images_and_categories(truth)
    labelled = {} if truth.keypoints is None else {"num_keypoints": (truth.keypoints[..., 2] > 0).sum(1)}
    known = _entries(truth, area=truth.areas, iscrowd=truth.ignored.astype(int), **labelled)
    found = _entries(
        detections,
        area=task_of(detections.iou_type).areas(detections),
        score=detections.scores,
        iscrowd=np.zeros(len(detections), int),
    )
    return [{"images": images, "categories": categories, "annotations": entries} for entries in (known, found)]


def _entries(table: Truth | Detections, **extra: np.ndarray) -> list[Json]:
    columns = {
        "id": np.arange(len(table.images)) + 1,
        "image_id": table.images + 1,
        "category_id": table.classes + 1,
        "bbox": as_xywh(table.boxes),
        **({} if table.masks is None else {"segmentation": table.masks}),
        **({} if table.keypoints is None else {"keypoints": table.keypoints.reshape(-1, 3 * table.keypoints.shape[1])}),
        **extra,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def score_coco(truth: Truth, detections: Detections, *, scored_det: int | None = None) -> Scores:
    """Score boxes, or masks or keypoints where the detections have them. A figure with no object to go on is -1.

    The best `scored_det` detections of each image and class count: by default 100, or 20 for keypoints.
    """
    task = task_of(detections.iou_type)
    caps = task.caps(scored_det or task.scored_det)
    detections = capped(truth, detections, caps[-1])  # or hotcoco would first measure the overlaps of all
    is_beyond_hotcoco = (
        truth.exhaustive is not None or detections.iou_type == "obb" or _would_outgrow_the_data(truth, detections)
    )
    return _scores((by_overlaps if is_beyond_hotcoco else by_hotcoco)(truth, detections, caps), task, caps)


def coco_scorer(truth: Truth, counted: Detections, most: int) -> Callable[[np.ndarray], Scores]:
    """From a choice of images to their scores, by one matching."""
    task, matching = task_of(counted.iou_type), Matching(truth, counted)
    return lambda images: _scores(matching.accumulate(task.caps(most), images), task, task.caps(most))


def _scores(table: Accumulated, task: Boxes, caps: list[int]) -> Scores:
    (aps, _, curves), cells = table, task.figures(table, caps)
    per_class = {
        index: ClassScore(float(aps[0, :, index].mean()), curves[index])
        for index in np.flatnonzero(aps[0, 0] >= 0).tolist()
    }
    return Scores({name: _mean(values[values >= 0]) for name, values in cells.items()}, per_class)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else -1.0


def _would_outgrow_the_data(truth: Truth, detections: Detections) -> bool:
    known, found = np.sort(groups(truth, truth)), groups(truth, detections)
    pairs = (known.searchsorted(found, side="right") - known.searchsorted(found)).sum()
    needed = _CLASS_BYTES * len(truth.class_names) + _PAIR_BYTES * pairs
    return bool(needed > _FREE_BYTES + _ROW_BYTES * (len(known) + len(found)))


def counted_in_lvis(truth: Truth, detections: Detections, most: int) -> Detections:
    """The best `most` of each image, less those that can be neither right nor wrong."""
    detections = best_of_each_image(detections, most)
    is_checked = ~excused(truth, detections) | np.isin(groups(truth, detections), groups(truth, truth))
    return detections[is_checked & (task_of(detections.iou_type).areas(detections) > 0)]


def as_lvis(truth: Truth, most: int, scores: Scores) -> Scores:
    """From COCO's scores of what is `counted_in_lvis`."""
    figures, per_class = scores
    aps = {name: value for name, value in figures.items() if name.startswith("AP")}
    for frequency in "rcf":
        own = [score.ap for index, score in per_class.items() if truth.frequencies[index] == frequency]
        aps[f"AP{frequency}"] = float(np.mean(own)) if own else -1.0
    return Scores(aps | {name: figures[name] for name in (f"AR{most}", "ARs", "ARm", "ARl")}, per_class)
