"""Scoring poses, by COCO's object keypoint similarity (OKS)."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from transforms_lib.detection.detections import Detections, as_xywh
from transforms_lib.errors import InputError
from transforms_lib.evaluation.tables import Truth
from transforms_lib.evaluation.tasks.boxes import IOU_ROWS, Accumulated, Boxes, Measure
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.poses import pose
from transforms_lib.records import Object, Sample, StoredObject
from transforms_lib.settings.evaluation import ScoringSettings

if TYPE_CHECKING:
    from transforms_lib.sources.parsers.predictions import Result

_DIAMOND = np.array([(-1, 0), (0, -1), (1, 0), (0, 1), (-1, 0)])


class Keypoints(Boxes):
    title = label = "keypoints"
    metrics = ("coco",)
    scored_det = 20
    share_of_box = 0.53  # that a person's mask covers, by which Ultralytics and xtcocotools scale OKS
    overlaps_within_boxes = False

    def truth(
        self, table: Truth, objects: Sequence[Object], images: Sequence[Sample], settings: ScoringSettings, path: str
    ) -> Truth:
        """Where an object has fewer keypoints than the others, the rest are unlabelled."""
        stated = [item.keypoints or [] for item in objects]
        keypoints = np.zeros((len(stated), max(map(len, stated))))
        for row, values in enumerate(stated):
            if len(values) % 3 or not math.isfinite(sum(values)):
                raise InputError(
                    f"{path}: an object of image {table.image_ids[table.images[row]]} has keypoints that are "
                    "not triples of x, y and visibility, so they can't be scored. Correct them."
                )
            keypoints[row, : len(values)] = values
        if not keypoints[:, 2::3].any():
            raise InputError(
                f"{path} has no keypoints to score against. Give --truth a source that has them, "
                "such as person_keypoints_val2017.json, or score the boxes with --iou-type bbox."
            )
        count, sigmas = keypoints.shape[1] // 3, settings.keypoint_sigmas or table.sigmas
        if len(sigmas) != count:
            whose = "--keypoint-sigmas has" if settings.keypoint_sigmas else "COCO's sigmas are for"
            raise InputError(
                f"{path} has {count} keypoints for an object, and {whose} {len(sigmas)}. "
                f"Give --keypoint-sigmas {count} numbers, which say how far off each keypoint may be."
            )
        return dataclasses.replace(table, keypoints=keypoints.reshape(-1, count, 3), sigmas=sigmas)

    def from_stored(self, unmapped: Object, stored: StoredObject, geometry: Geometry) -> None:
        if stored.keypoints:
            points = np.reshape(stored.keypoints, (-1, 3)).astype(float)
            points[:, :2] = geometry.unmap_points(points[:, :2]).round(3)
            unmapped.keypoints = points.ravel().tolist()

    def from_results(
        self, results: Sequence["Result"], images: Sequence[Sample | None], truth: Truth, path: str
    ) -> dict[str, np.ndarray]:
        count = len(truth.sigmas)
        for row, result in enumerate(results):
            values = result.keypoints if isinstance(result.keypoints, list) else []
            if len(values) != 3 * count or not {int, float}.issuperset(map(type, values)):
                raise InputError(
                    f"{path}: entry {row} does not have the truth's {count} keypoints. "
                    f"Give each entry `keypoints`, as {3 * count} numbers: x, y and a score for each."
                )
            xs, ys = values[0::3], values[1::3]
            result.bbox = result.bbox or (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
        return {"keypoints": np.array([result.keypoints for result in results], float).reshape(-1, count, 3)}

    def from_prediction(
        self, found: Detections, own: np.ndarray, geometry: Geometry, keypoint_names: Mapping[int, Sequence[str]]
    ) -> Detections:
        from transforms_lib.augment.targets import mirrored_order  # which loads the codecs

        unmapped = geometry.unmap_points(own[..., :2]).round(4)
        keypoints = np.concatenate([unmapped, np.ones_like(unmapped[..., :1])], axis=-1)
        if geometry.scale[0] < 0:  # in a mirror, the left eye is the right one
            for points, label in zip(keypoints, found.classes.tolist(), strict=True):
                order = mirrored_order(tuple(keypoint_names.get(label, ())))[: len(points)]
                points[: len(order)] = points[order]
        return dataclasses.replace(found, keypoints=keypoints)

    def measure(self, truth: Truth, detections: Detections) -> Measure:
        return lambda rows, objects: _keypoint_similarity(truth.objects(objects), detections[rows])

    def caps(self, most: int) -> list[int]:
        return [most]

    def figures(self, table: Accumulated, caps: Sequence[int]) -> dict[str, np.ndarray]:
        boxes = super().figures(table, caps)
        aps = {name: cells for name, cells in boxes.items() if name.startswith("AP") and name != "APs"}
        recalls = {f"AR{iou}": table.recalls[0, -1, rows] for iou, rows in IOU_ROWS.items()}
        return aps | recalls | {name: boxes[name] for name in ("ARm", "ARl")}

    def lines(self, table: Detections, row: int) -> list[np.ndarray]:
        points, limbs = pose(np.asarray(table.keypoints)[row].ravel().tolist(), [])
        diamond = _DIAMOND * max(1, np.ptp(table.boxes[row].reshape(2, 2), axis=0).max() / 60)
        return [*(diamond + point[:2] for point in points), *(np.array([start[:2], end[:2]]) for start, end in limbs)]


def _keypoint_similarity(truth: Truth, detections: Detections) -> np.ndarray:
    """COCO's OKS. An object with no labelled keypoint takes them all as lying in a box of three times its sides."""
    known, found = np.asarray(truth.keypoints), np.asarray(detections.keypoints)[:, None, :, :2]
    labelled, sides = known[..., 2] > 0, as_xywh(truth.boxes)[:, None, 2:]
    blank = labelled.sum(1) == 0
    low = np.where(blank[:, None, None], truth.boxes[:, None, :2] - sides, known[..., :2])
    high = np.where(blank[:, None, None], truth.boxes[:, None, 2:] + sides, known[..., :2])
    distances = np.square(found - found.clip(low, high)).sum(-1)
    spreads = 2 * np.square(2 * np.array(truth.sigmas)) * (truth.areas[:, None] + np.spacing(1))
    return np.exp(-distances / spreads).mean(-1, where=labelled | blank[:, None])
