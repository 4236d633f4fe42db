"""Scoring instance masks, as run lengths."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError
from transforms_lib.evaluation.tables import Truth
from transforms_lib.evaluation.tasks.boxes import Boxes, Measure
from transforms_lib.images import masks
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.patches import Patch
from transforms_lib.records import Object, Rle, Sample, StoredObject
from transforms_lib.settings.evaluation import ScoringSettings

if TYPE_CHECKING:
    from transforms_lib.sources.parsers.predictions import Result

_THRESHOLD = 0.5  # of a model's probabilities


class Masks(Boxes):
    title = label = "masks"
    metrics = ("coco", "lvis")
    overlaps_within_boxes = False

    def truth(
        self, table: Truth, objects: Sequence[Object], images: Sequence[Sample], settings: ScoringSettings, path: str
    ) -> Truth:
        if not any(item.outline for item in objects):
            raise InputError(f"{path} has no masks to score against. To score the boxes, give --iou-type bbox.")
        rles = [_as_rle(item.outline, images[at], path) for at, item in zip(table.images, objects, strict=True)]
        return dataclasses.replace(table, masks=np.array(rles))

    def from_stored(self, unmapped: Object, stored: StoredObject, geometry: Geometry) -> None:
        mask = geometry.unmap_mask(masks.decode_rle(stored.mask))
        unmapped.segmentation = msgspec.json.encode(masks.encode_rle(mask))

    def from_results(
        self, results: Sequence["Result"], images: Sequence[Sample | None], truth: Truth, path: str
    ) -> dict[str, np.ndarray]:
        rles = np.full(len(results), None)
        for row, (result, image) in enumerate(zip(results, images, strict=True)):
            x1 = y1 = x2 = y2 = 0.0
            if image:  # one that is left out may have no size to draw in
                segmentation = msgspec.json.encode(result.segmentation)
                rles[row] = _as_rle(segmentation, image, path)
                x1, y1, x2, y2 = masks.bounds(segmentation)
            result.bbox = x1, y1, x2 - x1, y2 - y1
        return {"masks": rles}

    def from_prediction(
        self, found: Detections, own: np.ndarray, geometry: Geometry, keypoint_names: Mapping[int, Sequence[str]]
    ) -> Detections:
        """From H×W or 1×H×W, of truth values or probabilities."""
        width, height = geometry.canvas
        if len(own) and own.shape[1:] not in ((height, width), (1, height, width)):
            raise ValueError(
                f"has a mask of shape {own.shape[1:]}, and the loader's image is {width}x{height}. "
                "Give masks of the image's size."
            )
        planes = (geometry.unmap_mask(plane.reshape(height, width) > _THRESHOLD) for plane in own)
        rles = np.array(list(map(masks.encode_rle, planes)), object)
        boxes = np.array([coco_mask.toBbox(rle) for rle in rles]).reshape(-1, 4)  # as for a results file
        boxes[:, 2:] += boxes[:, :2]
        return dataclasses.replace(found, boxes=boxes, masks=rles)

    def measure(self, truth: Truth, detections: Detections) -> Measure:
        from hotcoco import mask

        found, known, crowds = np.asarray(detections.masks), np.asarray(truth.masks), truth.ignored.astype(bool)
        return lambda rows, objects: mask.iou(found[rows].tolist(), known[objects].tolist(), crowds[objects])

    def areas(self, detections: Detections) -> np.ndarray:
        from hotcoco import mask

        return np.array(mask.area(np.asarray(detections.masks).tolist()) if len(detections) else (), float)

    def lines(self, table: Detections, row: int) -> list[np.ndarray]:
        rle = np.asarray(table.masks)[row]
        return Patch.of_rle(rle).outlines() if rle else []


def _as_rle(segmentation: bytes | None, image: Sample, path: str) -> Rle:
    size: Size = image.width, image.height
    try:
        if not 0 < math.prod(size) < 1 << 28:
            raise masks.BadMaskError(f"the image's size is given as {size[0]}x{size[1]}")
        return masks.rle_of(masks.trace(segmentation or b"null", size)[0], size)
    except masks.BadMaskError as error:
        raise InputError(
            f"{path}: a mask of image {image.id} can't be scored, as {error}. Correct it, or score boxes."
        ) from None
