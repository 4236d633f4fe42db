"""COCO's figures, for boxes, masks and keypoints."""

import numpy as np

from transforms_lib.evaluation.metrics import scorers
from transforms_lib.evaluation.metrics.matching import capped, groups
from transforms_lib.evaluation.tables import ClassScore, Detections, Scores, Truth

FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
SCORED_DET = {"bbox": 100, "segm": 100, "keypoints": 20}  # detections that count for an image and class
_IOU_ROWS: dict[str, slice | int] = {"": slice(None), "50": 0, "75": 5}
_SIZES = {"s": 1, "m": 2, "l": 3}  # places in `scorers.AREAS`
# hotcoco's tables take this much for each class, and for each detection and object of one image and class.
_CLASS_BYTES, _PAIR_BYTES = 400_000, 8
_FREE_BYTES, _ROW_BYTES = 100_000_000, 800


def score_coco(
    truth: Truth, detections: Detections, scorer: str = "hotcoco", *, scored_det: int | None = None
) -> Scores:
    """Score boxes, or masks or keypoints where the detections have them. A figure with no object to go on is -1.

    The best `scored_det` detections of each image and class count: by default 100, or 20 for keypoints.
    """
    is_pose, most = detections.iou_type == "keypoints", scored_det or SCORED_DET[detections.iou_type]
    detections = capped(truth, detections, most)  # or hotcoco would first measure the overlaps of all
    caps = [most] if is_pose else [*(cap for cap in (1, 10, 100) if cap < most), most]
    run = {"hotcoco": scorers.by_hotcoco, "pycocotools": scorers.by_pycocotools}[scorer]
    if truth.exhaustive is not None or (scorer == "hotcoco" and _would_outgrow_the_data(truth, detections)):
        run = scorers.by_overlaps
    aps, recalls, curves = run(truth, detections, caps)
    sizes = {size: area for size, area in _SIZES.items() if not (is_pose and size == "s")}
    cells = {f"AP{iou}": aps[0, rows] for iou, rows in _IOU_ROWS.items()}
    cells |= {f"AP{size}": aps[area] for size, area in sizes.items()}
    if is_pose:
        cells |= {f"AR{iou}": recalls[0, -1, rows] for iou, rows in _IOU_ROWS.items()}
    else:
        cells |= {f"AR{cap}": recalls[0, place] for place, cap in enumerate(caps)}
    cells |= {f"AR{size}": recalls[area, -1] for size, area in sizes.items()}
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
