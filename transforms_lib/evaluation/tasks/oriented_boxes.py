"""Scoring oriented boxes, by the overlap of their polygons."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError
from transforms_lib.evaluation.tables import Truth
from transforms_lib.evaluation.tasks.boxes import Boxes, Measure
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.polygons import Polygons, corners_of, enclosing_boxes
from transforms_lib.records import Object, Sample, StoredObject
from transforms_lib.settings.evaluation import ScoringSettings

if TYPE_CHECKING:
    from transforms_lib.sources.parsers.predictions import Result


class OrientedBoxes(Boxes):
    title = "oriented boxes"
    label = "corners"
    metrics = ("dota", "voc", "voc07", "coco")

    def truth(
        self, table: Truth, objects: Sequence[Object], images: Sequence[Sample], settings: ScoringSettings, path: str
    ) -> Truth:
        """A box that was not turned is upright."""
        if not (turned := [row for row, item in enumerate(objects) if item.corners]):
            raise InputError(
                f"{path} has no oriented boxes to score against. To score upright ones, give --iou-type bbox."
            )
        corners = corners_of(table.boxes)
        corners[turned] = np.array([objects[row].corners for row in turned]).reshape(-1, 4, 2)
        return dataclasses.replace(table, boxes=enclosing_boxes(corners), corners=corners)

    def from_stored(self, unmapped: Object, stored: StoredObject, geometry: Geometry) -> None:
        if stored.corners:
            unmapped.corners = geometry.unmap_points(np.reshape(stored.corners, (4, 2))).round(3).ravel().tolist()

    def from_results(
        self, results: Sequence["Result"], images: Sequence[Sample | None], truth: Truth, path: str
    ) -> dict[str, np.ndarray]:
        for row, result in enumerate(results):
            values = result.poly if isinstance(result.poly, list) else []
            if len(values) != 8 or not {int, float}.issuperset(map(type, values)):
                raise InputError(
                    f"{path}: entry {row} has no oriented box. Give each `poly`, as x and y of four corners."
                )
            xs, ys = values[0::2], values[1::2]
            result.bbox = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
        return {"corners": np.array([result.poly for result in results], float).reshape(-1, 4, 2)}

    def from_prediction(
        self, found: Detections, own: np.ndarray, geometry: Geometry, keypoint_names: Mapping[int, Sequence[str]]
    ) -> Detections:
        if own.size != 8 * len(own) or not np.isfinite(own).all():
            raise ValueError(f"has corners of shape {own.shape}, or NaN among them. Give N × 4 × 2.")
        corners = geometry.unmap_points(own.reshape(-1, 4, 2).astype(float)).round(4)
        return dataclasses.replace(found, boxes=enclosing_boxes(corners), corners=corners)

    def measure(self, truth: Truth, detections: Detections) -> Measure:
        """The overlap with a crowd is the share of the detection that lies in it."""
        found, known = (Polygons(np.asarray(table.corners)) for table in (detections, truth))

        def overlaps(rows: np.ndarray, objects: np.ndarray) -> np.ndarray:
            shared = found.shared_areas(rows, known, objects)
            outside = np.where(truth.ignored[objects], 0, known.areas[objects] - shared)
            return shared / (found.areas[rows, None] + outside).clip(np.spacing(1))

        return overlaps

    def voc_measure(self, truth: Truth, detections: Detections) -> Measure:
        return self.measure(dataclasses.replace(truth, ignored=np.zeros_like(truth.ignored)), detections)

    def areas(self, detections: Detections) -> np.ndarray:
        return Polygons(np.asarray(detections.corners)).areas

    def lines(self, table: Detections, row: int) -> list[np.ndarray]:
        return [np.asarray(table.corners)[row, [0, 1, 2, 3, 0]]]
