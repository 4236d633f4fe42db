"""COCO's results format: a JSON list with an entry for each detection."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.detection.tables import Detections, as_xywh
from transforms_lib.errors import InputError


class Result(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | str
    category_id: int
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: Any = None


class _Document(msgspec.Struct):
    annotations: list[Result]


def read_results(path: str) -> list[Result]:
    """A list of results, or a whole COCO document whose annotations have scores."""
    try:
        content = msgspec.json.decode(storage.read_text(path), type=list[Result] | _Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a COCO results file: {error}. Expected a JSON list of entries with image_id, "
            "category_id, bbox and score, and no NaN."
        ) from None
    return content.annotations if isinstance(content, _Document) else content


def boxes_and_scores(path: str, results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    lacking = (np.nan,) * 4
    boxes = np.array([result.bbox or lacking for result in results], float).reshape(-1, 4)
    scores = np.array([result.score for result in results], float)
    unusable = np.flatnonzero(~(np.isfinite(boxes).all(1) & np.isfinite(scores) & (boxes[:, 2:] >= 0).all(1)))
    if len(unusable):
        raise InputError(
            f"{path}: entry {unusable[0]} has no bbox, a negative size, or a value that is not finite. "
            "Give each a bbox of x, y, width and height, or score masks with --iou-type segm."
        )
    boxes[:, 2:] += boxes[:, :2]
    return boxes, scores


def encode_results(detections: Detections, image_ids: Sequence[int | str], labels: Sequence[int]) -> bytes:
    ids = np.array(image_ids, object)[detections.images].tolist()
    categories = np.array(labels, object)[detections.classes].tolist()
    # Tuples made from columns: half a million lists would keep the garbage collector busy for seconds.
    boxes = zip(*as_xywh(detections.boxes).round(4).T.tolist(), strict=True)
    masks = [None] * len(detections) if detections.masks is None else detections.masks
    return msgspec.json.encode(list(map(Result, ids, categories, detections.scores.tolist(), boxes, masks)))
