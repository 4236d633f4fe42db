"""One image's predictions, from the batch's pixels to the source's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from transforms_lib.detection.output_writer import as_array, detection_rows
from transforms_lib.errors import InputError
from transforms_lib.evaluation.tables import Detections
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.masks import encode_rle

_MASK_THRESHOLD = 0.5


def in_source_pixels(prediction: Mapping[str, Any], geometry: Geometry, iou_type: str, image_id: str) -> Detections:
    """Rounded as in detections.json, so that the file gives the same figures again."""
    rows, masks, keypoints = detection_rows(prediction, image_id), None, None
    boxes = geometry.unmap_boxes(rows[:, :4]).round(4)
    if iou_type == "segm":
        planes = _part(prediction, "masks", len(rows), image_id)
        masks = np.array([_as_rle(plane, geometry, image_id) for plane in planes], object)
        boxes = np.array([coco_mask.toBbox(rle) for rle in masks]).reshape(-1, 4)  # as for a results file
        boxes[:, 2:] += boxes[:, :2]
    if iou_type == "keypoints":
        points = _part(prediction, "keypoints", len(rows), image_id)[..., :2]
        unmapped = ((points - np.array(geometry.offset)) / geometry.scale).round(4)
        keypoints = np.concatenate([unmapped, np.ones_like(unmapped[..., :1])], axis=-1)
    return Detections(np.zeros(len(rows), int), rows[:, 5].astype(int), boxes, rows[:, 4].round(9), masks, keypoints)


def _part(prediction: Mapping[str, Any], key: str, count: int, image_id: str) -> np.ndarray:
    if key not in prediction or len(prediction[key]) != count:
        raise InputError(
            f"The prediction for image {image_id} lacks {key} for its {count} boxes. Add them, or score boxes."
        )
    return as_array(prediction[key])


def _as_rle(plane: np.ndarray, geometry: Geometry, image_id: str) -> dict[str, Any]:
    """From H×W or 1×H×W, of truth values or probabilities."""
    width, height = geometry.canvas
    if plane.shape not in ((height, width), (1, height, width)):
        raise InputError(
            f"A mask for image {image_id} has shape {plane.shape}, and the loader's image is {width}x{height}. "
            "Give masks of the image's size."
        )
    return encode_rle(geometry.unmap_mask(plane.reshape(height, width) > _MASK_THRESHOLD))
